//! Shell completions and man pages.

use crate::shell::Shell;

#[tokio::test]
async fn bash_completes_commands_and_options_whatever_the_config() {
    let shell = Shell::new();
    shell.write("outpour.toml", "broken");
    let script = r#". <($OUTPOUR completions bash)
        complete() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _outpour outpour "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        complete outpour pub; complete outpour dead replay --dry"#;
    assert_eq!(shell.script(script).await.ok().stdout, "publish\n--dry-run\n");
}

#[tokio::test]
async fn each_command_has_a_man_page() {
    let shell = Shell::new();
    shell.run("man share/man1").await.ok();
    let page = |name| std::fs::read_to_string(shell.path(&format!("share/man1/{name}.1"))).unwrap();
    assert!(page("outpour").contains("outpour\\-publish(1)"));
    assert!(page("outpour-dead-replay").contains("\\-\\-dry\\-run"));
}

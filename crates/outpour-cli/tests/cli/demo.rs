//! `outpour demo`.

use testkit::eventually;

use crate::{api::Api, shell::Shell};

#[tokio::test]
async fn the_demo_shows_every_kind_of_fate_and_leaves_nothing_behind() {
    let shell = Shell::new();
    shell.write("outpour.toml", "this is no config");
    let demo = shell.spawn_script(
        "mkdir tmp; TMPDIR=$PWD/tmp OUTPOUR_DATABASE=real.db OUTPOUR_LISTEN=0.0.0.0:0 exec \"$OUTPOUR\" demo --port 0 >&2",
    );
    demo.logs("Ctrl-C").await;
    let api = Api { address: demo.log().split_once("http://").unwrap().1.lines().next().unwrap().into() };
    assert!(api.address.starts_with("127.0.0.1:") && api.get("/").await.text.contains("<title>Outpour"));

    let fates = async || {
        let found = api.get("/v1/events?key=1234&type=order.paid").await.json();
        let at = |nth: usize| found["events"][0]["destinations"][nth]["state"].as_str().unwrap_or_default().to_owned();
        [at(0), at(1), at(2)]
    };
    eventually("order 1234 is in trouble", async || fates().await == ["delivered", "dead", "waiting"]).await;
    assert!(api.get("/v1/events/retrying").await.text.contains("order 1234 is locked"));
    assert_eq!(api.ask("POST /v1/dead-letters/replay?key=1234", &[], "").await.json()["replayed"], 1);
    eventually("the replay is delivered", async || fates().await[1] == "delivered").await;

    let temporary = || std::fs::read_dir(shell.path("tmp")).unwrap().count();
    assert_eq!(temporary(), 1);
    demo.terminate().await.ok();
    assert!(temporary() == 0 && !shell.path("real.db").exists() && !shell.path("outpour.db").exists());
}

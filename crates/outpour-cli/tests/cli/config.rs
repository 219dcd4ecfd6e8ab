//! `outpour.toml`, the command line, and keeping secrets.

use testkit::{Answer, Receiver};

use crate::shell::{Shell, TICKETS};

const SECRET: &str = "c2VjcmV0LXNlY3JldC1zZWNyZXQ";

#[tokio::test]
async fn a_wrong_setting_is_named_with_its_line_and_its_value_is_not_shown() {
    let shell = Shell::new();
    for (line, message) in [
        ("retires = {}", "unknown setting \"retires\" in [destinations.d]; did you mean \"retry\"?"),
        ("retry = { frist = '1s' }", "unknown setting \"frist\" in [destinations.d.retry]; did you mean \"first\"?"),
        ("[destinations.d]", "d is there twice"),
        ("url = 'SECRET'", "url is there twice"),
        ("secret = SECRET", "not valid TOML"),
        ("secret = 'whsec_SECRET!'", "\"secret\" in [destinations.d]: a secret must be whsec_"),
        ("secret = '${UNSET}'", "\"secret\" in [destinations.d]: the environment variable UNSET is not set"),
        ("secret = '${UNSET:-SECRET}'", "\"secret\" in [destinations.d]: ${...} must hold"),
        ("headers = 'Bearer SECRET'", "\"headers\" in [destinations.d] must be a table"),
        (
            "headers = { webhook-id = 'SECRET' }",
            "\"headers\" in [destinations.d]: the header \"webhook-id\" is set by Outpour",
        ),
        ("concurrency = 0", "\"concurrency\" in [destinations.d]: concurrency must be from 1"),
        ("concurrency = 'SECRET'", "\"concurrency\" in [destinations.d] must be a whole number"),
        ("timeout = 30", "\"timeout\" in [destinations.d] must be a time with its unit"),
        ("types = []", "\"types\" in [destinations.d]: types must not be empty"),
        ("retry = { first = '1m', max = '1s' }", "\"retry\" in [destinations.d]: max must be at least"),
        ("shards = 65", "\"shards\" in [destinations.d]: shards must be from 1 to 64"),
        ("rate_limit = '100'", "\"rate_limit\" in [destinations.d] must be so many events in a time"),
        ("rate_limit = '0/s'", "\"rate_limit\" in [destinations.d]: a rate limit must be more than zero"),
        ("on_dead = 'wait'", "\"on_dead\" in [destinations.d] must be \"continue\" or \"hold\""),
        ("start = 'later'", "\"start\" in [destinations.d] must be \"oldest\" or \"now\""),
        ("ca_file = 'absent.pem'", "\"ca_file\" in [destinations.d]: can't use the CA file absent.pem"),
        ("cert_file = 'a.pem'", "\"cert_file\" in [destinations.d] needs \"key_file\""),
        ("format = 'xml'", "\"format\" in [destinations.d] must be \"binary\" or \"cloudevents\""),
        ("format = 'binary'\nbatch = 2", "\"format\" in [destinations.d] must be \"cloudevents\", or left out"),
        ("batch = 0", "\"batch\" in [destinations.d]: a batch must have from 1"),
        ("[destinations.e]", "\"e\" in [destinations] needs a url"),
        ("[destination.e]", "unknown setting \"destination\"; did you mean \"destinations\"?"),
    ] {
        shell.configure("https://localhost:1/", &line.replace("SECRET", SECRET));
        let output = shell.run("run --database x.db").await.exits(2, &format!("error: outpour.toml:3: {message}"));
        assert!(!output.stderr.contains(SECRET) && output.stderr.lines().count() == 1, "{output:?}");
    }
    assert!(!shell.path("x.db").exists());
}

#[tokio::test]
async fn a_mistake_on_the_command_line_shows_no_password() {
    let shell = Shell::new();
    for (arguments, code, message) in [
        (
            "status --database postgres://me:SECRET@127.0.0.1:1/app",
            1,
            "database postgres://me@127.0.0.1:1/app: error connecting",
        ),
        ("run --to stdout --database 'postgres://me@127.0.0.1:1/app?password=SECRET'", 1, "Connection refused"),
        ("migrate --database postgres://me:a@SECRET@127.0.0.1:1/app", 2, "%40"),
        ("migrate --database 'postgres://127.0.0.1:1/app?user=me@127.0.0.1&password=SECRET'", 2, "%40"),
        ("migrate --database 'postgres://me@127.0.0.1:1/app&password=SECRET'", 2, "must start with ?"),
        ("migrate --database postgres://me:1/SECRET@127.0.0.1:1/app", 2, "%2F"),
        ("migrate --database postgres://me:SECRET/app", 2, "not valid"),
        ("migrate --database postgress://me:SECRET@127.0.0.1:1/app", 2, "must be a postgres:// URL"),
        ("migrate --database 'host=127.0.0.1 password=SECRET'", 2, "must be a postgres:// URL"),
        ("run postgres://me:SECRET@127.0.0.1:1/app", 2, "unexpected argument"),
        ("publish http://me:SECRET@127.0.0.1:1/", 2, "No such file"),
        ("run --to ftp://me:SECRET@127.0.0.1:1/", 2, "--to: a destination must be"),
        ("run --to http://me:SECRET@127.0.0.1:99999/", 2, "--to: not a valid"),
        ("run --to stdout --listen 7311", 2, "an IP address with a port"),
        ("run", 2, "nowhere to deliver to"),
        ("run --to stdout", 2, "there is no outpour.db here"),
        ("status --database absent.db", 1, "there is no such file"),
        ("status --config absent.toml", 2, "absent.toml"),
    ] {
        let output = shell.run(&arguments.replace("SECRET", SECRET)).await.exits(code, message);
        assert!(!output.stderr.contains(SECRET), "{output:?}");
    }
    assert_eq!(std::fs::read_dir(shell.path("")).unwrap().count(), 0, "no file was made");
}

#[tokio::test]
async fn secrets_come_from_variables_and_files_and_go_only_to_the_receiver() {
    let receiver = Receiver::answering(|request| Answer { body: format!("{:?}", request.headers), ..400.into() }).await;
    let shell = Shell::new();
    std::fs::create_dir(shell.path("etc")).unwrap();
    shell.write("etc/key", format!("whsec_{SECRET}\r\n"));
    let headers = "{ authorization = 'Bearer ${TOKEN}', x-plain = '$${TOKEN}' }";
    let config =
        format!("\u{feff}database = 'a.db'\r\nlisten = 'off'\r\n[destinations.d]\r\nurl = '{}'\r\n", receiver.url);
    shell.write("etc/o.toml", config + &format!("secret = '${{file:key}}'\r\nheaders = {headers}\r\n"));

    let outpour = "TOKEN=hunter2-hunter2 $OUTPOUR --config etc/o.toml";
    let run = shell.script(&format!("{outpour} publish {TICKETS} --to d")).await.exits(3, "outpour dead replay");
    let list = shell
        .script(&format!("{outpour} dead list && {outpour} status && cat etc/a.db* | tr -cd '[:print:]'"))
        .await
        .ok();
    let all = [run.stderr, list.stdout, list.stderr].concat();
    assert!(all.contains("***") && !all.contains("hunter2") && !all.contains(SECRET));
    let request = receiver.requests().remove(0);
    assert_eq!([request.header("authorization"), request.header("x-plain")], ["Bearer hunter2-hunter2", "${TOKEN}"]);
    assert!(request.header("webhook-signature").starts_with("v1,"));
}

#[tokio::test]
async fn proxy_variables_are_obeyed() {
    let (shell, proxy) =
        (Shell::new(), Receiver::answering(|request| if request.target.starts_with("http") { 204 } else { 403 }).await);
    let through = format!("ALL_PROXY=http://me:pw@127.0.0.1:{} $OUTPOUR publish {TICKETS} --wait 1s --to", proxy.port);
    shell.script(&format!("{through} http://receiver.invalid/hook")).await.ok();
    shell.script(&format!("{through} https://receiver.invalid/hook")).await.exits(3, "tunnel");
    let requests = proxy.requests();
    assert_eq!([&requests[0].target, &requests[7].target], ["http://receiver.invalid/hook", "receiver.invalid:443"]);
    assert!(requests.iter().all(|request| request.header("proxy-authorization") == "Basic bWU6cHc="));
}

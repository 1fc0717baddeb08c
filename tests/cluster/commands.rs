//! `init`, `up` and `config`, as an operator runs them.

use std::{
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use serde_json::json;

use crate::support::*;

fn hexhail(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(EXE);
    command.args(args).arg("--dir").arg(dir);
    command
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn init_writes_private_keys_once() {
    let dir = tempfile::tempdir().unwrap();
    let token = ["token", "--role", "ops", "--sub", "me"];
    assert!(complaint(hexhail(dir.path(), &token).output().unwrap()).contains("hexhail init"));
    let init = || {
        assert!(hexhail(dir.path(), &["init"]).output().unwrap().status.success());
        let files = std::fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
        let files = files
            .inspect(|file| assert_eq!(file.metadata().unwrap().permissions().mode() & 0o77, 0));
        files
            .map(|file| (std::fs::read(&file).unwrap(), file))
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(init(), init());
}

#[tokio::test]
async fn the_demo_prints_a_request_that_lists_moving_cars() {
    let dir = tempfile::tempdir().unwrap();
    let args = ["up", "--demo", "--http", "127.0.0.1:0", "--quic", "127.0.0.1:0"];
    let mut up = Killed(
        hexhail(dir.path(), &args).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let mut lines = BufReader::new(up.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let curl = lines.find(|line| line.trim().starts_with("curl ")).expect("a curl line");
    let quoted: Vec<_> = curl.split('\'').collect();
    let rider = User::new(quoted[3], quoted[1].strip_prefix("Authorization: Bearer ").unwrap());
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..240 {
        let answer = rider.get("").await.expect(200);
        seen.extend(
            answer["drivers"]
                .as_array()
                .unwrap()
                .iter()
                .map(|car| format!("{} {}", car["lat"], car["lng"])),
        );
        if seen.len() > 15 {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    panic!("the cars stand still, at {seen:?}");
}

#[test]
fn up_prints_no_token_into_a_file_or_a_pipe() {
    for (flags, last) in [(&["--json"][..], "/console"), (&[], "/v1/nearby")] {
        let dir = tempfile::tempdir().unwrap();
        let args = ["up", "--workers", "1", "--http", "127.0.0.1:0", "--quic", "127.0.0.1:0"];
        let mut command = hexhail(dir.path(), &args);
        command.args(flags).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut up = Killed(command.spawn().unwrap());
        let lines = BufReader::new(up.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let mut lines = lines.inspect(|line| assert!(!line.contains("eyJ"), "{line}"));
        assert!(lines.any(|line| line.contains(last)));
    }
}

#[test]
fn plain_http_is_refused_beyond_loopback() {
    let dir = tempfile::tempdir().unwrap();
    let output =
        hexhail(dir.path(), &["up", "--http", "0.0.0.0:0", "--quic", "127.0.0.1:0"]).output();
    assert!(complaint(output.unwrap()).contains("gateway.behind_proxy"));
}

#[tokio::test]
async fn https_and_quic_take_the_operators_certificate() {
    let mut cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (cert, key) = (cluster.dir().join("public.pem"), cluster.dir().join("public.key"));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let addr = hexhail_bench::cluster::free_addr().unwrap().to_string();
    let (cert, key) = (
        format!("gateway.tls_cert={}", cert.display()),
        format!("gateway.tls_key={}", key.display()),
    );
    let store = cluster.store().to_owned();
    let args = [
        "gateway", "--http", &addr, "--quic", &addr, "--store", &store, "--set", &cert, "--set",
        &key,
    ];
    cluster.spawn("secure", &args).unwrap();

    let token = User::ops(&cluster).token;
    let client = hexhail_client::Client::builder(&format!("https://{addr}"), &token);
    let client = client.ca_pem(&made.cert.pem()).build().unwrap();
    cluster.until("HTTPS", async || client.is_ready().await.then_some(())).await.unwrap();
    let query =
        hexhail_protocol::nearby::Nearby::around(hexhail_protocol::Point::new(P.0, P.1).unwrap());
    assert_eq!(client.feed().nearby(vec![query]).await.unwrap(), [Ok(Default::default())]);
}

#[tokio::test]
async fn applied_settings_hold_at_once_and_a_bad_file_changes_nothing() {
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let driver = User::ops(&cluster).as_role("driver", "car").await;
    let file = cluster.dir().join("new.toml");
    let apply = ["config", "apply", file.to_str().unwrap()];
    let shown = String::from_utf8(cli(&cluster, &["config", "show"]).stdout).unwrap();
    std::fs::write(&file, shown.replace("max_accuracy_m = 200.0", "max_accuracy_m = 5")).unwrap();
    let change = json!({"key": "location.max_accuracy_m", "from": "200.0", "to": "5.0"});
    assert_eq!(cli_json(&cluster, &apply)["changes"], json!([change]));
    assert_eq!(driver.ping(P, json!({"accuracy_m": 6})).await, "inaccurate");

    let swapped = r#"{"type": "Polygon", "coordinates": [[[30.61, -96.34], [31, 0], [32, 1], [30.61, -96.34]]]}"#;
    std::fs::write(&file, format!("[[markets]]\nname = 'a'\narea = '{swapped}'")).unwrap();
    assert!(complaint(cli(&cluster, &apply)).contains("lat must be"));
    assert_eq!(cli_json(&cluster, &["config", "show"])["location"]["max_accuracy_m"], 5.0);
}

#[tokio::test]
async fn driver_show_says_when_a_car_and_its_market_do_not_match() {
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    cli_json(&cluster, &["config", "apply", "configs/markets.toml"]);
    let (ops, porto) = (User::ops(&cluster), (41.15, -8.61));
    let only_berlin = "only queries from market berlin list it.";
    for (id, market, at, summary) in [
        ("a", "berlin", P, "Showing, at a fix".into()),
        ("b", "berlin", porto, format!("Not showing where it is, in market porto: {only_berlin}")),
        ("c", "berlin", F, format!("Not showing where it is, outside every market: {only_berlin}")),
        (
            "d",
            "porto",
            porto,
            "Not showing in market berlin: the driver's pings go to market porto.".into(),
        ),
    ] {
        let driver = ops.issue(json!({"role": "driver", "sub": id, "market": market})).await;
        assert_eq!(driver.ping(at, json!({})).await, "applied");
        let shown = String::from_utf8(cli(&cluster, &["driver", "show", id]).stdout).unwrap();
        assert!(shown.starts_with::<&str>(&summary), "{shown}");
    }
}

#[tokio::test]
async fn a_choice_of_the_wrong_type_is_told_what_it_was() {
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let refusal =
        User::ops(&cluster).post("/v1/admin/tokens", json!({"role": 7, "sub": "a"})).await;
    let detail = refusal.expect(422)["detail"].to_string();
    assert!(detail.contains("role: invalid type: integer `7`"), "{detail}");
}

//! Keys for each role, and the rest of what a deployment takes.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Output},
};

use hexhail_bench::cluster::free_addr;
use hexhail_protocol::link::tls::{GATEWAY_NAME, NodeKeys};
use serde_json::json;

use crate::support::*;

fn hexhail(dir: &Path, args: &[&str]) -> Output {
    Command::new(EXE).args(args).current_dir(dir).output().unwrap()
}

fn succeed(dir: &Path, args: &[&str]) -> String {
    let output = hexhail(dir, args);
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_role_gets_only_its_keys_and_no_folder_is_given_a_mix() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    succeed(dir, &["init"]);
    for (role, expected) in [
        ("trip-store", "ca.pem node.key node.pem"),
        ("worker", "ca.pem node.key node.pem"),
        ("gateway", "ca.pem node.key node.pem token.key"),
        ("ops", "token.key"),
    ] {
        succeed(dir, &["keys", role, role]);
        let files = fs::read_dir(dir.join(role)).unwrap().map(Result::unwrap);
        let files =
            files.inspect(|it| assert_eq!(it.metadata().unwrap().permissions().mode() & 0o77, 0));
        let mut names: Vec<_> = files.map(|it| it.file_name().into_string().unwrap()).collect();
        names.sort();
        assert_eq!(names.join(" "), expected);
        assert!(succeed(dir, &["keys", role, role]).contains("nothing was changed"));
    }
    let key = |role: &str| fs::read(dir.join(role).join("node.key")).unwrap();
    assert_ne!(key("worker"), key("gateway"));
    for folder in ["hexhail-data", "trip-store", "worker", "gateway"] {
        let read = |name| fs::read_to_string(dir.join(folder).join(name)).unwrap();
        let keys = NodeKeys { ca: read("ca.pem"), cert: read("node.pem"), key: read("node.key") };
        assert_eq!(keys.is_for_gateway(), folder == "gateway", "{folder}");
    }

    succeed(dir, &["init", "--dir", "other"]);
    fs::copy(dir.join("hexhail-data/ca.key"), dir.join("other/ca.key")).unwrap();
    for (args, cause) in [
        (&["keys", "worker", "gateway"][..], "it has token.key"),
        (&["keys", "gateway", "hexhail-data"], "it has ca.key"),
        (&["keys", "ops", "ops", "--dir", "other"], "another cluster's"),
        (&["keys", "worker", "new", "--dir", "other"], "not that of this CA"),
        (&["keys", "worker", "new", "--dir", "gateway"], "cannot read gateway/ca.key"),
        (&["token", "--role", "ops", "--sub", "me", "--dir", "worker"], "worker/token.key"),
    ] {
        let said = complaint(hexhail(dir, args));
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn nodes_with_keys_of_their_own_join_nodes_that_share_the_first_folder() {
    let mut cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let (dir, store) = (cluster.dir().to_owned(), cluster.store().to_owned());
    let [worker, gateway] = [(); 2].map(|()| free_addr().unwrap().to_string());
    let _nodes = [
        &["worker", "--name", "w2", "--listen", &worker],
        &["gateway", "--http", &gateway, "--quic", &gateway],
    ]
    .map(|args| {
        succeed(&dir, &["keys", args[0], args[0], "--dir", "."]);
        let mut node = tokio::process::Command::new(EXE);
        node.args(args).args(["--dir", args[0], "--store", &store]).current_dir(&dir);
        node.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap()
    });
    cluster.settled(|ring| ring.workers.len() == 2).await.unwrap();
    cluster.terminate("w1").await.unwrap();

    let driver = User::ops(&cluster).as_role("driver", "car").await;
    let driver = driver.through(&format!("http://{gateway}"));
    let probe = async || {
        driver.request(reqwest::Method::GET, "/readyz").send().await.ok()?.error_for_status().ok()
    };
    cluster.until("the second gateway", probe).await.unwrap();
    assert_eq!(driver.ping(P, json!({})).await, "applied");
    for user in [driver, User::ops(&cluster)] {
        assert_eq!(user.get("/v1/quic").await.expect(200)["server_name"], GATEWAY_NAME);
    }
}

#[test]
fn completions_know_every_level_and_need_no_config() {
    let scratch = tempfile::tempdir().unwrap();
    for shell in ["bash", "zsh", "fish"] {
        let script = succeed(scratch.path(), &["completions", shell, "--config", "absent.toml"]);
        assert!(["trip-store", "resize", "dry-run"].iter().all(|word| script.contains(word)));
    }
}

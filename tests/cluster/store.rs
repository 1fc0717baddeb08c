//! The store as real processes, and its commands.

use std::{cell::Cell, fs, time::Duration};

use futures_util::future::join_all;
use hexhail_bench::cluster::free_addr;
use hexhail_protocol::{
    Name,
    link::{quic::QuicHost, tls::NodeKeys},
    trip::{LoadCheckpoint, SaveCheckpoint, StoreCall},
};
use hexhail_ring::StoreClient;
use hexhail_trip_store::ScratchPostgres;

use crate::support::*;

/// Has 20 writers count upwards at `stores`, before and after `fault`. A checkpoint is replaced
/// only at the version that was acknowledged, so a lost write would be refused as a conflict.
async fn count_through(cluster: &mut Cluster, stores: &[&str], fault: impl FnOnce(&mut Cluster)) {
    let [ca, cert, key] = ["ca.pem", "node.pem", "node.key"]
        .map(|name| fs::read_to_string(cluster.dir().join(name)).unwrap());
    let host = QuicHost::bind("127.0.0.1:0".parse().unwrap(), &NodeKeys { ca, cert, key }).unwrap();
    let store =
        StoreClient::new(host.node(), stores.iter().map(|at| at.parse().unwrap()).collect());
    let (saved, goal) = (Cell::new(0), Cell::new(u32::MAX));
    let count = async |n| {
        let (market, name) = (Name::known("default"), format!("n{n}").parse::<Name>().unwrap());
        let load = LoadCheckpoint { market: market.clone(), name: name.clone() };
        let mut save = loop {
            let Ok(kept) = store.call(&load.scope(), &load).await else { continue };
            let replaces = kept.map_or(0, |kept| kept.version);
            break SaveCheckpoint { market, name, epoch: u64::MAX, replaces, value: "".into() };
        };
        while saved.get() < goal.get() {
            match store.call(&save.scope(), &save).await {
                Ok(version) => {
                    save.replaces = version;
                    saved.set(saved.get() + 1);
                }
                Err(problem) => assert!(problem.code.is_passing(), "{problem}"),
            }
        }
    };
    let disturb = async {
        while saved.get() < 200 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        fault(cluster);
        goal.set(saved.get() + 200);
    };
    let both = async { tokio::join!(join_all((0..20).map(count)), disturb) };
    tokio::time::timeout(Duration::from_secs(120), both).await.expect("the store comes back");
}

async fn small_cluster() -> (Cluster, String) {
    let cluster = start(Shape { workers: 1, gateways: 1, ..Shape::default() }, &[]).await;
    let addr = cluster.store().to_owned();
    (cluster, addr)
}

#[tokio::test]
async fn a_killed_store_keeps_its_writes_and_is_read_whether_running_or_stopped() {
    let (mut cluster, addr) = small_cluster().await;
    count_through(&mut cluster, &[&addr], |cluster| cluster.restart("store").unwrap()).await;
    let file = cluster.dir().join("backup").display().to_string();
    assert_eq!(cli_json(&cluster, &["store", "backup", &file])["records"]["checkpoints"], 20);
    assert_eq!(cli_json(&cluster, &["store", "check"])["fault_count"], 0);
    assert!(complaint(cli(&cluster, &["store", "restore", &file])).contains("in use"));

    cluster.terminate("store").await.unwrap();
    assert_eq!(cli_json(&cluster, &["store", "check"])["records"]["checkpoints"], 20);
    assert!(complaint(cli(&cluster, &["store", "restore", &file])).contains("not empty"));
    fs::remove_dir_all(cluster.dir().join("store")).unwrap();
    assert!(complaint(cli(&cluster, &["store", "check"])).contains("there is no store"));
    cli_json(&cluster, &["store", "restore", &file]);
    cluster.restart("store").unwrap();
    count_through(&mut cluster, &[&addr], |_| {}).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_moves_to_postgres_where_a_second_process_replaces_a_paused_one() {
    let server = ScratchPostgres::start().unwrap();
    let (url, (mut cluster, first)) = (server.create_database().unwrap(), small_cluster().await);
    count_through(&mut cluster, &[&first], |_| {}).await;
    cluster.terminate("store").await.unwrap();
    let file = cluster.dir().join("backup").display().to_string();
    let saved = cli_json(&cluster, &["store", "backup", &file]);
    assert_eq!(cli_json(&cluster, &["store", "restore", &file, "--database", &url]), saved);

    let (second, by_config) = (free_addr().unwrap().to_string(), format!("store.database={url}"));
    cluster.spawn("store", &["trip-store", "--listen", &first, "--database", &url]).unwrap();
    count_through(&mut cluster, &[&first], |_| {}).await;
    cluster.spawn("second", &["trip-store", "--listen", &second, "--set", &by_config]).unwrap();
    let both = [first.as_str(), &second];
    count_through(&mut cluster, &both, |it| it.signal("store", Signal::STOP).unwrap()).await;
    count_through(&mut cluster, &both, |it| it.signal("store", Signal::CONT).unwrap()).await;
    assert_eq!(server.sql(&url, "select writer from shards").unwrap(), second);
    assert_eq!(cli_json(&cluster, &["store", "check", "--database", &url])["fault_count"], 0);
}

use hexhail_protocol::{
    Name,
    link::{quic::QuicHost, tls::NodeKeys},
    trip::*,
};
use hexhail_ring::StoreClient;
use hexhail_trip_store::*;

#[tokio::test]
async fn a_folder_has_one_store_and_keeps_what_was_acknowledged() {
    let (dir, keys) = (tempfile::tempdir().unwrap(), NodeKeys::generate().unwrap().0);
    let start = async || {
        let host = QuicHost::bind("127.0.0.1:0".parse().unwrap(), &keys).unwrap();
        let config = StoreConfig {
            advertise: host.local_addr().unwrap().into(),
            backend: Backend::Sled(dir.path().into()),
            seed: Default::default(),
            check: |_| Ok(()),
        };
        let client = StoreClient::new(host.node(), vec![config.advertise.clone()]);
        Store::start(host.node(), config).await.map(|store| (store, client, host))
    };
    let (market, name, value) = (Name::known("default"), Name::known("surge"), "x".repeat(900_000));
    let load = LoadCheckpoint { market: market.clone(), name: name.clone() };
    let save = SaveCheckpoint { market, name, epoch: 1, replaces: 0, value };

    let (store, client, _host) = start().await.unwrap();
    assert_eq!(client.call(&save.scope(), &save).await, Ok(1));
    assert_eq!(start().await.err(), Some(StoreError::InUse(dir.path().into())));
    store.stop().await;

    let (_store, client, _host) = start().await.unwrap();
    assert!(client.call(&load.scope(), &load).await.unwrap().unwrap().value == save.value);
    assert_eq!(std::fs::read_dir(dir.path().join("blobs")).unwrap().count(), 0);
}

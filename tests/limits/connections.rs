//! Many connections, slow ones, and those that never say who they are.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use hexhail_bench::strain::ride::Ride;
use hexhail_client::{DriverStream, Transport};
use hexhail_protocol::{Code, Point, ping::Ping};
use reqwest::Method;
use serde_json::json;
use tokio::{io::AsyncWriteExt, time::timeout};

use crate::{rig::*, support::*};

#[tokio::test]
async fn a_phone_has_32_streams_of_all_kinds_together_and_a_back_end_more() {
    let rig = Rig::start(&["dispatch.offer_ttl=1h"]).await;
    let ride = Ride::offered(&rig.sdk(&rig.ops), "car", 0).await.unwrap();
    ride.accept().await.unwrap();
    let (user, events) = (rig.ops.as_role("driver", "car").await, &ride.offer.trip_id);
    let (driver, events) = (rig.sdk(&user), format!("/v1/trips/{events}/events"));
    let follow = async |user: &User| user.request(Method::GET, &events).send().await.unwrap();
    let mut streams = Vec::new();
    for transport in [Transport::Quic, Transport::WebSocket].into_iter().cycle().take(31) {
        streams.push(driver.connect(transport).await.unwrap());
    }
    let last = follow(&user).await;
    assert_eq!((last.status().as_u16(), follow(&user).await.status().as_u16()), (200, 429));
    for transport in [Transport::Quic, Transport::WebSocket] {
        let refusal = driver.connect(transport).await.err().unwrap();
        assert_eq!(refusal.code(), Some(Code::RateLimited), "{refusal}");
    }

    let followers = join_all((0..50).map(|_| follow(&rig.ops))).await;
    assert!(followers.iter().all(|follower| follower.status() == 200));
    rig.quic(&rig.ops.as_role("driver", "another").await).await;
    streams.pop();
    until("a place", async || driver.connect(Transport::WebSocket).await.is_ok()).await;
    rig.end(32.0).await;
}

#[tokio::test]
async fn a_full_interface_refuses_until_a_connection_ends() {
    let rig = Rig::start(&["limits.connections=8"]).await;
    let (sdk, mut phones) = (rig.sdk(&rig.ops), Vec::new());
    for number in 0..9 {
        phones.push(sdk.with_token(&rig.ops.as_role("driver", &number.to_string()).await.token));
    }
    for transport in [Transport::Quic, Transport::WebSocket] {
        let mut streams = Vec::new();
        for phone in &phones[..8] {
            streams.push(phone.connect(transport).await.unwrap());
        }
        assert!(phones[8].connect(transport).await.err().unwrap().is_passing());
        drop(streams);
        until("a seat", async || phones[8].connect(transport).await.is_ok()).await;
    }

    let (health, mut sockets) = ("GET /healthz HTTP/1.1\r\n\r\n", Vec::new());
    loop {
        let mut socket = rig.tcp(health).await;
        match status(&mut socket).await {
            Some(_) => sockets.push(socket),
            None => break,
        }
        assert!(sockets.len() < 8, "ops hold a connection too");
    }
    assert!(!sockets.is_empty());
    drop(sockets);
    until("a seat", async || status(&mut rig.tcp(health).await).await == Some(200)).await;
    rig.end(32.0).await;
}

#[tokio::test]
async fn one_back_end_leaves_half_of_the_connections_to_others() {
    let rig = Rig::start(&["limits.connections=8"]).await;
    let (fleet, mut feeds) = (rig.ops.as_role("fleet", "f").await, Vec::new());
    for _ in 0..4 {
        feeds.push(rig.quic(&fleet).await);
    }
    let refusal = rig.sdk(&fleet).feed().pings(Vec::new()).await.unwrap_err();
    assert_eq!(refusal.code(), Some(Code::RateLimited));
    let rider = rig.quic(&rig.ops.as_role("rider", "r").await).await;

    // The control stream is one of a phone's eight.
    let _calls = join_all((0..7).map(|_| rider.begin(10, &[]))).await;
    assert!(timeout(Duration::from_millis(300), rider.connection.open_bi()).await.is_err());
    rig.end(32.0).await;
}

#[tokio::test]
async fn those_who_never_show_a_token_or_finish_a_request_are_cut_off() {
    let rig = Rig::start(&[]).await;
    let driver = rig.ops.as_role("driver", "car").await;
    let dribbled_head = async |_| {
        let (mut socket, began) =
            (rig.tcp("GET /healthz HTTP/1.1\r\nA: ").await, tokio::time::Instant::now());
        while socket.write_all(b"a").await.is_ok() {
            assert!(began.elapsed() < PATIENCE, "a byte now and then keeps a connection");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    let silent = async |_| assert_eq!(status(&mut rig.tcp("").await).await, None);
    let half_a_body = async |_| {
        let mut socket = rig.tcp(&(head(&driver, PING, 100) + "{")).await;
        assert_eq!(status(&mut socket).await, Some(400));
    };
    // Refused before any of the body has come.
    let forged = async |_| {
        let forger = User { token: "a.b.c".into(), ..driver.clone() };
        assert_eq!(status(&mut rig.tcp(&head(&forger, PING, 4 * MIB)).await).await, Some(401));
    };
    let stranger = async |number: u32| {
        let connection = rig.stranger().await.unwrap();
        let (mut control, _answers) = connection.open_bi().await.unwrap();
        if number.is_multiple_of(2) {
            control.write_all(&[100, 0, 0, 0, 1]).await.unwrap();
        }
        let end = timeout(PATIENCE, connection.closed()).await.unwrap();
        assert_ne!(end, quinn::ConnectionError::TimedOut);
    };
    let half_a_call = async {
        let rider = rig.quic(&rig.ops.as_role("rider", "r").await).await;
        let (_request, mut reply) = rider.begin(100, &[1]).await;
        assert_eq!(timeout(PATIENCE, reply.read_to_end(MIB)).await.unwrap().unwrap(), b"");
    };
    tokio::join!(
        join_all((0..50).map(dribbled_head)),
        join_all((0..100).map(silent)),
        join_all((0..50).map(half_a_body)),
        join_all((0..20).map(forged)),
        join_all((0..10).map(stranger)),
        half_a_call,
        async { assert_eq!(driver.ping(P, json!({})).await, "applied") },
    );
    rig.end(32.0).await;
}

#[tokio::test]
async fn a_slow_sender_holds_only_their_own_share_of_the_buffers() {
    let rig = Rig::start(&[]).await;
    let (driver, other) =
        (rig.ops.as_role("driver", "d").await, rig.ops.as_role("fleet", "g").await);
    let almost = head(&driver, PING, 4 * MIB) + &" ".repeat(4 * MIB - 1);
    let stalled = join_all((0..2).map(|_| rig.tcp(&almost))).await;
    let large = async |user: &User, path| {
        send(user.request(Method::POST, path).body(" ".repeat(20_000) + "[]")).await.status
    };
    until("the driver's 8 MiB to fill", async || large(&driver, PING).await == 503).await;
    assert_eq!(driver.ping(P, json!({})).await, "applied");

    let fleet = rig.quic(&rig.ops.as_role("fleet", "f").await).await;
    let calls = join_all((0..33).map(|_| fleet.begin(4 * MIB, &[1]))).await;
    let (_requests, replies): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let (first, _, waiting) = select_all(replies.into_iter().map(|it| Box::pin(refusal(it)))).await;
    assert_eq!(first, Some(Code::Overloaded));
    assert!(timeout(Duration::from_millis(300), select_all(waiting)).await.is_err());
    assert_eq!(large(&other, FLEET).await, 200);

    drop(stalled);
    until("the driver's share to come back", async || large(&driver, PING).await == 422).await;
    rig.end(192.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_phone_is_back_after_all_lose_their_gateway_at_once() {
    const PHONES: usize = 300;
    let mut rig = Rig::start(&["location.stale_after=1h"]).await;
    let (sdk, mut phones) = (rig.cluster.client().unwrap(), Vec::<DriverStream>::new());
    let transports = [Transport::Quic, Transport::WebSocket].into_iter().cycle();
    for (number, transport) in (0..PHONES).zip(transports) {
        let token = rig.ops.as_role("driver", &number.to_string()).await.token;
        phones.push(sdk.with_token(&token).driver_stream(transport));
    }
    let all_reach = async |rig: &Rig, place: (f64, f64)| {
        let ping = Ping::at_point(Point::new(place.0, place.1).unwrap());
        phones.iter().for_each(|phone| phone.update(ping));
        let listed = async || rig.ops.nearby_ids(place, "&radius_m=1&limit=1000").await.len();
        until("every phone's ping", async || listed().await == PHONES).await;
    };
    all_reach(&rig, P).await;
    rig.restart_gateway().await;
    all_reach(&rig, Q).await;
    rig.end(64.0).await;
}

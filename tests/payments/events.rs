//! Webhooks, the ping log, and subscribers who never read.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{HeaderMap, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use hexhail_bench::cluster::free_addr;
use parking_lot::Mutex;
use ring::hmac;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpSocket};

use crate::{city::*, support::*};

const SIGNING_KEY: &[u8; 24] = b"twenty-four bytes of key";
const LETTERS: &str = "/v1/admin/dead-letters";

fn webhook(name: &str, addr: impl std::fmt::Display, more: &str) -> String {
    let secret = BASE64_STANDARD.encode(SIGNING_KEY);
    format!(r#"{{name="{name}", url="http://{addr}/in", secret="whsec_{secret}", {more}}}"#)
}

/// Checks a delivery as the Standard Webhooks specification tells a receiver to.
fn verified(headers: &HeaderMap, body: &str) -> Value {
    let header = |name: &str| headers[name].to_str().unwrap();
    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature =
        BASE64_STANDARD.decode(header("webhook-signature").strip_prefix("v1,").unwrap());
    let key = hmac::Key::new(hmac::HMAC_SHA256, SIGNING_KEY);
    hmac::verify(&key, signed.as_bytes(), &signature.unwrap()).unwrap();
    let age_s = hexhail_protocol::Timestamp::now().ms() / 1000
        - header("webhook-timestamp").parse::<i64>().unwrap();
    assert!((0..300).contains(&age_s));
    serde_json::from_str::<Value>(body).unwrap()["data"].take()
}

#[tokio::test]
async fn events_arrive_signed_and_in_order_past_a_bad_one_a_mute_consumer_and_a_crash() {
    let (taken, picky) =
        (Arc::new(Mutex::new(Vec::<Value>::new())), Arc::new(AtomicBool::new(true)));
    let receiver = {
        let (taken, picky, seen) = (taken.clone(), picky.clone(), Arc::new(Mutex::new(Vec::new())));
        async move |headers: HeaderMap, body: String| {
            let event = verified(&headers, &body);
            let first_try = !seen.lock().contains(&event);
            seen.lock().push(event.clone());
            let bad = event["type"] == "trip_arrived" && picky.load(Relaxed);
            if bad || first_try && event["seq"].as_u64().unwrap().is_multiple_of(3) {
                return StatusCode::INTERNAL_SERVER_ERROR;
            }
            taken.lock().push(event);
            StatusCode::NO_CONTENT
        }
    };
    let (addr, mute) = (
        serve(axum::Router::new().fallback(receiver)).await,
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let hooks = [
        webhook("mute", mute.local_addr().unwrap(), r#"timeout="10m""#),
        webhook("crm", addr, r#"tries=4, retry_after="20ms""#),
    ];
    let mut city = City::start(&[&format!("webhooks=[{}]", hooks.join(","))]).await;
    city.accepted(None).await.steps(&["arriving", "arrived", "start", "complete"]).await;
    let last = city.accepted(None).await;
    last.steps(&["arriving", "start", "complete"]).await;
    city.cluster.restart("store").unwrap();

    let letters = city.until(LETTERS, "/dead_letters/0/event/type", json!("trip_arrived")).await;
    assert_eq!(letters["dead_letters"].as_array().unwrap().len(), 1);
    let log = city.ops.get("/v1/admin/events").await.expect(200)["events"].take();
    let mut expected = log.as_array().unwrap().clone();
    expected.retain(|event| event["type"] != "trip_arrived");
    let arrived = async || expected.iter().all(|event| taken.lock().contains(event)).then_some(());
    city.cluster.until("every other event", arrived).await.unwrap();
    let mut latest = BTreeMap::new();
    for event in taken.lock().iter().filter(|event| !event["version"].is_null()) {
        // An event may come again, but never before one of its trip that has not come at all.
        let latest = latest.entry(text(&event["trip_id"])).or_insert(0);
        let (seq, trip) = (event["seq"].as_u64().unwrap(), &event["trip_id"]);
        let between = |it: &&Value| {
            it["trip_id"] == *trip && (*latest + 1..seq).contains(&it["seq"].as_u64().unwrap())
        };
        assert_eq!(expected.iter().find(between), None);
        *latest = seq.max(*latest);
    }

    picky.store(false, Relaxed);
    let replay = city.ops.post(&format!("{LETTERS}/replay"), json!({})).await;
    assert_eq!(replay.expect(200)["count"], 1);
    city.until(LETTERS, "/dead_letters", json!([])).await;
    assert!(taken.lock().contains(&letters["dead_letters"][0]["event"]));
    assert!(!city.cluster.log("store").contains(&BASE64_STANDARD.encode(SIGNING_KEY)));
}

async fn pings(fleet: &User, round: usize) {
    fleet.place(row_of_cars("van", 1000, (F.0, F.1 + round as f64 * 1e-6))).await;
}

#[tokio::test]
async fn subscribers_that_never_read_cost_bounded_memory_and_hold_up_nobody() {
    // A webhook and a ping log that never read either.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let hook = format!("webhooks=[{}]", webhook("mute", mute.local_addr().unwrap(), "tries=1000"));
    let log = format!("ping_log.url=nats://{}", mute.local_addr().unwrap());
    let mut city = City::start(&[&hook, &log, "location.trip_cadence=100ms"]).await;
    let (ride, fleet) = (city.accepted(None).await, city.ops.as_role("fleet", "vans").await);
    let path = format!("/v1/trips/{}/events", ride.id);
    let deaf = TcpSocket::new_v4().unwrap();
    deaf.set_recv_buffer_size(1).unwrap();
    let mut deaf = deaf.connect(city.ops.url["http://".len()..].parse().unwrap()).await.unwrap();
    let ask = format!(
        "GET {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {}\r\n\r\n",
        ride.rider.token
    );
    deaf.write_all(ask.as_bytes()).await.unwrap();
    let mut reader = ride.rider.request(reqwest::Method::GET, &path).send().await.unwrap();

    // At least 5,000 pings a second, unless the machine cannot, and each must be applied.
    let load = async |rounds: std::ops::Range<usize>| {
        let mut pace = tokio::time::interval(Duration::from_millis(40));
        for round in rounds {
            pace.tick().await;
            pings(&fleet, round).await;
            assert_eq!(
                ride.driver.ping((P.0 + round as f64 * 1e-5, P.1), json!({})).await,
                "applied"
            );
        }
        let usage = city.cluster.client().unwrap().usage().await.unwrap();
        usage.gateway.resident_bytes
    };
    let (full, later) = (load(0..110).await, load(110..220).await);
    assert!(later < full + (6 << 20), "the gateway grew from {full} to {later} bytes");

    ride.steps(&["arriving", "start", "complete"]).await;
    let mut heard = String::new();
    while let Some(chunk) = reader.chunk().await.unwrap() {
        heard.push_str(&String::from_utf8_lossy(&chunk));
    }
    assert!(
        heard.contains("event: position") && heard.contains(r#""status":"completed""#),
        "{heard}"
    );
    let page = city.ops.metrics().await;
    let dropped = page
        .lines()
        .find_map(|it| it.strip_prefix(r#"hexhail_gateway_ping_log_total{outcome="dropped"} "#));
    let queued = 220 * 1001 + 1 - dropped.unwrap().parse::<u64>().unwrap();
    assert!((99_000..=100_000).contains(&queued), "{queued}");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn pings_reach_jetstream_with_their_verdicts_even_if_it_starts_late() {
    let (addr, dir) = (free_addr().unwrap(), tempfile::tempdir().unwrap());
    let mut city = City::start(&[&format!("ping_log.url=nats://log:hunter2@{addr}")]).await;
    let driver = city.driver("car").await;
    assert_eq!(driver.ping(F, json!({})).await, "teleport");
    let mut server = tokio::process::Command::new("nats-server");
    server.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    server.args(["-js", "-a", "127.0.0.1", "-p", &addr.port().to_string()]);
    server.args(["--user", "log", "--pass", "hunter2", "-sd"]).arg(dir.path());
    let _server = server.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    city.until_metric(r#"hexhail_gateway_ping_log_total{outcome="published"} 2"#).await;

    let login = async_nats::ConnectOptions::with_user_and_password("log".into(), "hunter2".into());
    let context = async_nats::jetstream::new(login.connect(addr.to_string()).await.unwrap());
    let message =
        context.get_stream("hexhail-pings").await.unwrap().get_raw_message(1).await.unwrap();
    assert_eq!(message.subject.as_str(), "hexhail-pings.default");
    let lines: Value = serde_json::from_slice(&message.payload).unwrap();
    let brief = |n: usize| json!([lines[n]["id"], lines[n]["lat"], lines[n]["verdict"]]);
    assert_eq!(
        [brief(0), brief(1)],
        [json!(["car", P.0, "applied"]), json!(["car", F.0, "teleport"])]
    );
    assert!(!city.cluster.log("g1").contains("hunter2"));
}

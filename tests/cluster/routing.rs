//! Quotes and offers on a road graph, and on an OSRM server that works, hangs and returns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use crate::support::{P, Q, Shape, User, send, start};

const NEAR: (f64, f64) = (52.5200, 13.409);
const FAR: (f64, f64) = (52.5200, 13.390);
const DROPOFF: (f64, f64) = (52.540, 13.405);

/// Every route is 7,777 m, and the car at [`NEAR`] is across a river.
async fn be_osrm(stream: TcpStream, hangs: Arc<AtomicBool>) {
    let mut lines = BufReader::new(stream).lines();
    let request = lines.next_line().await.unwrap().unwrap();
    while lines.next_line().await.unwrap().is_some_and(|header| !header.is_empty()) {}
    if hangs.load(Relaxed) {
        return std::future::pending().await;
    }
    let (path, query) = request.split(' ').nth(1).unwrap().split_once('?').unwrap();
    let body = match path.strip_prefix("/table/v1/driving/") {
        None => json!({"code": "Ok", "routes": [{"distance": 7777.0, "duration": 600.0}]}),
        Some(points) => {
            let counts: Vec<_> = query.split('&').map(|list| list.split(';').count()).collect();
            let row =
                |point: &str| vec![if point.starts_with("13.409") { 900 } else { 90 }; counts[1]];
            let durations: Vec<_> = points.split(';').take(counts[0]).map(row).collect();
            json!({"code": "Ok", "durations": durations})
        }
    };
    let reply = format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{body}");
    lines.into_inner().write_all(reply.as_bytes()).await.unwrap();
}

fn ride(dropoff: (f64, f64)) -> Value {
    json!({"pickup": {"lat": P.0, "lng": P.1}, "dropoff": {"lat": dropoff.0, "lng": dropoff.1}})
}

async fn eventually(mut done: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !done().await {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.unwrap();
}

/// Returns the quote, which the car that is further away and quicker must be offered.
async fn hail_the_quicker_car(ops: &User) -> Value {
    let (near, far) = (ops.as_role("driver", "near").await, ops.as_role("driver", "far").await);
    near.ping(NEAR, json!({})).await;
    far.ping(FAR, json!({})).await;
    let rider = ops.as_role("rider", "ann").await;
    let quote = rider.post("/v1/quotes", ride(DROPOFF)).await.expect(201);
    let confirm = rider.request(Method::POST, "/v1/trips").header("Idempotency-Key", "k");
    send(confirm.json(&json!({"quote_id": quote["id"]}))).await.expect(201);
    let offers = async |driver: &User| driver.get("/v1/drivers/me/offers").await.expect(200);
    eventually(async || offers(&far).await["offers"] != json!([])).await;
    assert_eq!(offers(&near).await["offers"], json!([]));
    quote
}

async fn falls_back(ops: &User) -> bool {
    let metrics = ops.metrics().await;
    metrics.contains(r#"hexhail_dispatch_routing_fallback{market="default"} 1"#)
}

#[tokio::test]
async fn osrm_times_the_pickups_and_its_silence_makes_quotes_rough_and_shows() {
    let (server, hangs) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
    let url = format!("routing.osrm_url=http://{}", server.local_addr().unwrap());
    let switch: Arc<AtomicBool> = Arc::clone(&hangs);
    tokio::spawn(async move {
        while let Ok((stream, _)) = server.accept().await {
            tokio::spawn(be_osrm(stream, Arc::clone(&hangs)));
        }
    });
    let cluster =
        start(Shape { workers: 2, ..Shape::default() }, &[&url, "routing.timeout=3s"]).await;
    let ops = User::ops(&cluster);
    let quote = hail_the_quicker_car(&ops).await;
    assert_eq!(quote["estimate_quality"], "routed");
    assert_eq!((&quote["estimate_m"], &quote["pickup_eta_s"]), (&json!(7777), &json!(90)));
    assert!(!falls_back(&ops).await);

    let rider = ops.as_role("rider", "bo").await;
    let quality =
        async || rider.post("/v1/quotes", ride(Q)).await.expect(201)["estimate_quality"].clone();
    switch.store(true, Relaxed);
    assert_eq!(quality().await, "rough");
    assert!(falls_back(&ops).await);
    switch.store(false, Relaxed);
    eventually(async || quality().await == "routed").await;
    assert!(!falls_back(&ops).await);
}

#[tokio::test]
async fn roads_time_the_pickups_and_a_ride_off_them_may_be_refused() {
    let mut roads = String::from("from_lat,from_lng,to_lat,to_lng,seconds\n");
    for (end, seconds) in [(NEAR, 900), (FAR, 90), (DROPOFF, 600)] {
        for (from, to) in [(P, end), (end, P)] {
            roads += &format!("{},{},{},{},{seconds}\n", from.0, from.1, to.0, to.1);
        }
    }
    let settings = [&format!("routing.roads={roads}"), "routing.rough_quotes=false"];
    let cluster = start(Shape { workers: 2, ..Shape::default() }, &settings).await;
    let ops = User::ops(&cluster);
    let quote = hail_the_quicker_car(&ops).await;
    assert_eq!(
        (&quote["estimate_quality"], &quote["pickup_eta_s"]),
        (&json!("routed"), &json!(90))
    );
    let off_the_map =
        ops.as_role("rider", "bo").await.post("/v1/quotes", ride((53.0, 13.405))).await;
    assert_eq!(off_the_map.refusal(), (503, "unavailable"));
}

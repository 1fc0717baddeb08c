//! Rates and queues, and the benchmarks that strain them.

use futures_util::future::{join_all, select_all};
use hexhail_protocol::{Code, Point, codec, nearby::Nearby, public::Request};
use serde_json::{Value, json};

use crate::{rig::*, support::*};

#[tokio::test]
async fn a_caller_gets_their_burst_and_then_429_while_others_are_served() {
    let rig = Rig::start(&[
        "nearby.rider_per_s=0.01",
        "location.pings_per_s=0.01",
        "limits.searches_per_s=1",
    ])
    .await;
    let search =
        "/v1/listings?lat=1&lng=1&starts_at=2099-06-01T01:00:00Z&ends_at=2099-06-01T02:00:00Z";
    for (role, path, burst) in
        [("rider", "/v1/nearby?lat=1&lng=1", 20), ("rider", search, 10), ("driver", PING, 10)]
    {
        let call = async |user: &User| match path {
            PING => user.post(PING, json!({"lat": 1, "lng": 1})).await,
            _ => user.get(path).await,
        };
        let (eager, began) = (rig.ops.as_role(role, "eager").await, tokio::time::Instant::now());
        let replies = join_all((0..100).map(|_| call(&eager))).await;
        let (served, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|it| it.status < 300);
        // The slowest rate for searches is one a second.
        let most = burst + if path == search { began.elapsed().as_secs() as usize } else { 0 };
        assert!((burst..=most).contains(&served.len()), "{path}: {}", served.len());
        for reply in refused {
            assert_eq!(
                (reply.refusal(), reply.header("retry-after")),
                ((429, "rate_limited"), "1")
            );
        }
        assert!(call(&rig.ops.as_role(role, "calm").await).await.status < 300);
    }
    let by_ops = join_all((0..100).map(|_| rig.ops.get(search))).await;
    assert!(by_ops.iter().all(|reply| reply.status == 200));
    rig.end(32.0).await;
}

#[tokio::test]
async fn a_quote_past_those_under_way_is_refused_without_waiting_for_them() {
    let mut rig = Rig::start(&["limits.quotes=4"]).await;
    let rider = rig.ops.as_role("rider", "r").await;
    let here = json!({"lat": P.0, "lng": P.1});
    let quote = || Box::pin(rider.post("/v1/quotes", json!({"pickup": here, "dropoff": here})));
    quote().await.expect(201);
    rig.cluster.signal("w1", Signal::STOP).unwrap();
    let (first, _, others) = select_all((0..5).map(|_| quote())).await;
    rig.cluster.signal("w1", Signal::CONT).unwrap();
    assert_eq!(first.refusal(), (503, "overloaded"));
    assert!(join_all(others).await.iter().all(|reply| reply.body["code"] != "overloaded"));
    quote().await.expect(201);
    rig.end(32.0).await;
}

#[tokio::test]
async fn batches_of_queries_are_refused_while_many_have_waited_half_their_deadline() {
    let mut rig = Rig::start(&["nearby.deadline=4s"]).await;
    let fleet = rig.quic(&rig.ops.as_role("fleet", "f").await).await;
    let batch = vec![Nearby::around(Point::new(P.0, P.1).unwrap()); 2];
    let batch = codec::seal(&Request::Nearby(batch));
    rig.cluster.signal("w1", Signal::STOP).unwrap();
    let calls = (0..100).map(async |turn| {
        tokio::time::sleep(std::time::Duration::from_millis(35) * turn).await;
        fleet.refusal(&batch).await
    });
    let refusals = join_all(calls).await;
    rig.cluster.signal("w1", Signal::CONT).unwrap();
    assert_eq!(refusals[..16], [None; 16]);
    assert!(refusals.contains(&Some(Code::Overloaded)), "{refusals:?}");
    assert_eq!(fleet.refusal(&batch).await, None);
    rig.end(32.0).await;
}

/// The report, whatever the verdict: an unoptimised cluster on a busy machine meets no target.
fn bench(line: &str) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(EXE);
    command.arg("bench").args(line.split(' ')).arg("--json").arg("--dir").arg(dir.path());
    let output = command.args(["--set", "ring.dead_after=20s"]).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{complaint}"))
}

#[test]
fn a_flood_of_quotes_is_shed_and_every_accept_is_served() {
    let flags = "--only quotes --duration 2s --drivers 100 --times 99 --set limits.quotes=20";
    let row = &bench(&format!("overload --callers 64 {flags}"))["rows"][0];
    let refused = row["flood"]["refused_by_reason"].as_object().unwrap();
    assert_eq!(refused.keys().collect::<Vec<_>>(), ["status_503"], "{row}");
    assert_eq!(row["accepts_failed"], 0);
    assert!(row["after"]["served_per_s"].as_f64() > Some(0.0), "{row}");
}

#[test]
fn the_churn_brings_drivers_in_every_way_and_samples_every_process() {
    let report = bench("churn --duration 2s --feed 200 --phones 4 --rides 2");
    for way in ["feed", "phones", "rides"] {
        assert!(report["drivers"][way]["ops"].as_u64() > Some(0), "{}", report["drivers"]);
    }
    for process in ["gateway", "store", "worker 1", "worker 2"] {
        assert!(report["memory"][process]["quarters_mib"][3].as_f64() > Some(1.0), "{process}");
    }
}

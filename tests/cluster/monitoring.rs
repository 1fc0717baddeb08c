//! What an operator watches: metrics, alerts, request ids and readiness.

use std::{collections::BTreeSet, process::Command};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

const ALERTS: &str = include_str!("../../deploy/prometheus/alerts.yml");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

async fn scrape(ops: &User, query: &str) -> String {
    let response = ops.request(Method::GET, &format!("/metrics{query}")).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

/// Of the samples that start with `prefix`.
fn sum(page: &str, prefix: &str) -> f64 {
    let samples = page.lines().filter(|line| line.starts_with(prefix));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("hexhail_")).collect()
}

/// A node that is slow to answer is left out of a scrape.
async fn scrape_until(cluster: &mut Cluster, ops: &User, wanted: impl Fn(&str) -> bool) -> String {
    let page = async || Some(scrape(ops, "").await).filter(|page| wanted(page));
    cluster.until("the metrics", page).await.unwrap()
}

#[tokio::test]
async fn a_scrape_shows_every_role_and_every_metric_that_the_alerts_name() {
    let mut cluster = start(Shape { workers: 2, standby: 1, ..Shape::default() }, &[]).await;
    let ops = User::ops(&cluster);
    ops.as_role("fleet", "depot").await.place(row_of_cars("car", 50, P)).await;
    let ride = json!({"pickup": {"lat": P.0, "lng": P.1}, "dropoff": {"lat": Q.0, "lng": Q.1}});
    ops.as_role("rider", "ann").await.post("/v1/quotes", ride).await.expect(201);
    assert_eq!(ops.get("/v1/nearby").await.status, 422);

    let page = scrape_until(&mut cluster, &ops, |page| {
        let ups = ["hexhail_worker_up", "hexhail_store_up"].map(|up| sum(page, up));
        ups == [3.0, 1.0] && page.contains("_greedy{") && page.contains("_dead_letters{")
    })
    .await;
    for (prefix, expected) in [
        ("hexhail_worker_pings_total", 50.0),
        ("hexhail_ring_workers{state=\"active\"}", 2.0),
        ("hexhail_ring_workers{state=\"standby\"}", 1.0),
        ("hexhail_store_writer", 1.0),
        ("hexhail_gateway_refusals_total{status=\"422\"}", 1.0),
    ] {
        assert_eq!(sum(&page, prefix), expected, "{prefix}");
    }
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let shown: BTreeSet<_> = samples.flat_map(metrics_in).collect();
    assert_eq!(metrics_in(ALERTS).difference(&shown).next(), None);
    for metric in shown {
        let name = metric.splitn(3, '_').last().unwrap();
        let name =
            ["_bucket", "_count", "_sum"].iter().fold(name, |it, end| it.trim_end_matches(end));
        assert!(MANUAL.contains(&format!("`{name}`")), "the manual lacks {metric}");
    }
    let own = scrape(&ops, "?cluster=false").await;
    assert!(metrics_in(&own).iter().all(|metric| metric.starts_with("hexhail_gateway_")));

    cluster.signal("w3", Signal::KILL).unwrap();
    cluster.signal("store", Signal::KILL).unwrap();
    let down = format!("hexhail_store_up{{store=\"{}\"}} 0", cluster.store());
    let downs = ["hexhail_worker_up{worker=\"w3\"} 0", &down];
    scrape_until(&mut cluster, &ops, |page| downs.iter().all(|line| page.contains(line))).await;
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_the_example_config_and_alerts() {
    let dir = tempfile::tempdir().unwrap();
    let config = include_str!("../../deploy/prometheus/prometheus.yml");
    for (name, text) in [("prometheus.yml", config), ("alerts.yml", ALERTS), ("hexhail.token", "")]
    {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let mut promtool = Command::new("promtool");
    let output = promtool.args(["check", "config", "prometheus.yml"]).current_dir(&dir).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// The JSON log lines of `process` about one request.
fn lines_about(cluster: &Cluster, process: &str, id: &str) -> Vec<Value> {
    let log = cluster.log(process);
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let lines = whole.map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["request_id"] == id).collect()
}

#[tokio::test]
async fn a_request_id_is_returned_and_is_in_the_log_of_every_role_that_served_it() {
    let settings = ["log.format=json", "log.level=info,request=debug"];
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &settings).await;
    let rider = User::ops(&cluster).as_role("rider", "ann").await;
    let ride = json!({"pickup": {"lat": P.0, "lng": P.1}, "dropoff": {"lat": Q.0, "lng": Q.1}});
    let reply = rider.post("/v1/quotes", ride).await;
    let id = reply.header("x-request-id");
    assert_eq!((reply.status, id.len()), (201, 16));
    let at_gateway = &lines_about(&cluster, "g1", id)[0];
    assert_eq!((&at_gateway["route"], &at_gateway["status"]), (&json!("/v1/quotes"), &json!(201)));
    for process in ["w1", "store"] {
        assert!(lines_about(&cluster, process, id)[0]["call"].is_string(), "{process}");
    }

    for (given, is_kept) in [("from-proxy_1.2", true), ("a\",\"b", false), (&"x".repeat(65), false)]
    {
        let reply =
            send(rider.request(Method::GET, "/nowhere").header("X-Request-Id", given)).await;
        let id = reply.header("x-request-id");
        assert_eq!((id == given, lines_about(&cluster, "g1", id).len()), (is_kept, 1), "{given}");
    }
    rider.nearby(P, "").await;
    assert!(!cluster.log("g1").contains("13.405"));
}

#[tokio::test]
async fn a_gateway_is_ready_exactly_while_a_ping_can_be_applied() {
    let settings = ["log.format=json", "ring.dead_after=1s"];
    let mut cluster = start(Shape { workers: 1, ..Shape::default() }, &settings).await;
    let driver = User::ops(&cluster).as_role("driver", "car").await;
    let until_readiness = async |cluster: &mut Cluster, status: u16| {
        let probe = async || {
            let answer = driver.request(Method::GET, "/readyz").send().await.ok()?;
            (answer.status() == status).then_some(())
        };
        cluster.until("readiness", probe).await.unwrap();
    };
    let ping = async || driver.post("/v1/drivers/me/locations", json!({"lat": 1, "lng": 1})).await;

    cluster.signal("store", Signal::KILL).unwrap();
    let refused = driver.get("/v1/trips").await;
    let warning = &lines_about(&cluster, "g1", refused.header("x-request-id"))[0];
    assert_eq!((refused.status, &warning["level"]), (503, &json!("WARN")));
    until_readiness(&mut cluster, 200).await;
    assert_eq!(ping().await.status, 204);

    // A new gateway has no ring to go on with.
    cluster.restart("g1").unwrap();
    until_readiness(&mut cluster, 503).await;
    assert_eq!((ping().await.status, driver.get("/healthz").await.status), (503, 200));
    cluster.restart("store").unwrap();
    until_readiness(&mut cluster, 200).await;

    cluster.signal("w1", Signal::KILL).unwrap();
    until_readiness(&mut cluster, 503).await;
    cluster.restart("w1").unwrap();
    until_readiness(&mut cluster, 200).await;
    assert_eq!(ping().await.status, 204);

    cluster.terminate("w1").await.unwrap();
    until_readiness(&mut cluster, 503).await;
}

//! What the whole-cluster tests share: real processes, and calls as a user would make them.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::{net::SocketAddr, path::Path, process::Output, time::Duration};

pub use hexhail_bench::cluster::{Cluster, Shape, Signal};
use hexhail_protocol::link::tls;
use reqwest::{Method, header::HeaderMap};
use serde_json::{Value, json};

pub const EXE: &str = env!("CARGO_BIN_EXE_hexhail");

pub const PING: &str = "/v1/drivers/me/locations";
pub const FLEET: &str = "/v1/fleet/locations";

/// For what takes a moment, on a machine that may be very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Berlin, a point 111.2 m north of it, and one 20 km north.
pub const P: (f64, f64) = (52.520, 13.405);
pub const Q: (f64, f64) = (52.521, 13.405);
pub const F: (f64, f64) = (52.700, 13.405);

/// Tests run unoptimised and side by side, so a worker may be slow without being silent.
const PATIENT: [&str; 2] = ["nearby.deadline=20s", "ring.dead_after=20s"];

/// Starts a cluster. `settings` override the patient timeouts above.
pub async fn start(shape: Shape, settings: &[&str]) -> Cluster {
    let settings = PATIENT.iter().chain(settings).map(|setting| setting.to_string()).collect();
    Cluster::start(Path::new(EXE), &Shape { settings, ..shape }).await.unwrap()
}

/// Serves on a free loopback port until the test ends.
pub async fn serve(router: axum::Router) -> SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let addr = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, router).into_future());
    addr
}

/// Runs a command against the cluster's first gateway.
pub fn cli(cluster: &Cluster, args: &[&str]) -> Output {
    cluster.command(args).args(["--url", &cluster.urls()[0]]).output().unwrap()
}

/// The JSON that a command prints, which must succeed.
pub fn cli_json(cluster: &Cluster, args: &[&str]) -> Value {
    let output = cli(cluster, &[args, &["--json"]].concat());
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// What a command says as it fails, which it must.
pub fn complaint(output: Output) -> String {
    assert!(!output.status.success(), "it succeeded: {}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stderr).unwrap()
}

/// Someone who calls one gateway over plain HTTP, with no SDK in between.
#[derive(Clone)]
pub struct User {
    pub http: reqwest::Client,
    pub url: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// `Null` unless it is JSON.
    pub body: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The status and `code` of a refusal, which must be in the form of every refusal.
    #[track_caller]
    pub fn refusal(&self) -> (u16, &str) {
        assert_eq!(self.header("content-type"), "application/problem+json", "{self:?}");
        (self.status, self.body["code"].as_str().unwrap())
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }
}

impl User {
    pub fn new(url: &str, token: &str) -> Self {
        let roots = rustls::RootCertStore::empty();
        let tls =
            tls::client_builder().unwrap().with_root_certificates(roots).with_no_client_auth();
        let http = reqwest::Client::builder().no_proxy().tls_backend_preconfigured(tls).build();
        Self { http: http.unwrap(), url: url.into(), token: token.into() }
    }

    pub fn ops(cluster: &Cluster) -> Self {
        let token = cli_json(cluster, &["token", "--role", "ops", "--sub", "test"]);
        Self::new(&cluster.urls()[0], token["token"].as_str().unwrap())
    }

    /// Another user of the same gateway. `self` must be ops.
    pub async fn issue(&self, wanted: Value) -> Self {
        let issued = self.post("/v1/admin/tokens", wanted).await.expect(201);
        Self { token: issued["token"].as_str().unwrap().into(), ..self.clone() }
    }

    pub async fn as_role(&self, role: &str, sub: &str) -> Self {
        self.issue(json!({"role": role, "sub": sub})).await
    }

    pub fn through(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        send(self.request(Method::POST, path).json(&body)).await
    }

    /// The page of metrics. `self` must be ops.
    pub async fn metrics(&self) -> String {
        self.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap()
    }

    /// A driver's ping at `at`, with the fields of `extra`. Returns the verdict.
    pub async fn ping(&self, at: (f64, f64), mut extra: Value) -> String {
        (extra["lat"], extra["lng"]) = (at.0.into(), at.1.into());
        let reply = self.post(PING, extra).await;
        assert_eq!(reply.status, 204, "{reply:?}");
        reply.header("hexhail-ping").into()
    }

    /// A fleet's pings, which must all be applied.
    pub async fn place(&self, cars: impl IntoIterator<Item = (String, (f64, f64))>) {
        let pings =
            cars.into_iter().map(|(id, (lat, lng))| json!({"id": id, "lat": lat, "lng": lng}));
        let receipt = self.post(FLEET, pings.collect()).await.expect(200);
        assert_eq!(receipt["rejected"], json!([]));
    }

    /// `query` is appended as it is, such as `&limit=2`.
    pub async fn nearby(&self, (lat, lng): (f64, f64), query: &str) -> Value {
        self.get(&format!("/v1/nearby?lat={lat}&lng={lng}{query}")).await.expect(200)
    }

    pub async fn nearby_ids(&self, at: (f64, f64), query: &str) -> Vec<String> {
        ids(&self.nearby(at, query).await)
    }
}

pub async fn send(request: reqwest::RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Reply { status, headers, body: response.json().await.unwrap_or_default() }
}

pub fn ids(answer: &Value) -> Vec<String> {
    let drivers = answer["drivers"].as_array().unwrap();
    drivers.iter().map(|driver| driver["id"].as_str().unwrap().into()).collect()
}

/// `count` cars named `PREFIX-N`, a metre apart from `from` northwards, so nearest first.
pub fn row_of_cars(prefix: &str, count: usize, from: (f64, f64)) -> Vec<(String, (f64, f64))> {
    (0..count).map(|n| (format!("{prefix}-{n}"), (from.0 + n as f64 * 1e-5, from.1))).collect()
}

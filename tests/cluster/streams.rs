//! Phones and feeds that keep a connection open, through the SDK.

use hexhail_client::{Client, Event, Transport};
use hexhail_protocol::{
    Point, Span,
    auth::{Role, TokenRequest},
    nearby::Nearby,
    ping::{Duty, FleetPing, Ping, Rejection, Verdict},
    public::{Down, Up},
};

use crate::support::*;

const TRANSPORTS: [(Transport, &str); 2] =
    [(Transport::Quic, "quic"), (Transport::WebSocket, "ws")];
/// So that a ping which comes soon was asked for, and is not the timer's.
const SLOW: [&str; 3] =
    ["location.cadence=1h", "location.parked_cadence=1h", "location.stale_after=24h"];

fn ping((lat, lng): (f64, f64)) -> Ping {
    Ping { lat, lng, ..Ping::default() }
}

async fn client_of(cluster: &Cluster, role: &str, sub: &str) -> Client {
    cluster.client().unwrap().with_token(&User::ops(cluster).as_role(role, sub).await.token)
}

async fn until_listed(cluster: &mut Cluster, user: &User, expected: &[&str]) {
    let listed = async || (user.nearby_ids(P, "").await == expected).then_some(());
    cluster.until(&format!("{expected:?} to be listed"), listed).await.unwrap();
}

#[tokio::test]
async fn a_stream_reports_at_once_on_a_change_of_duty_and_hears_of_refusals() {
    let mut cluster = start(Shape::default(), &SLOW).await;
    let ops = User::ops(&cluster);
    for (transport, id) in TRANSPORTS {
        let mut stream = client_of(&cluster, "driver", id).await.driver_stream(transport);
        stream.update(ping(P));
        until_listed(&mut cluster, &ops, &[id]).await;
        stream.update(Ping { duty: Duty::Offline, ..ping(F) });
        until_listed(&mut cluster, &ops, &[]).await;
        assert_eq!(stream.event().await, Event::Connected);
        assert_eq!(
            stream.event().await,
            Event::Message(Down::Rejected { reason: Verdict::Teleport })
        );
    }
}

#[tokio::test]
async fn streaming_drivers_return_unprompted_after_a_worker_or_a_gateway_goes() {
    let mut cluster = start(Shape { workers: 1, gateways: 2, ..Shape::default() }, &SLOW).await;
    let ops = User::ops(&cluster);
    let mut streams = Vec::new();
    for (transport, id) in TRANSPORTS {
        let driver = Client::builder(&cluster.urls()[0], &ops.as_role("driver", id).await.token);
        let stream = driver.gateway(&cluster.urls()[1]).build().unwrap().driver_stream(transport);
        stream.update(ping(P));
        streams.push(stream);
    }
    until_listed(&mut cluster, &ops, &["quic", "ws"]).await;
    cluster.restart("w1").unwrap();
    until_listed(&mut cluster, &ops, &["quic", "ws"]).await;

    // Whichever gateway each one chose, it has had to leave it by the end.
    for (leaving, staying) in [("g1", 1), ("g2", 0)] {
        cluster.terminate(leaving).await.unwrap();
        let ops = ops.through(&cluster.urls()[staying]);
        for (duty, expected) in [(Duty::Offline, &[][..]), (Duty::Available, &["quic", "ws"])] {
            streams.iter().for_each(|stream| stream.update(Ping { duty, ..ping(P) }));
            until_listed(&mut cluster, &ops, expected).await;
        }
        cluster.restart(leaving).unwrap();
        let back = Client::new(&cluster.urls()[1 - staying], "").unwrap();
        cluster.until("the gateway", async || back.is_ready().await.then_some(())).await.unwrap();
    }
}

#[tokio::test]
async fn the_feed_gives_the_same_verdicts_and_answers_as_http() {
    let cluster = start(Shape::default(), &[]).await;
    let fleet = client_of(&cluster, "fleet", "f").await;
    let feed = fleet.feed();
    let cars = row_of_cars("car", 500, P).into_iter().chain([("adrift".into(), (91.0, 0.0))]);
    let receipt =
        feed.pings(cars.map(|(id, at)| FleetPing::new(&id, ping(at))).collect()).await.unwrap();
    assert_eq!(
        (receipt.applied, receipt.rejected),
        (500, vec![Rejection { index: 500, reason: Verdict::Invalid }])
    );

    // Enough at once that each worker is first asked for less than the limit.
    let around = |n| Nearby::around(Point::new(P.0 + f64::from(n) * 3.3e-5, P.1).unwrap());
    let queries: Vec<_> = (0..150).map(around).collect();
    for (query, answer) in queries.iter().zip(feed.nearby(queries.clone()).await.unwrap()) {
        let ids = |drivers: Vec<hexhail_protocol::nearby::NearbyDriver>| {
            drivers.into_iter().map(|d| d.id).collect::<Vec<_>>()
        };
        assert_eq!(ids(answer.unwrap().drivers), ids(fleet.nearby(query).await.unwrap().drivers));
    }
}

#[tokio::test]
async fn a_stream_renewed_with_a_shorter_token_ends_when_that_does() {
    let cluster = start(Shape::default(), &SLOW).await;
    let driver = client_of(&cluster, "driver", "a").await;
    let mut connection = driver.connect(Transport::WebSocket).await.unwrap();
    let (ttl, sub) = (Some(Span::from_secs(3)), "a".parse().unwrap());
    let request = TokenRequest { ttl, ..TokenRequest::new(Role::Driver, sub) };
    let token = cluster.client().unwrap().issue_token(&request).await.unwrap();
    connection.send(&Up::Token { token }).await.unwrap();
    // The next routine look at the token would come after 30 s.
    let ended = async { while connection.receive().await.is_ok() {} };
    tokio::time::timeout(std::time::Duration::from_secs(25), ended).await.unwrap();
}

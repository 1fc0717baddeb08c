//! Bodies, frames, arrays, ids and polygons.

use hexhail_client::Transport;
use hexhail_protocol::{
    Code, Name, Point, codec,
    nearby::Nearby,
    ping::{FleetPing, Ping},
    public::{Down, Request, Up},
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{rig::*, support::*};

/// `value`, with spaces up to `bytes`.
fn padded(value: &Value, bytes: usize) -> String {
    let text = value.to_string();
    " ".repeat(bytes - text.len()) + &text
}

#[tokio::test]
async fn a_body_or_head_is_read_at_its_limit_and_refused_one_byte_past_it() {
    let rig = Rig::start(&[]).await;
    let (ops, driver) = (&rig.ops, &rig.ops.as_role("driver", "car").await);
    let ping = json!({"lat": P.0, "lng": P.1});
    let settings = ops.get("/v1/admin/config").await.expect(200)["settings"].take();
    for (user, method, path, value, bytes, status) in [
        (driver, Method::POST, PING, &ping, 4 * MIB, 204),
        (ops, Method::PUT, "/v1/admin/config", &settings, 32 * MIB, 200),
    ] {
        let with = |bytes| send(user.request(method.clone(), path).body(padded(value, bytes)));
        with(bytes).await.expect(status);
        assert_eq!(with(bytes + 1).await.refusal(), (413, "too_large"), "{path}");
    }

    let link = ops.post("/v1/admin/drivers/van/link", json!({})).await.expect(201);
    let tracker = User { token: String::new(), ..ops.clone() };
    let fix = json!({"_type": "location", "lat": P.0, "lon": P.1});
    for (bytes, verdict) in [(MIB, "applied"), (MIB + 1, "invalid")] {
        let request = tracker.request(Method::POST, link["path"].as_str().unwrap());
        assert_eq!(send(request.body(padded(&fix, bytes))).await.header("hexhail-ping"), verdict);
    }

    for (bytes, wanted) in [(63 << 10, 200), (256 << 10, 431)] {
        let request = format!("GET /healthz HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(bytes));
        // Closing with bytes unread may reset the connection before the answer is read.
        assert_eq!(status(&mut rig.tcp(&request).await).await.unwrap_or(431), wanted);
    }
    rig.end(128.0).await;
}

#[tokio::test]
async fn arrays_ids_and_texts_are_taken_at_their_limits_and_refused_past_them() {
    let rig = Rig::start(&[]).await;
    let (ops, fleet) = (&rig.ops, rig.ops.as_role("fleet", "f").await);
    let (driver, rider) = (ops.as_role("driver", "d").await, ops.as_role("rider", "r").await);
    let here = json!({"lat": P.0, "lng": P.1});
    let pings = |count| (0..count).map(|n| json!({"id": format!("{n}"), "lat": 1, "lng": 1}));
    let token = |bytes| json!({"role": "rider", "sub": "a".repeat(bytes)});
    let quote = |tags| json!({"pickup": here, "dropoff": here, "tags": vec!["wheelchair"; tags]});
    // On different days, since only so many of a provider's may be open at once.
    let listing = |n: usize| {
        let at = |hour| format!("2099-06-{:02}T0{hour}:00:00Z", n % 30 + 1);
        json!({"kind": "hourly", "lat": P.0, "lng": P.1, "hourly_rate": 1,
            "starts_at": at(1), "ends_at": at(2)})
    };
    let name = |bytes| json!({"name": "a".repeat(bytes)});
    let text = |bytes| json!({"name": "a", "description": "a".repeat(bytes)});
    type Body<'a> = &'a dyn Fn(usize) -> Value;
    let calls: [(_, _, _, Body, _, _); 7] = [
        (&fleet, Method::POST, FLEET, &|count| pings(count).collect(), 10_000, 413),
        (&driver, Method::POST, PING, &|count| pings(count).collect(), 10_000, 413),
        (ops, Method::POST, "/v1/admin/tokens", &token, 128, 422),
        (&rider, Method::POST, "/v1/quotes", &quote, 32, 422),
        (
            &driver,
            Method::POST,
            "/v1/listings/batch",
            &|n| json!({"listings": (0..n).map(listing).collect::<Value>()}),
            100,
            422,
        ),
        (&rider, Method::PUT, "/v1/me/profile", &name, 256, 422),
        (&rider, Method::PUT, "/v1/me/profile", &text, 2000, 422),
    ];
    for (user, method, path, body, limit, refusal) in calls {
        let with = |size| send(user.request(method.clone(), path).json(&body(size)));
        let at = with(limit).await;
        assert!(at.status < 300, "{path}: {at:?}");
        assert_eq!(with(limit + 1).await.refusal().0, refusal, "{path}");
    }

    let search =
        "/v1/listings?lat=1&lng=1&starts_at=2099-06-01T01:00:00Z&ends_at=2099-06-01T02:00:00Z";
    for (user, query, limit) in [
        (ops, "/v1/nearby?lat=1&lng=1&limit", 1000),
        (ops, "/v1/nearby?lat=1&lng=1&radius_m", 100_000),
        (&rider, "/v1/nearby?lat=1&lng=1&limit", 50),
        (&rider, "/v1/trips?limit", 1000),
        (&rider, "/v1/bookings?limit", 1000),
        (&rider, &format!("{search}&limit"), 1000),
        (&rider, &format!("{search}&radius_m"), 100_000),
        (ops, "/v1/admin/events?limit", 1000),
        (ops, "/v1/admin/demand?resolution", 8),
    ] {
        user.get(&format!("{query}={limit}")).await.expect(200);
        let past = user.get(&format!("{query}={}", limit + 1)).await;
        assert_eq!(past.refusal(), (422, "invalid"), "{query}");
    }
    rig.end(64.0).await;
}

#[tokio::test]
async fn a_polygon_has_at_most_half_a_million_corners() {
    let rig = Rig::start(&[]).await;
    let within = async |corners: usize| {
        let ring = "[1,1],".repeat(corners - 2) + "[1,2],[2,2]";
        let area = format!(r#"{{"type": "Polygon", "coordinates": [[{ring}]]}}"#);
        send(rig.ops.request(Method::POST, "/v1/vehicles/within").body(area)).await
    };
    within(500_000).await.expect(200);
    let past = within(500_001).await.expect(422);
    assert!(past["detail"].as_str().unwrap().contains("500000 corners"), "{past}");
    rig.end(256.0).await;
}

#[tokio::test]
async fn a_binary_request_is_answered_at_its_limits_and_refused_past_them() {
    let rig = Rig::start(&[]).await;
    let fleet = rig.quic(&rig.ops.as_role("fleet", "f").await).await;
    let rider = rig.quic(&rig.ops.as_role("rider", "r").await).await;
    let here = Point::new(P.0, P.1).unwrap();
    let query = |limit| Nearby { limit, ..Nearby::around(here) };
    let tagged = |tags| Nearby { tags: vec![Name::known("a"); tags], ..query(1) };
    let requests: [(&dyn Fn(usize) -> Request, _); 4] = [
        (&|count| Request::Pings(vec![FleetPing::new("a", Ping::at_point(here)); count]), 10_000),
        (&|count| Request::Nearby(vec![query(1); count]), 1000),
        (&|count| Request::Nearby(vec![query(1000); count]), 20),
        (&|count| Request::Nearby(vec![tagged(count)]), 32_000),
    ];
    for (request, limit) in requests {
        assert_eq!(fleet.refusal(&codec::seal(&request(limit))).await, None);
        assert_eq!(fleet.refusal(&codec::seal(&request(limit + 1))).await, Some(Code::TooLarge));
    }
    for (quic, bytes) in [(&rider, 16 << 10), (&fleet, 4 * MIB)] {
        // It is read whole, and only then found to be no request.
        assert_eq!(quic.refusal(&vec![1; bytes]).await, Some(Code::BadRequest));
        assert_eq!(refusal(quic.begin(bytes + 1, &[]).await.1).await, Some(Code::TooLarge));
    }
    // A few bytes that claim 200 million pings, or a token of as many bytes.
    let boast = codec::seal(&(0_u8, 200_000_000_u32));
    assert_eq!(fleet.refusal(&boast).await, Some(Code::BadRequest));
    let (_, Down::Error(problem)) = rig.greet(boast).await else { panic!("it was let in") };
    assert!(problem.detail.contains("claims more bytes than it has"), "{problem}");
    rig.end(64.0).await;
}

#[tokio::test]
async fn a_message_past_8_kib_ends_its_stream() {
    let rig = Rig::start(&[]).await;
    let driver = rig.sdk(&rig.ops.as_role("driver", "car").await);
    let wrapping = json!({"type": "token", "token": ""}).to_string().len();
    for (transport, wrapping) in [(Transport::Quic, 5), (Transport::WebSocket, wrapping)] {
        let mut stream = driver.connect(transport).await.unwrap();
        for (bytes, goes_on) in [(8 << 10, true), ((8 << 10) + 1, false)] {
            stream.send(&Up::Token { token: "a".repeat(bytes - wrapping) }).await.unwrap();
            let _ = stream.send(&Up::Receipt {}).await;
            let answered = loop {
                match stream.receive().await {
                    Ok(Down::Receipt { .. }) => break true,
                    Ok(_) => {}
                    Err(_) => break false,
                }
            };
            assert_eq!(answered, goes_on, "{transport:?}, {bytes} bytes");
        }
    }
    rig.end(32.0).await;
}

//! Stock phone trackers, set up from the links that `hexhail driver link` prints.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{scene::*, support::*};

#[tokio::test]
async fn each_app_moves_the_linked_car_and_no_message_blocks_its_queue() {
    let scene = Scene::start(1, &[]).await;
    let link = ["driver", "link", "van", "--product", "xl", "--tags", "wheelchair"];
    let printed = cli_json(&scene.cluster, &link);
    let (url, apps) = (text(&printed["url"]), &printed["apps"]);
    let phone = User::new("", "");
    let post =
        async |url: &str, body: String| send(phone.request(Method::POST, url).body(body)).await;
    let is_at = async |reply: Reply, lat: f64| {
        assert_eq!(
            (reply.status, reply.header("hexhail-ping"), &reply.body),
            (200, "applied", &json!([]))
        );
        let cars = scene.ops.nearby((lat, 8.8016937), "&product=xl&tags=wheelchair").await;
        let car = &cars["drivers"][0];
        assert_eq!(
            [&car["id"], &car["lat"], &car["lng"]],
            [&json!("van"), &json!(lat), &json!(8.8016937)]
        );
    };
    let now = hexhail_protocol::Timestamp::now;

    is_at(
        post(&format!("{url}?id=car-77&lat=53,0792962&lon=8,8016937"), String::new()).await,
        53.0792962,
    )
    .await;
    assert!(
        text(&apps["traccar"])
            .starts_with(&format!("{url}?distance=0&interval=4&stop_detection=false"))
    );
    is_at(post(&url, "id=1&lat=53.0793&lon=8.8016937&accuracy=0".into()).await, 53.0793).await;
    let coords = json!({"latitude": 53.0794, "longitude": 8.8016937, "speed": -1, "heading": -1});
    is_at(post(&url, json!({"location": {"coords": coords}}).to_string()).await, 53.0794).await;

    let (_, inline) = url::Url::parse(&text(&apps["owntracks"]))
        .unwrap()
        .query_pairs()
        .into_owned()
        .next()
        .unwrap();
    let config: Value = serde_json::from_slice(&BASE64_STANDARD.decode(inline).unwrap()).unwrap();
    let location = json!({"_type": "location", "lat": 53.0795, "lon": 8.8016937});
    is_at(post(&text(&config["url"]), location.to_string()).await, 53.0795).await;

    let ahead = (now().ms() + 60_000).to_string();
    let fields = ["53.0796", "8.8016937", &ahead, "0", "0", "3.5", "90"].into_iter().enumerate();
    let osmand =
        fields.fold(text(&apps["osmand"]), |url, (n, is)| url.replace(&format!("{{{n}}}"), is));
    is_at(phone.get(&osmand).await, 53.0796).await;

    for (body, verdict) in [
        ("", ""),
        (r#"{"_type": "lwt"}"#, ""),
        ("{", "invalid"),
        (&"x".repeat(2 << 20), "invalid"),
        ("lat=53&lon=8&valid=0", "no_fix"),
        ("lat=53&lon=8&timestamp=2020-01-02 12:00:00", "stale"),
        ("lat=10&lon=8", "teleport"),
    ] {
        let reply = post(&url, body.into()).await;
        assert_eq!(
            (reply.status, reply.header("hexhail-ping"), &reply.body),
            (200, verdict, &json!([]))
        );
    }
    assert_eq!(phone.get(&url[..url.len() - 2]).await.refusal(), (404, "not_found"));
    assert!(
        complaint(cli(&scene.cluster, &["driver", "link", "van", "--product", "boat"]))
            .contains("product")
    );
}

#[tokio::test]
async fn a_tracker_that_sends_too_fast_still_gets_200() {
    let scene = Scene::start(1, &["location.ping_burst=1", "location.pings_per_s=0.1"]).await;
    let fix = format!("{}?lat=1&lon=1", scene.link("van").await);
    let mut verdicts = Vec::new();
    for _ in 0..3 {
        let reply = scene.nobody().get(&fix).await;
        assert_eq!(reply.status, 200);
        verdicts.push(reply.header("hexhail-ping").to_owned());
    }
    assert!(verdicts.contains(&"rate_limited".into()), "{verdicts:?}");
}

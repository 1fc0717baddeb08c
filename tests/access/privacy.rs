//! What riders and logs must never learn.

use reqwest::Method;
use serde_json::json;

use crate::{scene::*, support::*};

/// Whether two ids have a run of eight characters in common.
fn are_alike(a: &str, b: &str) -> bool {
    a.as_bytes().windows(8).any(|run| b.as_bytes().windows(8).any(|other| run == other))
}

// Windows of time need a clock that moves, so the gateway's own tests of aliases cover those.
#[tokio::test]
async fn ids_link_no_car_across_riders_or_trips_and_a_rider_loses_sight_of_it_at_the_end() {
    let mut scene = Scene::start(1, &[]).await;
    let (rider, driver) = (scene.rider.clone(), scene.driver.clone());
    let seen_by = async |rider: &User| rider.nearby_ids(P, "").await.pop();
    driver.ping(Q, json!({})).await;
    let before = scene.cluster.until("the car", || seen_by(&rider)).await.unwrap();
    let to_another = seen_by(&scene.ops.as_role("rider", "bob").await).await.unwrap();
    assert!(!are_alike(&before, &to_another) && !before.contains("car-77"));

    let trip = scene.ride().await;
    let events = follow(&rider, &trip).await;
    let during = rider.get(&trip).await.expect(200);
    assert_eq!(during["driver"]["location"]["lat"], Q.0);
    driver.post(&format!("{trip}/complete"), json!({})).await.expect(200);
    assert_eq!(driver.ping((52.5213579, Q.1), json!({})).await, "applied");

    let (ended, list) =
        (rider.get(&trip).await.expect(200), rider.get("/v1/trips").await.expect(200));
    assert!(ended["status"] == "completed" && ended["driver"]["location"].is_null(), "{ended}");
    let (live, again) = (to_the_end(events).await, to_the_end(follow(&rider, &trip).await).await);
    for told in [during.to_string(), ended.to_string(), list.to_string(), live, again] {
        assert!(
            !told.contains("car-77") && !told.contains("52.52135") && !are_alike(&told, &before),
            "{told}"
        );
    }
    let after = scene.cluster.until("the car to be free", || seen_by(&rider)).await.unwrap();
    assert!(!are_alike(&before, &after), "{before} {after}");
}

#[tokio::test]
async fn no_token_secret_or_coordinate_reaches_a_log() {
    let mut scene = Scene::start(1, &[]).await;
    let trip = scene.ride().await;
    let (link, ticket, nobody) =
        (scene.link("car-77").await, ticket(&scene.rider).await, scene.nobody());
    let Scene { ops, rider, driver, .. } = &scene;
    let fleet = ops.as_role("fleet", "depot").await;
    let damaged = User { token: format!("{}x", rider.token), ..rider.clone() };
    let events = nobody
        .request(Method::GET, &format!("{trip}/events?ticket={ticket}"))
        .send()
        .await
        .unwrap();
    fleet.place([("van".into(), P)]).await;
    let bodies = [
        r#"{"lat": 52.5201, "lng": 13.4051}"#,
        r#"{"lat": 52.5201, "lng": 213.4051}"#,
        r#"[{"id": "van", "lat": "52.5201", "lng": 13.4051}]"#,
        r#"{"pickup": {"lat": 52.5201, "lng": 13.4051"#,
        "lat=52.5201&lon=13.4051",
    ];
    let paths = [
        &link,
        &link[..link.len() - 1],
        "/v1/drivers/me/locations",
        "/v1/fleet/locations",
        "/v1/quotes",
        "/v1/nearby",
        "/nowhere",
    ];
    for (user, path) in [driver, rider, &fleet, &damaged]
        .into_iter()
        .flat_map(|user| paths.map(|path| (user, path)))
    {
        let path = format!("{path}?lat=52.5202&lng=13.4052&lon=13.4052");
        assert!(user.get(&path).await.status < 500);
        for body in bodies {
            assert!(send(user.request(Method::POST, &path).body(body)).await.status < 500);
        }
    }
    driver.post(&format!("{trip}/complete"), json!({})).await.expect(200);
    to_the_end(events).await;
    scene.revoke("driver", "car-77").await;
    assert_eq!(nobody.get(&link).await.status, 401);

    let key = std::fs::read_to_string(scene.cluster.dir().join("token.key")).unwrap();
    let mut secrets = vec![key.trim()[..16].to_owned(), link["/track/".len()..][..16].to_owned()];
    let signature = |token: &str| token.rsplit('.').next().unwrap()[..16].to_owned();
    secrets.extend(
        [&ops.token, &rider.token, &driver.token, &fleet.token, &ticket]
            .map(|token| signature(token)),
    );
    // In degrees, and in the ten-millionths that a point is kept in.
    secrets.extend(["eyJ", "52.52", "13.40", "525200", "525210", "134050"].map(String::from));
    for role in ["g1", "w1", "store"] {
        scene.cluster.signal(role, Signal::KILL).unwrap();
        let log = scene.cluster.log(role);
        assert!(!log.is_empty(), "{role}");
        // A line starts with its time, whose seconds may look like a coordinate.
        let is_time =
            |word: &&str| word.parse::<hexhail_protocol::Timestamp>().is_ok() && word.contains('T');
        let words: Vec<_> = log.split_whitespace().filter(|word| !is_time(word)).collect();
        for secret in &secrets {
            let found = words.iter().any(|word| word.contains(secret));
            assert!(!found, "{secret} is in the log of {role}:\n{log}");
        }
    }
}

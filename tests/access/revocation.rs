//! Revocations and blocks, on every gateway and through restarts.

use futures_util::future::join_all;
use hexhail_client::Transport;
use hexhail_protocol::{Code, public::Down};
use serde_json::json;
use tokio::time::timeout;

use crate::{scene::*, support::*};

/// Restarts the second gateway while the store is down, and then the store.
async fn restart(scene: &mut Scene, anyone: &User) {
    scene.cluster.signal("store", Signal::KILL).unwrap();
    scene.cluster.restart("g2").unwrap();
    let probe = async || anyone.request(reqwest::Method::GET, "/readyz").send().await.ok();
    assert_eq!(scene.cluster.until("the gateway to listen", probe).await.unwrap().status(), 503);
    assert_eq!(status_of(anyone).await, 503);
    scene.cluster.restart("store").unwrap();
    let ready = async || (anyone.get("/readyz").await.status == 200).then_some(());
    scene.cluster.until("the gateway to be ready", ready).await.unwrap();
}

#[tokio::test]
async fn a_revocation_ends_all_that_was_issued_before_it_and_nothing_after() {
    let mut scene = Scene::start(2, &[]).await;
    let far = scene.cluster.urls()[1].clone();
    let (old, nobody) = (scene.driver.through(&far), scene.nobody().through(&far));
    let (link, ticket) = (scene.link("car-77").await, ticket(&old).await);
    let namesake = scene.ops.as_role("rider", "car-77").await.through(&far);
    let client = hexhail_client::Client::new(&far, &old.token).unwrap();
    let mut streams = Vec::new();
    for transport in [Transport::Quic, Transport::WebSocket] {
        streams.push(client.connect(transport).await.unwrap());
    }
    assert_eq!(old.ping(P, json!({})).await, "applied");

    // Enough that the one which matters is not on the first stored page.
    let others: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    join_all(others.iter().map(|sub| scene.revoke("rider", sub))).await;
    scene.revoke("driver", "car-77").await;
    assert!(scene.ops.nearby_ids(P, "").await.is_empty());
    for stream in &mut streams {
        let mut heard = Vec::new();
        while let Ok(message) = timeout(PATIENCE, stream.receive()).await.unwrap() {
            heard.push(message);
        }
        assert!(
            matches!(heard.last(), Some(Down::Error(why)) if why.code == Code::Unauthorized),
            "{heard:?}"
        );
    }
    let (new, new_link) = (scene.ops.as_role("driver", "car-77").await, scene.link("car-77").await);
    for restarted in [false, true] {
        if restarted {
            restart(&mut scene, &namesake).await;
        }
        assert_eq!([status_of(&old).await, status_of(&namesake).await], [401, 201]);
        assert_eq!(nobody.get(&format!("/v1/drivers/me/stream?ticket={ticket}")).await.status, 401);
        assert_eq!(
            [nobody.get(&link).await.status, nobody.get(&new_link).await.status],
            [401, 200]
        );
        assert_eq!(new.through(&far).ping(P, json!({})).await, "applied");
        assert_eq!(namesake.nearby_ids(P, "").await.len(), 1);
    }
}

#[tokio::test]
async fn tokens_on_either_side_of_a_revocation_are_told_apart_within_a_second() {
    let mut scene = Scene::start(1, &[]).await;
    let trip = scene.ride().await;
    let (events, mut before) = (follow(&scene.rider, &trip).await, scene.rider.clone());
    for _ in 0..10 {
        scene.revoke("rider", "ann").await;
        let after = scene.ops.as_role("rider", "ann").await;
        assert_eq!([status_of(&before).await, status_of(&after).await], [401, 201]);
        before = after;
    }
    to_the_end(events).await;
    // The command knows nothing of revocations, only the time.
    let minted = cli_json(&scene.cluster, &["token", "--role", "rider", "--sub", "ann"]);
    assert_eq!(status_of(&User { token: text(&minted["token"]), ..before }).await, 201);
}

#[tokio::test]
async fn a_blocked_driver_is_absent_whoever_reports_them_until_unblocked() {
    let mut scene = Scene::start(2, &[]).await;
    let id = "cab/7 %ü?";
    let fleet = scene.ops.as_role("fleet", "depot").await.through(&scene.cluster.urls()[1]);
    let driver = scene.ops.as_role("driver", id).await.through(&fleet.url);
    fleet.place([(id.into(), P), ("other".into(), Q)]).await;

    assert_eq!(cli_json(&scene.cluster, &["driver", "block", id])["blocked"], true);
    assert_eq!(fleet.nearby_ids(P, "").await, ["other"]);
    let shown = String::from_utf8(cli(&scene.cluster, &["driver", "show", id]).stdout).unwrap();
    assert!(shown.starts_with("Not showing: an operator blocked the driver at "), "{shown}");
    restart(&mut scene, &fleet).await;
    let pings =
        json!([{"id": "other", "lat": Q.0, "lng": Q.1}, {"id": id, "lat": P.0, "lng": P.1}]);
    let receipt = fleet.post("/v1/fleet/locations", pings).await.expect(200);
    assert_eq!(receipt, json!({"applied": 1, "rejected": [{"index": 1, "reason": "blocked"}]}));
    assert_eq!(driver.ping(P, json!({})).await, "blocked");
    assert_eq!(fleet.nearby_ids(P, "").await, ["other"]);

    let unblock = async || cli(&scene.cluster, &["driver", "unblock", id]).status.success();
    assert!(unblock().await && unblock().await);
    assert_eq!(driver.ping(P, json!({})).await, "applied");
    let shown = cli_json(&scene.cluster, &["driver", "show", id]);
    assert_eq!((&shown["blocked"], &shown["listed"]), (&json!(false), &json!(true)));
    assert!(
        complaint(cli(&scene.cluster, &["driver", "block", id, "--market", "oz"]))
            .contains("market")
    );
}

#[tokio::test]
async fn a_blocked_driver_takes_no_new_trip_but_finishes_the_one_under_way() {
    let mut scene = Scene::start(1, &[]).await;
    let (trip, offer) = scene.offer().await;
    let Scene { ops, rider, driver, .. } = &scene;
    let order = async |step| {
        ops.post(&format!("/v1/admin/drivers/car-77/{step}"), json!({})).await.expect(200)
    };
    let accept = async || driver.post(&format!("/v1/offers/{offer}/accept"), json!({})).await;
    order("block").await;
    assert_eq!(accept().await.refusal(), (409, "driver_blocked"));
    let assigned =
        ops.post(&format!("/v1/admin/trips/{trip}/assign"), json!({"driver_id": "car-77"})).await;
    assert_eq!(assigned.refusal(), (409, "driver_blocked"));

    order("unblock").await;
    accept().await.expect(200);
    order("block").await;
    assert_eq!(driver.ping(P, json!({})).await, "blocked");
    assert_eq!(
        rider.get(&format!("/v1/trips/{trip}")).await.body["driver"]["location"]["lat"],
        P.0
    );
    for step in ["arriving", "start", "complete"] {
        driver.post(&format!("/v1/trips/{trip}/{step}"), json!({})).await.expect(200);
    }
}

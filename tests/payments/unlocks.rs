//! A self-service ride is charged from the vehicle's acknowledgement, and by its time.

use hexhail_bench::stripe::*;
use reqwest::Method;
use serde_json::json;

use crate::{city::*, support::*};

#[tokio::test]
async fn a_card_is_touched_only_once_the_vehicle_has_acknowledged() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&["holds.unlock_ttl=3s"])).await;
    let bike = city.ops.issue(json!({"role": "driver", "sub": "bike", "product": "bike"})).await;
    assert_eq!(bike.ping(P, json!({})).await, "applied");
    let rider = city.ops.as_role("rider", "ann").await;
    let alias = rider.nearby_ids(P, "").await.remove(0);
    let unlock = |method: Option<&str>| {
        let request =
            rider.request(Method::POST, "/v1/trips/unlock").header("idempotency-key", "k");
        tokio::spawn(send(request.json(&json!({"vehicle_id": alias, "payment_method": method}))))
    };
    let waiting = async || {
        let unlocks = bike.get("/v1/drivers/me/unlocks").await.body;
        Some(format!("/v1/unlocks/{}/ack", text(unlocks.pointer("/unlocks/0/id")?)))
    };
    assert_eq!(unlock(None).await.unwrap().refusal(), (422, "invalid"));

    let (reply, late) = (unlock(Some("pm_good")), city.cluster.until("an unlock", waiting).await);
    assert_eq!(reply.await.unwrap().status, 504);
    assert_eq!(bike.post(&late.unwrap(), json!({})).await.status, 409);
    assert!(stripe.books.lock().intents.is_empty());

    let (reply, ack) = (unlock(Some("pm_good")), city.cluster.until("an unlock", waiting).await);
    bike.post(&ack.unwrap(), json!({})).await.expect(200);
    let trip = text(&reply.await.unwrap().expect(201)["id"]);
    let quoted = city.until_payment(&trip, "authorized").await["quote"]["amount"].take();
    assert_eq!(quoted, 75 + 30 * 9);
    let ended = rider.post(&format!("/v1/trips/{trip}/complete"), json!({})).await.expect(200);
    assert_eq!(unlock(Some("pm_good")).await.unwrap().expect(201)["id"], trip);
    city.until_payment(&trip, "captured").await;
    assert_eq!((&ended["final_amount"], stripe.taken(&trip)), (&json!(150), (vec![150], false)));
    assert_eq!(stripe.books.lock().intents.len(), 1);
}

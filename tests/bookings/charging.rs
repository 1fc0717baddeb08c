//! What a booking does to a card, and what webhooks hear of it.

use std::sync::Arc;

use axum::Json;
use futures_util::future::join_all;
use hexhail_bench::stripe::{Fault, Stripe};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{agency::*, city::*, support::*};

#[tokio::test(flavor = "multi_thread")]
async fn acceptance_charges_once_and_a_cancel_refunds_once_however_the_vendor_fails() {
    let stripe = Stripe::start().await;
    let city = City::start(
        BackEnd::Sled,
        &stripe.settings(&["payments.timeout=500ms", "payments.tries=100"]),
    )
    .await;
    let (provider, rider) = (city.ops.as_role("driver", "pat").await, city.rider("ann").await);
    let listing = provider.list(P, hours(0, 23)).await;
    stripe.chaos(1);
    let life = async |hour| {
        let booking = rider.ask_for(&listing, hours(hour, hour + 1), Some("pm_good")).await;
        let id = text(&booking["id"]);
        rider.until_booking(&booking, "payment_status", "authorized").await;
        assert_eq!(stripe.taken(id), (vec![], true));
        for _ in 0..2 {
            provider.answer(&booking, "accept").await.expect(200);
        }
        rider.until_booking(&booking, "payment_status", "captured").await;
        let canceller = if hour % 2 == 0 { &rider } else { &provider };
        assert_eq!(canceller.answer(&booking, "cancel").await.expect(200)["status"], "cancelled");
        canceller.answer(&booking, "cancel").await.expect(200);
        rider.until_booking(&booking, "status", "refunded").await;
        assert_eq!(canceller.answer(&booking, "cancel").await.expect(200)["status"], "refunded");
        assert_eq!((stripe.taken(id), stripe.refunded(id)), ((vec![6000], false), 6000));
    };
    join_all((0..8).map(life)).await;
    assert!(stripe.books.lock().struck > 0);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_during_the_charge_and_a_crash_during_the_refund_leave_nothing_paid() {
    let stripe = Stripe::start().await;
    let mut city = City::start(BackEnd::Sled, &stripe.settings(&[])).await;
    let (provider, rider) = (city.ops.as_role("driver", "pat").await, city.rider("ann").await);
    let booking =
        rider.ask_for(&provider.list(P, hours(8, 18)).await, hours(9, 11), Some("pm_good")).await;
    let id = text(&booking["id"]);
    stripe.books.lock().fault_on = Some(("capture", Fault::DoAndHang));
    provider.answer(&booking, "accept").await.expect(200);
    until("the capture", async || stripe.taken(id).0 == [12_000]).await;
    rider.answer(&booking, "cancel").await.expect(200);

    stripe.books.lock().fault_on = Some(("refunds", Fault::DoAndHang));
    city.cluster.signal("store", Signal::KILL).unwrap();
    city.cluster.restart("store").unwrap();
    until("the refund", async || stripe.refunded(id) > 0).await;
    city.cluster.signal("store", Signal::KILL).unwrap();
    city.cluster.restart("store").unwrap();
    rider.until_booking(&booking, "status", "refunded").await;
    assert_eq!((stripe.taken(id).0, stripe.refunded(id)), (vec![12_000], 12_000));
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_booking_that_is_never_accepted_takes_nothing_and_webhooks_hear_it_in_order() {
    let (stripe, heard) = (Stripe::start().await, Arc::<Mutex<Vec<Value>>>::default());
    let inbox = Arc::clone(&heard);
    let hear =
        move |Json(mut body): Json<Value>| async move { inbox.lock().push(body["data"].take()) };
    let addr = serve(axum::Router::new().fallback(hear)).await;
    let secret = format!("whsec_{}", "A".repeat(32));
    let webhook =
        format!(r#"webhooks=[{{name = "crm", url = "http://{addr}", secret = "{secret}"}}]"#);
    let city = City::start(BackEnd::Sled, &stripe.settings(&[&webhook])).await;
    let (provider, rider) = (city.ops.as_role("driver", "pat").await, city.rider("ann").await);
    let listing = provider.list(P, hours(8, 18)).await;
    let cardless = rider.reserve(&listing, hours(8, 9), "key").await.expect(201);
    assert_eq!(rider.answer(&cardless, "confirm").await.refusal(), (422, "invalid"));

    let declined = rider.ask_for(&listing, hours(9, 10), Some("pm_declined")).await;
    let declined = rider.until_booking(&declined, "status", "cancelled").await;
    assert_eq!(declined["cancellation"]["reason"], "payment_declined");
    let rejected = rider.ask_for(&listing, hours(9, 10), Some("pm_good")).await;
    rider.until_booking(&rejected, "payment_status", "authorized").await;
    provider.answer(&rejected, "reject").await.expect(200);
    city.configure(&[("/bookings/respond_within", json!("500ms"))]).await;
    let expired = rider.ask_for(&listing, hours(9, 10), Some("pm_good")).await;
    for (booking, status) in [(&rejected, "rejected"), (&expired, "expired")] {
        assert_eq!(
            rider.until_booking(booking, "payment_status", "released").await["status"],
            status
        );
        assert_eq!(stripe.taken(text(&booking["id"])), (vec![], false));
    }

    let types = || {
        let heard = heard.lock();
        let own = heard.iter().filter(|event| event["booking_id"] == rejected["id"]);
        own.map(|event| text(&event["type"]).to_owned()).collect::<Vec<_>>().join(" ")
    };
    until("the webhook", async || types().ends_with("released")).await;
    let story = "booking_held booking_pending payment_pending payment_authorized booking_rejected";
    assert_eq!(types(), format!("{story} payment_released"));
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_capture_that_a_write_off_finds_is_refunded_if_its_booking_was_cancelled() {
    let stripe = Stripe::start().await;
    let city = City::start(BackEnd::Sled, &stripe.settings(&["payments.tries=2"])).await;
    let (provider, rider) = (city.ops.as_role("driver", "pat").await, city.rider("ann").await);
    let listing = provider.list(P, hours(8, 18)).await;
    let booking = rider.ask_for(&listing, hours(9, 10), Some("pm_good")).await;
    let id = text(&booking["id"]);
    stripe.books.lock().down_after_capture = true;
    for (user, action) in [(&provider, "accept"), (&rider, "cancel")] {
        user.answer(&booking, action).await.expect(200);
        rider.until_booking(&booking, "payment_status", "failed").await;
    }
    stripe.books.lock().down_after_capture = false;
    city.ops.post(&format!("/v1/admin/payments/{id}/write-off"), json!({})).await.expect(200);
    rider.until_booking(&booking, "status", "refunded").await;
    assert_eq!((stripe.taken(id).0, stripe.refunded(id)), (vec![6000], 6000));
    city.audit().await;
}

//! The Stripe client against `localstripe`, a fake that others wrote. It keeps no idempotency keys,
//! like Stripe a day later, so giving each order twice shows that none rests on them.

use std::{net::TcpListener, process::Stdio, time::Duration};

use hexhail_protocol::payment::Payment;
use serde_json::{Value, json};

use super::{Order, Outcome, Payments, stripe::Stripe, vendor::Vendor};

/// Its own launcher listens on every interface, and saves to a file that all its runs share.
const SERVE: &str = "
import sys, aiohttp.web, localstripe.server as server
type(server.store).dump_to_disk = lambda _: None
aiohttp.web.run_app(server.app, host='127.0.0.1', port=int(sys.argv[1]))";

fn payment(method: &str) -> Payment {
    let payment = json!({
        "id": "trip_default_1", "market": "default", "rider": "ann", "method": method,
        "currency": "USD", "status": "pending", "hold": 1500, "charges": [],
        "step": 0, "round": 0, "tries": 0,
    });
    serde_json::from_value(payment).unwrap()
}

#[tokio::test]
#[ignore = "needs localstripe in target/localstripe, as .ci/run installs it"]
async fn every_order_given_twice_moves_money_once() {
    let addr = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/localstripe/bin/python");
    let mut server = tokio::process::Command::new(python);
    server.args(["-c", SERVE, &addr.port().to_string()]).stdout(Stdio::null()).kill_on_drop(true);
    let mut server = server.spawn().unwrap();
    while tokio::net::TcpStream::connect(addr).await.is_err() {
        assert_eq!(server.try_wait().unwrap(), None);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    // It does not know `off_session` on a confirm.
    let (url, secret_key) = (format!("http://{addr}"), "sk_test_1".into());
    let config = Payments { url, secret_key, off_session: false, ..Payments::default() };
    let stripe = Stripe::new(&config).unwrap();
    let twice = async |payment: &Payment, order: Order| {
        let first = stripe.carry_out(payment, order.clone()).await;
        assert_eq!(stripe.carry_out(payment, order).await, first);
        first
    };
    let open = async |payment: &Payment| match stripe
        .carry_out(payment, Order::Open { amount: 1500 })
        .await
    {
        Outcome::Opened(intent) => intent,
        other => panic!("{other:?}"),
    };

    let good = payment("pm_card_visa");
    let intent = open(&good).await;
    assert_eq!(twice(&good, Order::Authorize(intent.clone())).await, Outcome::Authorized);
    let capture = Order::Capture { intent: intent.clone(), amount: 1200 };
    assert_eq!(twice(&good, capture).await, Outcome::Captured(1200));
    for total in [200, 700] {
        let refund = Order::Refund { intent: intent.id.clone(), total };
        assert_eq!(
            twice(&good, refund).await,
            Outcome::Refunded { intent: intent.id.clone(), total }
        );
    }
    let http = super::http_client(&config.url.parse().unwrap(), config.timeout).unwrap();
    let read = http.get(format!("{}/v1/charges", config.url)).bearer_auth("sk_test_1").send().await;
    let charges = read.unwrap().json::<Value>().await.unwrap()["data"].clone();
    assert_eq!(charges.as_array().unwrap().len(), 1);
    assert_eq!(
        charges[0]["amount_refunded"],
        300 + 700,
        "what was never captured, and the refunds"
    );

    let unused = open(&good).await;
    twice(&good, Order::Authorize(unused.clone())).await;
    assert_eq!(twice(&good, Order::Release(unused.clone())).await, Outcome::Released);
    assert_eq!(twice(&good, Order::Capture { intent: unused, amount: 1 }).await, Outcome::Released);

    let bad = payment("pm_card_chargeCustomerFail");
    let refused = twice(&bad, Order::Authorize(open(&bad).await)).await;
    assert_eq!(refused, Outcome::Declined("card_declined".into()));
    let unknown = twice(&payment("pm_nothing"), Order::Open { amount: 1 }).await;
    assert_eq!(unknown, Outcome::Declined("no_such_payment_method".into()));
}

//! Trails, the alert that they raise, and the audit log.

use std::time::Duration;

use hexhail_protocol::{Span, fare::Multiplier, oversight::*, payment::*, trail::*, trip::*};

use crate::rig::*;

/// `count` fixes up to now, 2 s and 40 m apart, northwards from the pickup.
pub async fn drive(rig: &Rig, trip: &Trip, driver: &str, count: u32) {
    let crumb = |n: u32| {
        let at = rig.node.now() - Span::from_secs(2) * (count - 1 - n);
        Crumb::new(at, trip.quote.pickup.travel(0.0, 40.0 * f64::from(n)))
    };
    let crumbs = (0..count).rev().map(crumb).collect();
    let stretches = vec![Stretch { trip: trip.id.clone(), driver: text(driver), crumbs }];
    let call = AppendTrails { market: trip.id.market().clone(), stretches };
    for _ in 0..2 {
        rig.call(call.clone()).await.unwrap();
    }
}

pub fn audit_entry(rig: &Rig, id: &str, status: Option<u16>) -> AuditEntry {
    let (method, path, reason) = ("GET".into(), "/v1/admin/x".into(), Some("dispute".into()));
    let (id, at, operator) = (text(id), rig.node.now(), text("desk"));
    AuditEntry { id, at, operator, method, path, query: None, reason, body: None, status }
}

async fn until(wanted: impl AsyncFn() -> bool) {
    for _ in 0..1200 {
        if wanted().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("it never came about");
}

pub async fn a_metered_fare_follows_the_trail_which_is_kept_until_its_retention_ends(rig: &Rig) {
    let mut quote = rig.price("r");
    (quote.tariff.metered_cap, quote.tariff.per_minute) = (Some(Multiplier::ONE), 0);
    let trip = rig.pair(&rig.call(rig.save(quote).await).await.unwrap(), "d").await;
    for step in [Step::Arriving, Step::Start] {
        rig.step(&trip, driver("d"), step).await.unwrap();
    }
    rig.skip(Span::from_secs(300));
    drive(rig, &trip, "d", 101).await;
    drive(rig, &trip, "stranger", 7).await;
    let ended = rig.step(&trip, driver("d"), Step::Complete).await.unwrap();
    assert_eq!(ended.final_amount, Some(250 + 4 * 120));
    let receipt = rig.call(GetReceipt { trip: trip.id.clone(), actor: rider("r") }).await.unwrap();
    let lines: Vec<_> = receipt.lines.iter().map(|line| (line.kind, line.amount)).collect();
    assert_eq!(lines, [(LineKind::Base, 250), (LineKind::Distance, 480)]);
    assert_eq!(receipt.driver_share, 584);

    rig.skip(Span::from_secs(60));
    drive(rig, &trip, "d", 5).await;
    rig.skip(Span::from_secs(29 * 86_400));
    rig.crash_and_restart().await;
    let recent = rig.ride("r", "d").await;
    let trail = async || rig.call(GetTrail(trip.id.clone())).await.unwrap();
    assert_eq!(trail().await.len(), 101, "nothing twice, of a stranger, or after the end");
    assert!(trail().await.is_sorted());

    rig.skip(Span::from_secs(86_400));
    rig.crash_and_restart().await;
    until(async || trail().await.is_empty()).await;
    let counts = rig.assert_sound().await;
    assert_eq!(
        (counts["trails"], counts.get("trail_chunks").unwrap_or(&0)),
        (1, &0),
        "{}",
        recent.id
    );
}

pub async fn the_audit_log_pages_from_the_newest_and_an_answered_entry_never_changes(rig: &Rig) {
    for (id, status) in [("a", None), ("b", Some(200)), ("c", None), ("a", Some(409)), ("b", None)]
    {
        rig.call(SaveAudit(audit_entry(rig, id, status))).await.unwrap();
    }
    let page = async |before: Option<&str>| {
        let entries = rig.call(ListAudit { before: before.map(text), limit: 2 }).await.unwrap();
        entries.iter().map(|entry| (entry.id.to_string(), entry.status)).collect::<Vec<_>>()
    };
    assert_eq!(page(None).await, [("c".into(), None), ("b".into(), Some(200))]);
    assert_eq!(page(Some("b")).await, [("a".into(), Some(409))]);
}

#[tokio::test(start_paused = true)]
async fn a_car_that_is_silent_for_two_minutes_before_pickup_raises_one_alert_each_time() {
    let rig = Rig::start(Site::memory()).await;
    let awaited = rig.pair(&*rig.request("waits").await, "silent").await;
    let riding = rig.pair(&*rig.request("rides").await, "tunnel").await;
    for step in [Step::Arriving, Step::Start] {
        rig.step(&riding, driver("tunnel"), step).await.unwrap();
    }
    let alerts_after = async |secs| {
        tokio::time::sleep(Duration::from_secs(secs)).await;
        let alerts = rig.events().await.into_iter().filter(|it| it.kind == EventKind::CarSilent);
        let count = alerts.inspect(|it| assert_eq!(it.trip_id, Some(awaited.id.clone()))).count();
        (count, rig.call(ReadBacklog(text("default"))).await.unwrap()[0].1.silent_cars)
    };
    assert_eq!(alerts_after(118).await, (0, 0));
    assert_eq!(alerts_after(4).await, (1, 1));
    assert_eq!(alerts_after(300).await, (1, 1));
    drive(&rig, &awaited, "silent", 1).await;
    assert_eq!(alerts_after(118).await, (1, 0));
    assert_eq!(alerts_after(4).await, (2, 1));
    rig.assert_sound().await;
}

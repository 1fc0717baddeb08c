//! One back end's run: start, break, let settle, read everything back, and judge.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use hexhail_client::TripQuery;
use hexhail_protocol::{booking::BookingStatus, settings::Settings, trip::PAGE_MAX};
use hexhail_trip_store::ScratchPostgres;
use tokio::time::timeout;

use super::{
    BackEnd,
    crowd::Crowd,
    ground::Ground,
    history::{Breach, Ending, Promise},
    judge, plan,
    report::Run,
    storm::{Stage, Storm},
    town::{Town, until_none},
};
use crate::{
    cluster::{Cluster, Shape},
    session::centre,
    stripe::Stripe,
};

pub const OFFER_TTL: Duration = Duration::from_secs(2);
/// Short enough that things run out during a fault.
const SETTINGS: &[&str] = &[
    "dispatch.queue_for=3s",
    "dispatch.max_window=50ms",
    "fares.free_cancellation=0s",
    "holds.ttl=3s",
    "holds.unlock_ttl=2s",
    "payments.allow_cash=true",
    "payments.timeout=1s",
    "payments.retry_after=100ms",
    "payments.tries=1000",
];
const CALL_TIMEOUT: Duration = Duration::from_millis(1500);
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const READ_BACK_MAX: Duration = Duration::from_secs(600);
/// A run in which one of these never happened has shown too little.
const NEEDED: &[&str] = &["bookings confirmed", "charges", "unlocks ridden"];

pub async fn run(
    exe: &Path,
    sets: &[String],
    all: &crate::faults::Args,
    back_end: BackEnd,
) -> Result<Run> {
    let args = &all.promises;
    let stores = if back_end == BackEnd::Postgres { 2 } else { 1 };
    let mut shape = Shape { stores, gateways: all.gateways.into(), ..Shape::default() };
    let names = shape.names().concat();
    let ground = args.isolated.then(|| Ground::lay(&names)).transpose()?;
    let stripe = Stripe::start().await;
    let disk = ground.as_ref().map_or(std::env::temp_dir(), |ground| ground.disk().into());
    let postgres = (stores > 1).then(|| ScratchPostgres::start_in(&disk)).transpose()?;
    shape.settings.extend(stripe.settings(SETTINGS).into_iter().map(String::from));
    shape.settings.push(format!("dispatch.offer_ttl={}ms", OFFER_TTL.as_millis()));
    if let Some(postgres) = &postgres {
        shape.settings.push(format!("store.database={}", postgres.create_database()?));
    }
    shape.settings.extend_from_slice(sets);
    let site = ground.as_ref().map(|ground| ground.site.clone()).unwrap_or_default();
    let cluster = Cluster::start_at(exe, &shape, site).await?;
    let mut stage = Stage { cluster, names, postgres, ground };

    let patient = stage.cluster.client_options().timeout(PAGE_TIMEOUT).build()?;
    let settings = patient.config().await?.settings;
    let ops = stage.cluster.client_options().timeout(CALL_TIMEOUT).connect_timeout(CALL_TIMEOUT);
    let crowd = Arc::new(Crowd::new(ops.build()?, patient, centre(&settings)?));
    let mut town = Town::start(&crowd, &settings, args, all.seed).await?;

    let plan = plan::draw(all.seed, args.faults as usize, &shape, args.isolated);
    let mut storm = Storm::new(&mut stage, &crowd);
    storm.rage(&plan, args.trips.into(), back_end.name()).await?;
    let took = crowd.now();
    storm.tend(town.settle(&crowd)).await?;
    let read = storm.tend(timeout(READ_BACK_MAX, read_back(&crowd, &settings))).await?;
    if read.is_err() {
        crowd.history().breach(Promise::Recovers, "the trips could not be read back".into());
    }
    let mut breaches = storm.tend(settle_payments(&crowd, &stripe)).await?;
    let tally = storm.tally;

    for name in &stage.names {
        let log = stage.cluster.log(name);
        if let Some(at) = log.find("panicked at") {
            let panic: Vec<_> = log[at..].lines().take(2).collect();
            crowd.history().breach(Promise::Recovers, format!("{name} {}", panic.join(" ")));
        }
    }
    if let Some(dir) = args.logs.as_ref().map(|logs| logs.join(back_end.name())) {
        let keep = || -> std::io::Result<()> {
            std::fs::create_dir_all(&dir)?;
            std::fs::write(dir.join("faults.log"), &tally.timeline)?;
            let log =
                |name| std::fs::write(dir.join(format!("{name}.log")), stage.cluster.log(name));
            stage.names.iter().map(String::as_str).try_for_each(log)
        };
        keep().with_context(|| format!("--logs: cannot write to {}", dir.display()))?;
    }
    let charges = stripe.books.lock().intents.iter().filter(|it| it.received > 0).count();
    let mut history = crowd.history();
    history.counts.insert("charges", charges as u64);
    let least = NEEDED.iter().map(|what| (*what, 1));
    for (what, least) in least.chain([("trips completed", args.trips.into())]) {
        let count = history.counts.get(what).copied().unwrap_or(0);
        if count < least {
            history.breach(Promise::EnoughLoad, format!("{what}: {count}, and not {least}"));
        }
    }
    let dispatch = &settings.dispatch;
    let budget = dispatch.queue_for + dispatch.offer_ttl * dispatch.max_offers;
    breaches.extend(judge::judge(&history, budget.duration()));
    Ok(Run::new(back_end, all.seed, took, tally, &history, breaches))
}

async fn settle_payments(crowd: &Crowd, stripe: &Stripe) -> Vec<Breach> {
    until_none(|| async { judge::charges(&crowd.history(), &stripe.books.lock().intents) }).await
}

/// Lists every trip and booking as ops, which also shows any that no client was told of.
async fn read_back(crowd: &Crowd, settings: &Settings) {
    let ops = &crowd.patient;
    let by_time = |name| settings.products.iter().any(|it| it.self_service && it.name == name);
    let mut query = TripQuery { limit: Some(PAGE_MAX), ..TripQuery::default() };
    let asked = crowd.now();
    while let Some(page) = crowd.ask("listing trips", &[], || ops.trips(&query)).await {
        let mut history = crowd.history();
        for trip in page.trips {
            if trip.status.is_active() {
                history.breach(Promise::NobodyStuck, format!("{} is {}", trip.id, trip.status));
            }
            let fee = trip.cancellation.as_ref().map_or(0, |cancellation| cancellation.fee);
            let holder = trip.driver_id.as_ref().map(|id| id.as_str().to_owned());
            let price = trip.final_amount.filter(|_| !by_time(trip.quote.product.clone()));
            let ending = Ending { holder, owed: trip.final_amount.unwrap_or(fee), price };
            history.see(&trip, asked, crowd.now()).ending = Some(ending);
        }
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            break;
        }
    }
    while let Some(page) = crowd.ask("listing bookings", &[], || ops.bookings(&query)).await {
        for booking in page.bookings {
            let holder = booking.provider_id.as_ref().map(|id| id.as_str().to_owned());
            // A hold may have been made by a late call, whose price no client was told.
            let price = (booking.status == BookingStatus::Confirmed).then_some(booking.price);
            let ending = Ending { holder, owed: price.unwrap_or(0), price };
            crowd.history().see(&booking, asked, crowd.now()).ending = Some(ending);
        }
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            break;
        }
    }
}

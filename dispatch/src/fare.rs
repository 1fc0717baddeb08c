//! Prices, as pure functions of a frozen [`Tariff`]. No input overflows them.

use hexhail_protocol::{
    Name, Span,
    fare::{AMOUNT_MAX, Multiplier, Tariff},
    payment::{LineKind, Receipt, ReceiptLine},
    settings::{Edition, marketplace::FareMode},
    trip::Trip,
};

/// The tariff to freeze on a trip that is quoted now, under a surge of `multiplier`.
pub fn tariff(edition: &Edition, market: &Name, product: &Name, multiplier: Multiplier) -> Tariff {
    let settings = &edition.settings;
    let fares = settings.fares_in(market);
    let own = fares.products.get(product).cloned().unwrap_or_default();
    let rate = |given: Option<u64>, inherited| given.unwrap_or(own.factor.times(inherited));
    let metered = own.mode.unwrap_or(fares.mode) == FareMode::Metered;
    Tariff {
        policy_version: edition.version,
        currency: fares.currency.clone(),
        base: rate(own.base, fares.base),
        per_km: rate(own.per_km, fares.per_km),
        per_minute: rate(own.per_minute, fares.per_minute),
        minimum: rate(own.minimum, fares.minimum),
        multiplier,
        metered_cap: metered.then_some(fares.metered_cap),
        cancellation_fee: own.cancellation_fee.unwrap_or(fares.cancellation_fee),
        free_cancellation: fares.free_cancellation,
        driver_cancel_ends_trip: fares.driver_cancel_ends_trip,
        driver_share: fares.driver_share,
    }
}

/// What the distance costs, and what the time does.
fn usage(tariff: &Tariff, distance_m: u32, duration: Span) -> (u64, u64) {
    let part = |rate: u64, used: u64, unit: u128| {
        let amount = (u128::from(rate) * u128::from(used) + unit / 2) / unit;
        amount.min(AMOUNT_MAX.into()) as u64
    };
    (part(tariff.per_km, distance_m.into(), 1000), part(tariff.per_minute, duration.ms(), 60_000))
}

/// The price of a ride of this length.
pub fn quote_amount(tariff: &Tariff, distance_m: u32, duration: Span) -> u64 {
    let (distance, time) = usage(tariff, distance_m, duration);
    tariff.multiplier.times(tariff.base.saturating_add(distance + time).max(tariff.minimum))
}

/// What a completed ride costs. One without a quote, on a self-service vehicle, pays the meter.
pub fn final_amount(tariff: &Tariff, quoted: Option<u64>, distance_m: u32, duration: Span) -> u64 {
    let meter = quote_amount(tariff, distance_m, duration);
    match (quoted, tariff.metered_cap) {
        (None, _) => meter,
        (Some(quoted), None) => quoted,
        (Some(quoted), Some(_)) => meter.min(cap(tariff, quoted)),
    }
}

/// What a rider pays for cancelling, `since_accept` after the trip's present driver accepted.
/// It is free while there is no driver, and never more than the ride was quoted at.
pub fn cancellation_fee(tariff: &Tariff, quoted: u64, since_accept: Option<Span>) -> u64 {
    let late = since_accept.is_some_and(|since| since >= tariff.free_cancellation);
    if late { tariff.cancellation_fee.min(quoted) } else { 0 }
}

/// The most that a quoted ride can come to.
pub fn cap(tariff: &Tariff, quoted: u64) -> u64 {
    tariff.metered_cap.map_or(quoted, |cap| cap.times(quoted))
}

/// How an ended trip's fare or fee was made up.
pub fn receipt(trip: &Trip, paid: u64) -> Receipt {
    let (quote, tariff) = (&trip.quote, &trip.quote.tariff);
    let (distance_m, duration) = match (trip.metered_m, trip.started_at.zip(trip.ended_at)) {
        (Some(metres), Some((start, end))) => (metres, end.since(start)),
        _ if trip.final_amount.is_some() => {
            (quote.estimate_m, Span::from_secs(quote.estimate_s.into()))
        }
        _ => (0, Span::ZERO),
    };
    let fee = trip.cancellation.as_ref().map_or(0, |cancellation| cancellation.fee);
    // Each line is what takes the sum so far to the next of these.
    let sums = match trip.final_amount {
        None => vec![(LineKind::CancellationFee, fee)],
        Some(total) => {
            let (distance, time) = usage(tariff, distance_m, duration);
            let used = tariff.base + distance + time;
            vec![
                (LineKind::Base, tariff.base),
                (LineKind::Distance, tariff.base + distance),
                (LineKind::Time, used),
                (LineKind::Minimum, used.max(tariff.minimum)),
                (LineKind::Surge, quote_amount(tariff, distance_m, duration)),
                (LineKind::Adjustment, total),
            ]
        }
    };
    let lines = sums.into_iter().scan(0, |before, (kind, sum)| {
        Some(ReceiptLine { kind, amount: sum as i64 - std::mem::replace(before, sum as i64) })
    });
    let total = trip.final_amount.unwrap_or(fee);
    Receipt {
        trip_id: trip.id.clone(),
        currency: tariff.currency.clone(),
        lines: lines.filter(|line| line.amount != 0).collect(),
        total,
        driver_share: tariff.driver_share.times(total),
        distance_m,
        duration_s: (duration.ms() / 1000) as u32,
        multiplier: tariff.multiplier,
        policy_version: tariff.policy_version,
        payment_status: trip.payment_status,
        paid,
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Timestamp, settings::Settings};

    use super::*;

    const TEN_MINUTES: Span = Span::from_secs(600);

    fn tariff_of(settings: Settings, product: &'static str, hundredths: u16) -> Tariff {
        let edition = Edition::new(settings, None, Timestamp::default());
        let surge = Multiplier::from_hundredths(hundredths);
        tariff(&edition, &Name::known("default"), &Name::known(product), surge)
    }

    #[test]
    fn a_price_is_base_distance_and_time_or_the_minimum_times_surge() {
        let tariff = tariff_of(Settings::default(), "standard", 150);
        assert_eq!(quote_amount(&tariff, 5000, TEN_MINUTES), (250 + 600 + 300) * 3 / 2);
        assert_eq!(quote_amount(&tariff, 0, Span::ZERO), 750);
    }

    #[test]
    fn a_product_overrides_its_market_which_overrides_the_cluster() {
        let mut settings = Settings::default();
        let mut fares = settings.fares.clone();
        fares.base = 1000;
        fares.products.get_mut("xl").unwrap().per_km = Some(7);
        settings.markets[0].fares = Some(fares);
        let tariff = tariff_of(settings, "xl", 100);
        assert_eq!((tariff.base, tariff.per_km), (1500, 7));
    }

    #[test]
    fn a_fixed_fare_is_its_quote_and_a_metered_one_stops_at_the_cap() {
        let mut settings = Settings::default();
        let fixed = tariff_of(settings.clone(), "standard", 100);
        settings.fares.mode = FareMode::Metered;
        let metered = tariff_of(settings, "standard", 100);
        assert_eq!(final_amount(&fixed, Some(1000), 50_000, TEN_MINUTES), 1000);
        assert_eq!(final_amount(&metered, Some(1000), 50_000, TEN_MINUTES), 1250);
        assert_eq!(final_amount(&metered, Some(1000), 1000, TEN_MINUTES), 670);
        assert_eq!(final_amount(&fixed, None, 50_000, TEN_MINUTES), 6550);
    }

    #[test]
    fn cancelling_is_free_until_a_driver_has_been_coming_for_the_free_period() {
        let tariff = tariff_of(Settings::default(), "standard", 200);
        let fee =
            |quoted, ms: Option<u64>| cancellation_fee(&tariff, quoted, ms.map(Span::from_ms));
        assert_eq!([fee(900, None), fee(900, Some(119_999))], [0, 0]);
        assert_eq!([fee(900, Some(120_000)), fee(300, Some(120_000))], [500, 300]);
    }

    #[test]
    fn no_input_overflows_a_price() {
        let mut tariff = tariff_of(Settings::default(), "standard", u16::MAX);
        (tariff.base, tariff.per_km, tariff.per_minute) = (u64::MAX, u64::MAX, u64::MAX);
        assert_eq!(quote_amount(&tariff, u32::MAX, Span::from_ms(u64::MAX)), AMOUNT_MAX);
    }
}

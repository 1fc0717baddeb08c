//! The index against a scan of every listing.

use std::{collections::BTreeMap, sync::Arc};

use hexhail_geo_index::Shortlist;
use hexhail_protocol::{
    Code, DriverId, Name, Point, Span, Timestamp, booking::*, nearby::millimetres,
};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};
use serde_json::json;

use super::{News, drawers::Drawers, index::Index};

const MINUTE: u64 = 60_000;

fn market() -> Name {
    Name::known("default")
}

fn kinds() -> Vec<Name> {
    vec![Name::known("walk"), Name::known("boarding")]
}

fn centre() -> Point {
    Point::new(52.52, 13.405).unwrap()
}

/// From a minute to weeks long, often on the hour and often a millisecond off it.
fn window(random: &mut ChaCha8Rng, longest: u32) -> Window {
    let mut ms = |most: u64| {
        let step = *[MINUTE, 60 * MINUTE, 480 * MINUTE].choose(random).unwrap();
        (random.random_range(0..most) / step + 1) * step - u64::from(random.random_bool(0.1))
    };
    let starts_at = Timestamp::from_ms(1_800_000_000_000) + Span::from_ms(ms(4000 * MINUTE));
    Window { starts_at, ends_at: starts_at + Span::from_ms(ms(MINUTE << longest)) }
}

fn listing(token: u128, provider: &DriverId, kind: Name, point: Point, at: Window) -> Arc<Listing> {
    Arc::new(Listing {
        id: ListingId::new(market(), Timestamp::default(), token),
        version: 1,
        provider: provider.clone(),
        kind,
        point,
        starts_at: at.starts_at,
        ends_at: at.ends_at,
        hourly_rate: 6000,
        currency: Default::default(),
        description: None,
        created_at: Timestamp::default(),
        deleted_at: None,
    })
}

fn booking(provider: &DriverId, span: Window) -> Arc<Booking> {
    let id = |kind| format!("{kind}_default_{:032}", 0);
    let booking = json!({
        "id": id("booking"), "version": 1, "status": "held", "listing": id("listing"),
        "kind": "walk", "point": centre(), "rider": "r", "provider": provider,
        "starts_at": span.starts_at, "ends_at": span.ends_at, "price": 0, "currency": "USD",
        "payment_status": "none", "buffer": "0s", "created_at": 0,
    });
    serde_json::from_value(booking).unwrap()
}

fn ask(index: &Index, search: &ListingSearch) -> Result<Finds, hexhail_protocol::Problem> {
    let call = SearchListings { market: market(), kinds: kinds(), searches: vec![search.clone()] };
    index.search(&call).remove(0)
}

#[test]
fn a_search_gives_what_a_scan_does_page_by_page_whatever_has_changed() {
    let mut compared = 0;
    for seed in 0..4 {
        let (random, mut index) = (&mut ChaCha8Rng::seed_from_u64(seed), Index::default());
        let (mut listings, mut bookings) = (BTreeMap::new(), Vec::<Arc<Booking>>::new());
        for step in 0..3000 {
            let token = random.random_range(0..1500);
            let provider: DriverId = format!("p{}", token % 300).parse().unwrap();
            let place = |random: &mut ChaCha8Rng| {
                let metres = random.random_range(-500.0..3000.0_f64).max(0.0);
                centre().travel(random.random_range(0.0..360.0), metres)
            };
            let (kind, longest) = (kinds().choose(random).cloned(), random.random_range(6..16));
            let (long, span) = (window(random, longest), window(random, 7));
            let is_free = |bookings: &[Arc<Booking>], provider: &DriverId| {
                !bookings.iter().any(|it| it.window().overlaps(span) && it.provider == *provider)
            };
            match random.random_range(0..10) {
                0 => listings
                    .remove(&token)
                    .into_iter()
                    .for_each(|it| index.hear(News::Unlisted(it))),
                1 if !bookings.is_empty() => {
                    index.hear(News::Freed(bookings.swap_remove(token as usize % bookings.len())));
                }
                2..5 if is_free(&bookings, &provider) => {
                    bookings.push(booking(&provider, span));
                    index.hear(News::Taken(booking(&provider, span)));
                }
                _ => {
                    let new = listing(token, &provider, kind.clone().unwrap(), place(random), long);
                    listings.insert(token, Arc::clone(&new));
                    index.hear(News::Listed(new));
                }
            }
            if step % 40 != 0 {
                continue;
            }
            let mut search = ListingSearch {
                centre: place(random),
                radius_mm: random.random_range(0..5_000_000),
                span,
                kind: kind.filter(|_| random.random_bool(0.5)),
                after: None,
                limit: random.random_range(1..30),
            };
            let wanted = listings.values().filter(|it| {
                it.window().contains(span)
                    && search.kind.as_ref().is_none_or(|kind| *kind == it.kind)
                    && is_free(&bookings, &it.provider)
            });
            let mut scanned: Vec<_> = wanted
                .map(|it| (millimetres(search.centre.distance_m(it.point)), it.id.clone()))
                .filter(|(mm, _)| *mm <= search.radius_mm)
                .collect();
            scanned.sort();
            let mut paged = Vec::new();
            loop {
                let Finds { found, next } = ask(&index, &search).unwrap();
                assert!(next.is_none() || found.len() == usize::from(search.limit));
                paged.extend(found.into_iter().map(|(_, it)| (millimetres(it.distance_m), it.id)));
                search.after = next;
                if next.is_none() {
                    break;
                }
            }
            assert_eq!(paged, scanned, "seed {seed}, step {step}");
            compared += scanned.len();
        }
    }
    assert!(compared > 5000, "only {compared} were found");
}

#[test]
fn a_search_does_not_walk_past_every_shift_that_just_misses_its_span() {
    let at = |minute| Timestamp::from_ms(1_800_000_000_000) + Span::from_ms(minute * MINUTE);
    let shift = |from, to| Window { starts_at: at(from), ends_at: at(to) };
    let (span, provider) = (shift(1, 599), "p".parse().unwrap());
    let (mut drawers, mut list, mut best) = (Drawers::default(), Shortlist::default(), Vec::new());
    for token in 0..5000 {
        let window =
            if token % 2000 == 999 { span } else { shift(token % 2 * 2, 598 + token % 2 * 2) };
        let point = centre().travel(token as f64, token as f64);
        drawers.add(&listing(token.into(), &provider, kinds().remove(0), point, window), 0, window);
    }
    let search = ListingSearch {
        centre: centre(),
        radius_mm: 1 << 26,
        span,
        kind: None,
        after: None,
        limit: 10,
    };
    drawers.for_span(span).for_each(|it| it.improve(&mut best, 11, &search, &mut list).unwrap());
    assert_eq!(best.iter().map(|(rank, _)| rank.token).collect::<Vec<_>>(), [999, 2999, 4999]);
    assert!(list.keys().len() < 100, "the tree gave {}", list.keys().len());
}

#[test]
fn a_cursor_too_deep_to_walk_to_is_refused() {
    let (mut index, provider) = (Index::default(), "p".parse().unwrap());
    let span = window(&mut ChaCha8Rng::seed_from_u64(1), 7);
    for token in 0..10_100 {
        let point = centre().travel(0.0, token as f64);
        index.hear(News::Listed(listing(token, &provider, kinds().remove(0), point, span)));
    }
    let beyond = |distance_mm| {
        let (centre, after) = (centre(), Some(Rank { distance_mm, token: 0 }));
        ask(
            &index,
            &ListingSearch { centre, radius_mm: 1 << 26, span, kind: None, after, limit: 5 },
        )
    };
    assert_eq!(beyond(9_000_000).unwrap().found.len(), 5);
    assert_eq!(beyond(10_050_000).unwrap_err().code, Code::Invalid);
}

//! Riders who compete for a few providers' hours.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::Result;
use futures_util::future::OptionFuture;
use hexhail_client::Client;
use hexhail_protocol::{
    Code, Name, Span, Timestamp,
    auth::{Role, TokenRequest},
    booking::{BookingId, BookingRequest, BookingView, ListingId, ListingRequest, Window},
};
use rand::{RngExt, seq::IndexedRandom};
use tokio::time::sleep;

use super::crowd::{Crowd, a_while, card};
use crate::{fleet::Random, session::caller};

const PROVIDERS: usize = 2;
/// Few enough that many reservations clash.
const HOURS: u32 = 24;
const HOUR: Span = Span::from_secs(3600);
/// A rider cancels their oldest booking past this.
const KEPT_MAX: usize = 2;

pub struct Agency {
    /// Each provider has two, over the same hours.
    listings: Vec<(ListingId, String, Client)>,
    opens: Timestamp,
    reservations: AtomicU64,
}

impl Agency {
    pub async fn open(crowd: &Crowd, kind: &Name) -> Result<Self> {
        let (opens, mut listings) = (Timestamp::now() + HOUR * 24 * 7, Vec::new());
        let listing = ListingRequest {
            kind: kind.clone(),
            lat: crowd.centre.lat(),
            lng: crowd.centre.lng(),
            starts_at: opens,
            ends_at: opens + HOUR * (HOURS + 4),
            hourly_rate: 6000,
            description: None,
        };
        for id in (0..PROVIDERS).map(|n| format!("provider-{n}")) {
            let provider = crowd.caller(&TokenRequest::new(Role::Driver, id.parse()?)).await?;
            let own = caller(&crowd.patient, Role::Driver, &id).await?;
            let own = own.publish_all(vec![listing.clone(); 2]).await?;
            listings.extend(own.into_iter().map(|own| (own.id, id.clone(), provider.clone())));
        }
        Ok(Self { listings, opens, reservations: AtomicU64::new(0) })
    }

    /// No two end at the same millisecond, so the end serves as the key.
    fn window(&self, random: &mut Random) -> Window {
        let starts_at = self.opens + HOUR * random.random_range(0..HOURS);
        let extra = Span::from_ms(self.reservations.fetch_add(1, Relaxed) % HOUR.ms());
        Window { starts_at, ends_at: starts_at + HOUR * random.random_range(1..=2) + extra }
    }
}

/// Books until the crowd closes. `twin` is the same rider at another gateway.
pub async fn book(
    crowd: Arc<Crowd>,
    agency: Arc<Agency>,
    [rider, twin]: [Client; 2],
    mut random: Random,
) {
    let mut kept = VecDeque::new();
    while crowd.is_open() {
        sleep(a_while(&mut random, 600)).await;
        let (listing, holder, provider) =
            agency.listings.choose(&mut random).expect("there is one");
        let window @ Window { starts_at, ends_at } = agency.window(&mut random);
        let key = ends_at.ms().to_string().parse().expect("digits make a key");
        let (listing_id, payment_method) = (listing.clone(), Some(card(true)));
        let request = BookingRequest { listing_id, starts_at, ends_at, payment_method };
        let reserve = async |by: &Client| {
            crowd.see("a reservation", &[Code::SlotTaken], || by.reserve(&key, &request)).await
        };
        let at_once = random.random_ratio(1, 4).then(|| reserve(&twin));
        let (first, second) = tokio::join!(reserve(&rider), OptionFuture::from(at_once));
        let Some(BookingView { id, price, .. }) = first.or(second.flatten()) else {
            crowd.tally("bookings refused as taken");
            continue;
        };
        crowd.history().story(&id).hold(holder, Some(window), crowd.now());
        crowd.history().story(&id).on_a_good_card = true;
        crowd.history().story(&id).quoted = Some(price);
        let what = format!("a step of {id}");
        crowd.see(&what, &[], || rider.confirm_booking(&id, None)).await;
        if random.random_ratio(1, 5) {
            doom(&crowd, &id);
            crowd.see(&what, &[], || provider.reject_booking(&id)).await;
        } else if crowd.see(&what, &[], || provider.accept_booking(&id)).await.is_some() {
            crowd.tally("bookings confirmed");
            kept.push_back(id);
        }
        if random.random_ratio(1, 4) {
            reserve(&twin).await;
        }
        if kept.len() > KEPT_MAX
            && let Some(id) = kept.pop_front()
        {
            doom(&crowd, &id);
            crowd.see(&format!("cancelling {id}"), &[], || rider.cancel_booking(&id, None)).await;
        }
    }
}

fn doom(crowd: &Crowd, id: &BookingId) {
    crowd.history().story(id).doomed = Some(crowd.now());
}

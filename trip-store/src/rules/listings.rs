//! What a provider offers. Whether any of it is still free is the bookings' business.

use std::sync::Arc;

use hexhail_protocol::{
    Code, DriverId, Name,
    booking::*,
    trip::{Actor, Profile},
};
use xxhash_rust::xxh3::xxh3_128;

use super::{Class, Command, check_limit, not_found, refuse};
use crate::{
    books::{Books, Halt},
    record::{DriverProfile, ListingKey, Provider, write_json},
};

/// In one shard, which holds them all in RAM, and must read them all to start.
const LISTINGS_MAX: usize = 2_000_000;
/// A commit that has this many records takes no more listings, since trips wait for it.
const COMMIT_RECORDS_MAX: usize = 8192;

impl Command for Publish {
    type Output = Vec<Arc<Listing>>;
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let Self { provider, key, first, currency, drafts } = self;
        let (market, now) = (first.market(), books.now);
        let whose = (market.clone(), provider.clone());
        let is_new = !books.live().providers.contains_key(&whose);
        let profile = if is_new { books.get::<DriverProfile>(&whose) } else { Ok(None) };
        let receipt = key.clone().map(|key| {
            let (market, provider) = whose.clone();
            ListingKey { market, provider, key, digest: digest(drafts), first: first.clone() }
        });
        if let Some(ListingKey { key, digest, .. }) = &receipt
            && let Some(earlier) =
                books.get::<ListingKey>(&(market.clone(), provider.clone(), key.clone()))?
        {
            if earlier.digest != *digest {
                return refuse(Code::KeyReused, "Idempotency-Key: it was used with another body");
            }
            return as_listed(books, &earlier.first, drafts.len());
        }
        if books.live().listings.contains_key(first) {
            return as_listed(books, first, drafts.len());
        }
        let profile = profile?.map(|kept| Arc::clone(&kept.profile));
        let listing = |(id, draft): (_, &ListingRequest)| {
            Ok(Listing {
                id,
                version: 1,
                provider: provider.clone(),
                kind: draft.kind.clone(),
                point: draft.check(now)?,
                starts_at: draft.starts_at,
                ends_at: draft.ends_at,
                hourly_rate: draft.hourly_rate,
                currency: currency.clone(),
                description: draft.description.clone().filter(|text| !text.is_empty()),
                created_at: now,
                deleted_at: None,
            })
        };
        let listings =
            ids_from(first).zip(drafts).map(listing).collect::<Result<Vec<_>, Halt>>()?;
        let own = books.diary.listings_of(market, provider).map_or(0, |own| own.len());
        if own + drafts.len() > LISTINGS_PER_PROVIDER_MAX {
            let most = LISTINGS_PER_PROVIDER_MAX;
            return refuse(Code::Conflict, format!("a provider may have {most} listings"));
        }
        if books.live().listings.len() >= LISTINGS_MAX || books.unwritten() >= COMMIT_RECORDS_MAX {
            return refuse(Code::Overloaded, "the trip store has too many listings");
        }

        if is_new {
            books.put(Provider { market: whose.0, id: whose.1, profile });
        }
        receipt.map(|receipt| books.put(receipt));
        Ok(listings.into_iter().map(|listing| books.put(listing)).collect())
    }
}

/// What an earlier copy of a call listed, as it is now.
fn as_listed(books: &Books, first: &ListingId, count: usize) -> Result<Vec<Arc<Listing>>, Halt> {
    ids_from(first).take(count).map(|id| find(books, &id)).collect()
}

fn ids_from(first: &ListingId) -> impl Iterator<Item = ListingId> {
    (first.token()..).map(|token| ListingId::new(first.market().clone(), first.at(), token))
}

fn digest(drafts: &[ListingRequest]) -> String {
    let mut json = Vec::new();
    write_json(&drafts, &mut json);
    format!("{:032x}", xxh3_128(&json))
}

pub fn find(books: &Books, id: &ListingId) -> Result<Arc<Listing>, Halt> {
    let listing = books.live().listings.get(id).filter(|listing| listing.deleted_at.is_none());
    Ok(listing.cloned().ok_or_else(|| not_found("listing"))?)
}

fn is_managed_by(listing: &Listing, actor: &Actor) -> bool {
    matches!(actor, Actor::Ops(_)) || matches!(actor, Actor::Driver(id) if *id == listing.provider)
}

fn find_own(books: &Books, id: &ListingId, actor: &Actor) -> Result<Arc<Listing>, Halt> {
    let listing = Some(find(books, id)?).filter(|listing| is_managed_by(listing, actor));
    Ok(listing.ok_or_else(|| not_found("listing"))?)
}

/// Has searches show a driver's new profile, if they have ever listed.
pub fn show_profile(books: &mut Books, market: &Name, id: &DriverId, profile: &Arc<Profile>) {
    if let Some(old) = books.live().providers.get(&(market.clone(), id.clone())) {
        books.put(Provider { profile: Some(Arc::clone(profile)), ..(**old).clone() });
    }
}

impl Command for GetListing {
    type Output = Arc<Listing>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Arc<Listing>, Halt> {
        find_own(books, &self.listing, &self.actor)
    }
}

impl Command for EditListing {
    type Output = Arc<Listing>;
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<Arc<Listing>, Halt> {
        let old = find_own(books, &self.listing, &self.actor)?;
        let draft = self.patch.apply(&old);
        let point = draft.check(books.now)?;
        let ListingRequest { kind, starts_at, ends_at, hourly_rate, description, .. } = draft;
        let description = description.filter(|text| !text.is_empty());
        let new =
            Listing { kind, point, starts_at, ends_at, hourly_rate, description, ..(*old).clone() };
        Ok(if new == *old { old } else { books.put(Listing { version: old.version + 1, ..new }) })
    }
}

impl Command for DeleteListing {
    type Output = ();
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<(), Halt> {
        let old = books.live().listings.get(&self.listing);
        let old = old.filter(|listing| is_managed_by(listing, &self.actor));
        let old = old.ok_or_else(|| not_found("listing"))?;
        if old.deleted_at.is_none() {
            let (version, deleted_at) = (old.version + 1, Some(books.now));
            books.put(Listing { version, deleted_at, ..(**old).clone() });
        }
        Ok(())
    }
}

impl Command for ListListings {
    type Output = Vec<Arc<Listing>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let before = self.before.as_ref().map_or(u128::MAX, ListingId::token);
        let own = books.diary.listings_of(&self.market, &self.provider).into_iter();
        let older = own.flat_map(|own| own.range(..before).rev()).map(|(_, listing)| listing);
        Ok(older.take(check_limit(self.limit)? + 1).cloned().collect())
    }
}

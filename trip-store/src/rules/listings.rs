//! What a provider offers. Whether any of it is still free is the bookings' business.

use std::sync::Arc;

use hexhail_protocol::{
    Code, DriverId, Name,
    booking::*,
    trip::{Actor, Profile},
};
use xxhash_rust::xxh3::xxh3_128;

use super::{Class, Command, check_limit, key_reused, not_found, refuse};
use crate::{
    books::{Books, Halt},
    record::{DriverProfile, ListingKey, Provider, write_json},
};

/// In one shard, which holds them all in RAM, and must read them all to start.
const LISTINGS_MAX: usize = 2_000_000;
/// Of one provider. A deleted listing stays in RAM a while, and so takes some of the shard's room.
const WITH_DELETED_MAX: usize = 2 * LISTINGS_PER_PROVIDER_MAX;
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
        let listing = |id: ListingId, draft: &ListingRequest, now| -> Result<_, Halt> {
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
        // What an earlier copy of the call listed, as it is now or was last, or else as it began.
        let as_listed = |books: &Books, first: &ListingId| -> Result<Self::Output, Halt> {
            let again = |(id, draft)| match books.live().listings.get(&id) {
                Some(kept) => Ok(Arc::clone(kept)),
                None => listing(id, draft, first.at()).map(Arc::new),
            };
            ids_from(first).zip(drafts).map(again).collect()
        };
        if let Some(ListingKey { key, digest, .. }) = &receipt
            && let Some(earlier) =
                books.get::<ListingKey>(&(market.clone(), provider.clone(), key.clone()))?
        {
            if earlier.digest != *digest {
                return key_reused();
            }
            return as_listed(books, &earlier.first);
        }
        if books.live().listings.contains_key(first) {
            return as_listed(books, first);
        }
        let profile = profile?.map(|kept| Arc::clone(&kept.profile));
        let listings = ids_from(first).zip(drafts).map(|(id, draft)| listing(id, draft, now));
        let listings = listings.collect::<Result<Vec<_>, Halt>>()?;
        let own = books.diary.listings_of(market, provider).map_or(0, |own| own.len());
        if own + drafts.len() > LISTINGS_PER_PROVIDER_MAX {
            let most = LISTINGS_PER_PROVIDER_MAX;
            return refuse(Code::Conflict, format!("a provider may have {most} listings"));
        }
        if own + drafts.len() + books.diary.deleted_by(market, provider) > WITH_DELETED_MAX {
            let detail = format!(
                "a provider may have {WITH_DELETED_MAX} listings with those deleted in the last hour"
            );
            return refuse(Code::Conflict, detail);
        }
        check_overlap(books, &listings)?;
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

/// Refuses one provider's new or changed listings if too many of theirs would share an instant.
fn check_overlap(books: &Books, new: &[Listing]) -> Result<(), Halt> {
    let Some(first) = new.first() else { return Ok(()) };
    let own = books.diary.listings_of(first.id.market(), &first.provider).into_iter().flatten();
    let others = own.filter(|(token, _)| **token != first.id.token()).map(|(_, it)| &**it);
    let mut edges: Vec<_> =
        others.chain(new).flat_map(|it| [(it.starts_at, 1), (it.ends_at, -1)]).collect();
    edges.sort_unstable();
    let mut open = 0_isize;
    for (at, change) in edges {
        open += change;
        if open > LISTINGS_AT_ONCE_MAX as isize {
            let detail = format!(
                "starts_at, ends_at: a provider may have {LISTINGS_AT_ONCE_MAX} listings open at once, and would have more at {at}"
            );
            return refuse(Code::Conflict, detail);
        }
    }
    Ok(())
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
        if new.window() != old.window() {
            check_overlap(books, std::slice::from_ref(&new))?;
        }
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

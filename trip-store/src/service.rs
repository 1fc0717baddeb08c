//! The store's calls, each passed to the shard that it is about.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use hexhail_protocol::{
    Code, Name, Problem,
    booking::*,
    hold::{FindRide, StartRide},
    id::RiderId,
    link::{Handlers, Node},
    oversight::*,
    payment::*,
    store::{Scope, StoreRefusal, StoreReply},
    trail::{AppendTrails, GetTrail},
    trip::*,
};
use hexhail_ring::keeper::{Term, Vault};

use crate::{
    config::Placement,
    ledger::Query,
    record::{ClusterEntry, Filed},
    rules::{
        ActiveBookings, ActiveTrips, Command, LoadCluster, Request, Reservation, Ride, SaveCluster,
        check_limit,
    },
    shard::Shard,
};

/// A trip or booking goes ahead without its rider's name, rather than wait longer for another shard.
const PROFILE_PATIENCE: Duration = Duration::from_millis(250);

pub struct Service {
    pub node: Node,
    pub shards: Vec<Shard>,
    pub placement: Placement,
}

pub fn register(service: &Arc<Service>, handlers: &mut Handlers) {
    handlers
        .on(service, decide::<SaveQuote>)
        .on(service, confirm)
        .on(service, decide::<FindRide>)
        .on(service, start_ride)
        .on(service, decide::<TakeStep>)
        .on(service, decide::<Cancel>)
        .on(service, decide::<ChangeDropoff>)
        .on(service, decide::<RaiseEpoch>)
        .on(service, decide::<WriteOffer>)
        .on(service, decide::<Assign>)
        .on(service, decide::<ResolveClaim>)
        .on(service, decide::<Accept>)
        .on(service, decide::<Decline>)
        .on(service, decide::<MarkWaiting>)
        .on(service, decide::<GiveUp>)
        .on(service, decide::<SaveCheckpoint>)
        .on(service, decide::<LoadCheckpoint>)
        .on(service, decide::<SaveProfile>)
        .on(service, decide::<GetProfile>)
        .on(service, decide::<GetTrip>)
        .on(service, decide::<GetDriver>)
        .on(service, decide::<GetReceipt>)
        .on(service, decide::<GetPayment>)
        .on(service, decide::<ListFailed>)
        .on(service, decide::<MendPayment>)
        .on(service, decide::<AppendTrails>)
        .on(service, decide::<GetTrail>)
        .on(service, decide::<ListLetters>)
        .on(service, decide::<SortLetters>)
        .on(service, decide::<SaveAudit>)
        .on(service, decide::<ReadBacklog>)
        .on(service, decide::<Publish>)
        .on(service, decide::<GetListing>)
        .on(service, decide::<EditListing>)
        .on(service, decide::<DeleteListing>)
        .on(service, decide::<ListListings>)
        .on(service, search_listings)
        .on(service, reserve)
        .on(service, decide::<MoveBooking>)
        .on(service, decide::<GetBooking>)
        .on(service, list_bookings)
        .on(service, list_audit)
        .on(service, list_trips)
        .on(service, list_events)
        .on(service, follow)
        .on(service, group_by_shard);
}

impl Service {
    fn place(&self, call: &impl StoreCall) -> usize {
        match call.scope() {
            Scope::Cluster => 0,
            Scope::Market(market) => self.placement.shard_of(Some(&market)),
        }
    }

    fn shard(&self, call: &impl StoreCall) -> &Shard {
        &self.shards[self.place(call)]
    }

    /// Riders' profiles are in the first shard, whichever process writes that.
    async fn rider_profile(&self, rider: &RiderId) -> Option<Arc<Profile>> {
        let call = GetProfile(Person::Rider(rider.clone()));
        let reply = match self.shards[0].ask(call.clone()).await {
            Err(StoreRefusal::NotWriter(Some(writer))) => {
                self.node.call(&writer, &call, PROFILE_PATIENCE).await.ok()?
            }
            reply => reply,
        };
        reply.ok()?
    }

    /// The rider's profile, if the shard that `call` is about cannot read it itself.
    async fn profile_for(
        &self,
        call: &impl StoreCall,
        rider: &RiderId,
    ) -> StoreReply<Option<Arc<Profile>>> {
        if self.place(call) == 0 {
            return Ok(None);
        }
        self.shard(call).term()?;
        Ok(tokio::time::timeout(PROFILE_PATIENCE, self.rider_profile(rider)).await.ok().flatten())
    }
}

async fn decide<C: Command + StoreCall>(service: Arc<Service>, call: C) -> StoreReply<C::Output> {
    service.shard(&call).ask(call).await
}

async fn confirm(service: Arc<Service>, call: Confirm) -> StoreReply<Arc<Trip>> {
    let profile = service.profile_for(&call, &call.rider).await?;
    service.shard(&call).ask(Request(call, profile)).await
}

async fn reserve(service: Arc<Service>, call: Reserve) -> StoreReply<Arc<Booking>> {
    let profile = service.profile_for(&call, &call.rider).await?;
    service.shard(&call).ask(Reservation(call, profile)).await
}

async fn search_listings(
    service: Arc<Service>,
    call: SearchListings,
) -> StoreReply<Vec<Result<Finds, Problem>>> {
    service.shard(&call).search(call).await
}

/// The one market that a list is of, if it is not of the whole shard.
fn listed_market(watch: Watch, actor: &Actor) -> Option<Name> {
    match (watch, actor) {
        (Watch::Market(market), _) | (Watch::ShardOf(market), Actor::Driver(_)) => Some(market),
        _ => None,
    }
}

async fn list_bookings(service: Arc<Service>, call: ListBookings) -> StoreReply<Vec<Arc<Booking>>> {
    let (shard, limit) = (service.shard(&call), check_limit(call.limit)? + 1);
    let mut found = Vec::new();
    // In this order, so that one which ends meanwhile is found twice and not never.
    if call.active != Some(false) {
        found = shard.ask(ActiveBookings(call.clone())).await?;
    }
    if call.active != Some(true) {
        let market = listed_market(call.watch, &call.actor);
        let query = Query::Bookings { actor: call.actor, market, before: call.before, limit };
        found.extend(shard.select(query).await?.iter().filter_map(Booking::of).cloned());
    }
    let latest: BTreeMap<_, _> = found.into_iter().map(|it| (it.id.clone(), it)).collect();
    Ok(latest.into_values().rev().take(limit).collect())
}

async fn start_ride(service: Arc<Service>, call: StartRide) -> StoreReply<Attempt> {
    let profile = service.profile_for(&call, &call.terms.rider).await?;
    service.shard(&call).ask(Ride(call, profile)).await
}

async fn list_trips(service: Arc<Service>, call: ListTrips) -> StoreReply<TripPage> {
    let (shard, limit) = (service.shard(&call), check_limit(call.limit)?);
    let mut found = BTreeMap::new();
    // Active trips first, so that one which ends meanwhile is found twice and not never.
    if call.active != Some(false) {
        let active = shard.ask(ActiveTrips(call.clone())).await?;
        found.extend(active.into_iter().map(|trip| (trip.id.clone(), trip)));
    }
    if call.active != Some(true) {
        let market = listed_market(call.watch, &call.actor);
        let query =
            Query::Trips { actor: call.actor, market, before: call.before, limit: limit + 1 };
        let ended = shard.select(query).await?;
        found.extend(ended.iter().filter_map(Trip::of).map(|trip| (trip.id.clone(), trip.clone())));
    }
    let more = found.len() > limit;
    let trips: Vec<_> = found.into_values().rev().take(limit).collect();
    Ok(TripPage { next: trips.last().filter(|_| more).map(|trip| trip.id.clone()), trips })
}

async fn list_events(service: Arc<Service>, call: ListEvents) -> StoreReply<Vec<Arc<Event>>> {
    let (shard, limit) = (service.shard(&call), check_limit(call.limit)?);
    let events = shard.select(Query::Events { market: call.market, after: call.after, limit });
    Ok(events.await?.iter().filter_map(Event::of).cloned().collect())
}

async fn list_audit(service: Arc<Service>, call: ListAudit) -> StoreReply<Vec<Arc<AuditEntry>>> {
    let query = Query::Audit { limit: check_limit(call.limit)?, before: call.before };
    Ok(service.shards[0].select(query).await?.iter().filter_map(AuditEntry::of).cloned().collect())
}

async fn follow(service: Arc<Service>, call: Follow) -> StoreReply<Feed> {
    service.shard(&call).follow(call).await
}

async fn group_by_shard(service: Arc<Service>, call: GroupByShard) -> StoreReply<Vec<Vec<Name>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for market in call.0 {
        groups.entry(service.placement.shard_of(Some(&market))).or_default().push(market);
    }
    Ok(groups.into_values().collect())
}

impl Vault for Service {
    fn term(&self) -> StoreReply<Term> {
        self.shards[0].term()
    }

    fn load(&self, key: Name) -> BoxFuture<'_, StoreReply<Option<Vec<u8>>>> {
        Box::pin(async move {
            let entry = self.shards[0].ask(LoadCluster(key)).await?;
            Ok(entry.map(|entry| Arc::unwrap_or_clone(entry).value.into_bytes()))
        })
    }

    fn save(&self, term: Term, key: Name, value: Vec<u8>) -> BoxFuture<'_, StoreReply<()>> {
        Box::pin(async move {
            let value = String::from_utf8(value).map_err(|error| Code::Invalid.because(error))?;
            let entry = Arc::new(ClusterEntry { name: key, value });
            self.shards[0].ask_in(term, SaveCluster(entry)).await
        })
    }
}

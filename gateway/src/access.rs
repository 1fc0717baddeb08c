//! Who is let in: tokens of any origin, less what operators have revoked or blocked.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use hashbrown::HashMap;
use hexhail_protocol::{
    Code, DriverId, Name, Problem, Span, Timestamp,
    access::{Changes, Restrict, Restriction, Target},
    auth::Role,
    id::Subject,
    ping::{Duty, Report, Reports, Verdict},
    store::Scope,
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{caller::Caller, identity, shared::Shared};

/// For the keeper to save a restriction and hear back from the gateways.
const RESTRICT_TIMEOUT: Duration = Duration::from_secs(4);

/// This gateway's copy of the revocations and blocks.
#[derive(Default)]
pub struct Restrictions(watch::Sender<Copies>);

#[derive(Default)]
struct Copies {
    in_force: Option<Lists>,
    /// What will replace it, once whole.
    loading: Option<Lists>,
}

#[derive(Default)]
struct Lists {
    version: u64,
    revoked: HashMap<(Role, Subject), Timestamp>,
    /// Only the markets that have any.
    blocked: HashMap<Name, HashMap<DriverId, Timestamp>>,
}

impl Lists {
    fn apply(&mut self, Restriction { version, target, at }: &Restriction) {
        self.version = *version;
        match (target.clone(), *at) {
            (Target::Tokens { role, sub }, at) => {
                self.revoked.extend(at.map(|at| ((role, sub), at)))
            }
            (Target::Driver { market, id }, Some(at)) => {
                self.blocked.entry(market).or_default().insert(id, at);
            }
            (Target::Driver { market, id }, None) => {
                self.blocked.get_mut(&market).and_then(|drivers| drivers.remove(&id));
                self.blocked.retain(|_, drivers| !drivers.is_empty());
            }
        }
    }

    fn revoked_at(&self, role: Role, sub: &Subject) -> Option<Timestamp> {
        self.revoked.get(&(role, sub.clone())).copied()
    }

    fn admit(&self, caller: &Caller) -> Result<(), Problem> {
        match self.revoked_at(caller.role, &caller.sub).filter(|at| caller.issued_at <= *at) {
            Some(at) => Err(Code::Unauthorized.because(format!("token: it was revoked at {at}"))),
            None => Ok(()),
        }
    }
}

/// The places in a batch of the blocked drivers' reports.
pub struct Blocked(Vec<usize>);

impl Blocked {
    #[inline]
    pub fn explain(&self, place: usize, verdict: Verdict) -> Verdict {
        let blocked = verdict == Verdict::Applied && self.0.binary_search(&place).is_ok();
        if blocked { Verdict::Blocked } else { verdict }
    }
}

impl Restrictions {
    fn read<T>(&self, read: impl FnOnce(&Lists) -> T) -> Result<T, Problem> {
        self.0.borrow().in_force.as_ref().map(read).ok_or_else(|| {
            Code::Unavailable
                .because("this gateway has not yet loaded the revocations from the store")
        })
    }

    pub fn require_loaded(&self) -> Result<(), Problem> {
        self.read(|_| ())
    }

    pub fn blocked_at(&self, market: &Name, id: &str) -> Option<Timestamp> {
        self.read(|lists| lists.blocked.get(market)?.get(id).copied()).ok()?
    }

    /// Refuses new work for a blocked driver.
    pub fn require_unblocked(&self, market: &Name, id: &str) -> Result<(), Problem> {
        match self.blocked_at(market, id) {
            Some(at) => Err(Code::DriverBlocked.because(format!("the driver was blocked at {at}"))),
            None => Ok(()),
        }
    }

    /// Makes blocked drivers' reports say `offline`. Their positions still count, since a rider
    /// may be in the car.
    pub fn hold_back(&self, batch: &mut Reports) -> Blocked {
        let mut places = Vec::new();
        let _ = self.read(|lists| {
            let Some(blocked) = lists.blocked.get(&batch.market) else { return };
            for (place, report) in batch.reports.iter_mut().enumerate() {
                if blocked.contains_key(&report.id) {
                    report.duty = Duty::Offline;
                    places.push(place);
                }
            }
        });
        Blocked(places)
    }

    /// Resolves once the caller's token is revoked.
    pub fn revocation_of(&self, caller: Caller) -> impl Future<Output = ()> + use<> {
        let mut copies = self.0.subscribe();
        let ends = move |lists: &Lists| lists.admit(&caller).is_err();
        async move { drop(copies.wait_for(|all| all.in_force.as_ref().is_some_and(&ends)).await) }
    }

    /// Returns the callers whose revocations have just come into force.
    fn take(&self, Changes { anew, restrictions, last, .. }: Changes) -> Vec<(Role, Subject)> {
        let mut revoked = Vec::new();
        self.0.send_modify(|Copies { in_force, loading }| {
            if anew {
                *loading = Some(Lists::default());
            }
            let is_loading = loading.is_some();
            let Some(lists) = loading.as_mut().or(in_force.as_mut()) else { return };
            for restriction in &restrictions {
                lists.apply(restriction);
                if let (Target::Tokens { role, sub }, false) = (&restriction.target, is_loading) {
                    revoked.push((*role, sub.clone()));
                }
            }
            if let Some(whole) = loading.take_if(|_| last) {
                // Before the first load, nobody can have a stream open.
                if in_force.is_some() {
                    revoked.extend(whole.revoked.keys().cloned());
                }
                *in_force = Some(whole);
            }
        });
        revoked
    }
}

/// Keeps `shared`'s restrictions current, and ends the streams of revoked callers.
pub fn follow(shared: &Arc<Shared>) {
    let (id, gateway) = (RandomState::new().hash_one(shared.now()), Arc::downgrade(shared));
    shared.router.cluster().follow_restrictions(id, move |changes| {
        let Some(shared) = gateway.upgrade() else { return };
        for caller in shared.restrictions.take(changes) {
            shared.switchboard.tell_revoked(&caller);
        }
    });
}

impl Shared {
    /// The caller that a bearer token names.
    pub async fn authenticate(&self, token: &str) -> Result<Caller, Problem> {
        let caller = match self.provider.as_ref().filter(|_| identity::is_foreign(token)) {
            Some(provider) => Box::pin(provider.check(token, self.now())).await?,
            None => self.tokens.check_token(token, self.now())?,
        };
        self.require_valid(&caller).map(|()| caller)
    }

    /// Refuses a caller whose token has expired or been revoked.
    pub fn require_valid(&self, caller: &Caller) -> Result<(), Problem> {
        caller.require_unexpired(self.now())?;
        self.restrictions.read(|lists| lists.admit(caller))?
    }

    /// Now, or just after the caller's last revocation if a clock that runs ahead stamped that.
    pub fn after_revocation(&self, role: Role, sub: &Subject) -> Timestamp {
        let revoked = self.restrictions.read(|lists| lists.revoked_at(role, sub)).ok().flatten();
        self.now().max(revoked.unwrap_or_default() + Span::from_ms(1))
    }

    /// Ends all that has been issued to a caller so far, and returns that moment.
    pub async fn revoke(&self, role: Role, sub: &Subject) -> Result<Timestamp, Problem> {
        let (at, edition) = (self.after_revocation(role, sub), self.edition()?);
        self.restrict(Target::Tokens { role, sub: sub.clone() }, Some(at)).await?;
        if role == Role::Driver {
            let (id, markets) = (sub.clone().into(), edition.settings.markets.iter());
            let all = markets.map(|market| self.sign_off(&market.name, &id, Verdict::Revoked));
            join_all(all).await.into_iter().collect::<Result<(), _>>()?;
        }
        // A provider dates its tokens in whole seconds, and one minted after our answer must work.
        if self.provider.is_some() {
            let next_second = Timestamp::from_ms((at.ms() / 1000 + 1) * 1000);
            sleep(next_second.since(self.now()).min(Span::from_secs(1)).duration()).await;
        }
        Ok(at)
    }

    pub async fn set_blocked(
        &self,
        market: &Name,
        id: &DriverId,
        blocked: bool,
    ) -> Result<(), Problem> {
        let target = Target::Driver { market: market.clone(), id: id.clone() };
        self.restrict(target, blocked.then(|| self.now())).await?;
        if blocked { self.sign_off(market, id, Verdict::Blocked).await } else { Ok(()) }
    }

    async fn restrict(&self, target: Target, at: Option<Timestamp>) -> Result<(), Problem> {
        let (store, change) = (self.router.cluster().store(), Restrict { target, at });
        let version = store.call_within(&Scope::Cluster, &change, RESTRICT_TIMEOUT).await?;
        let mut copies = self.restrictions.0.subscribe();
        let has =
            |all: &Copies| all.in_force.as_ref().is_some_and(|lists| lists.version >= version);
        if timeout(RESTRICT_TIMEOUT, copies.wait_for(has)).await.is_err() {
            return Err(Code::Unavailable.because("it is saved, but not yet in force: try again"));
        }
        // What comes next must be dated after every ping and token that came before.
        sleep(Duration::from_millis(2)).await;
        Ok(())
    }

    async fn sign_off(&self, market: &Name, id: &DriverId, why: Verdict) -> Result<(), Problem> {
        let (id, vehicle) = (id.clone(), Default::default());
        let report = Report { id, fix: Err(why), duty: Duty::Offline, vehicle, follows: false };
        let batch = Reports { market: market.clone(), arrived: self.now(), reports: vec![report] };
        if self.router.report(batch).await == [Verdict::Unavailable] {
            let detail = "it is in force, but the driver's worker could not be told: try again";
            return Err(Code::Unavailable.because(detail));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::tests::{caller, now};

    fn changes(anew: bool, last: bool, revoked: &[Role]) -> Changes {
        let revoke = |&role| {
            let target = Target::Tokens { role, sub: caller(role).sub };
            Arc::new(Restriction { version: 1, target, at: Some(now()) })
        };
        Changes { store: 1, anew, last, restrictions: revoked.iter().map(revoke).collect() }
    }

    fn refusal(restrictions: &Restrictions, caller: &Caller) -> Option<Code> {
        restrictions.read(|lists| lists.admit(caller)).flatten().err().map(|problem| problem.code)
    }

    #[test]
    fn nobody_is_let_in_until_every_revocation_is_loaded() {
        let (all, ops) = (Restrictions::default(), caller(Role::Ops));
        all.take(changes(true, false, &[Role::Rider]));
        assert_eq!(refusal(&all, &ops), Some(Code::Unavailable));
        all.take(changes(false, true, &[]));
        assert_eq!(refusal(&all, &ops), None);
    }

    #[test]
    fn a_revocation_divides_one_roles_tokens_to_the_millisecond() {
        let (all, before) = (Restrictions::default(), caller(Role::Rider));
        all.take(changes(true, true, &[]));
        assert_eq!(all.take(changes(false, true, &[Role::Rider])).len(), 1);
        let after = Caller { issued_at: now() + Span::from_ms(1), ..before.clone() };
        let refusals = [before, after, caller(Role::Driver)].map(|who| refusal(&all, &who));
        assert_eq!(refusals, [Some(Code::Unauthorized), None, None]);
    }

    #[test]
    fn the_old_revocations_hold_while_a_restored_stores_are_loading() {
        let (all, rider) = (Restrictions::default(), caller(Role::Rider));
        all.take(changes(true, true, &[Role::Rider]));
        all.take(changes(true, false, &[Role::Ops]));
        assert_eq!(refusal(&all, &rider), Some(Code::Unauthorized));
        assert_eq!(all.take(changes(false, true, &[])), [(Role::Ops, rider.sub.clone())]);
        assert_eq!(refusal(&all, &rider), None);
    }
}

//! The operators' view of the ring, and their changes to it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use hexhail_protocol::{
    Name, Problem,
    admin::{ClusterUsage, Move, RingPlan, RingRequest, RingStatus, WorkerState, WorkerStatus},
    keeper::{ApplySettings, Intent, KeeperUsage},
    link,
    ring::{Handoff, Layout, Member, Ring, Wish},
    settings::{Edition, Settings},
    store::Scope,
    worker::{Survey, Surveyed},
};
use tokio::time::timeout;

use super::{Router, not_ready};

const SURVEY_TIMEOUT: Duration = Duration::from_millis(750);
/// Settings may carry megabytes of areas and roads, which the keeper reads through.
const APPLY_TIMEOUT: Duration = Duration::from_secs(30);

impl Router {
    /// By the last ring that this node saw, so it works while the store is down.
    pub async fn ring_status(&self) -> Result<RingStatus, Problem> {
        let ring = &self.cluster().view().ok_or_else(not_ready)?.ring;
        let surveys = self.survey(ring, None).await;
        let status = |(name, member): (&Name, &Member)| {
            let survey = surveys.get(name);
            WorkerStatus {
                name: name.clone(),
                addr: member.addr.clone(),
                state: state(ring, name, member),
                weight: member.weight.get(),
                drivers: survey.map_or(0, |survey| survey.drivers),
                silent: member.alive && survey.is_none(),
                usage: survey.map(|survey| survey.usage),
            }
        };
        let mut workers: Vec<_> = ring.members.iter().map(status).collect();
        workers.sort_by(|a, b| a.name.natural_order().cmp(&b.name.natural_order()));
        let progress = ring.handoff.as_ref().map(|handoff| match handoff {
            Handoff::Copying { .. } => {
                let copied = surveys.values().map(|survey| survey.copied);
                let (done, all) = copied.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
                (done as f64 / all.max(1) as f64).min(1.0)
            }
            Handoff::Closing { .. } => 1.0,
        });
        let (epoch, revision, settled) = (ring.epoch.number, ring.revision, ring.settled);
        Ok(RingStatus { epoch, revision, settled, progress, workers })
    }

    /// Returns once the keeper has taken the change on, before the handoff is done.
    pub async fn change_ring(&self, request: RingRequest) -> Result<RingPlan, Problem> {
        let store = self.cluster().store();
        // Count first: the drivers start to move as soon as the change is real.
        let preview = RingRequest { dry_run: true, ..request.clone() };
        let Intent { mut revision, layout } = store.call(&Scope::Cluster, &preview).await?;
        let ring = &self.cluster().view().ok_or_else(not_ready)?.ring;
        let surveys = self.survey(ring, Some(layout.clone())).await;
        if !request.dry_run {
            revision = store.call(&Scope::Cluster, &request).await?.revision;
        }
        let moves = surveys.iter().flat_map(|(from, survey)| {
            survey.leaving.iter().cloned().map(|(to, drivers)| Move {
                from: from.clone(),
                to,
                drivers,
            })
        });
        let moves: Vec<_> = moves.collect();
        Ok(RingPlan {
            revision,
            active: layout.workers.into_keys().collect(),
            drivers: surveys.values().map(|survey| survey.drivers).sum(),
            moved: moves.iter().map(|one| one.drivers).sum(),
            moves,
        })
    }

    pub async fn apply_settings(&self, settings: Settings) -> Result<Arc<Edition>, Problem> {
        let (cluster, call) = (self.cluster(), ApplySettings(settings));
        let edition = cluster.store().call_within(&Scope::Cluster, &call, APPLY_TIMEOUT).await?;
        // So that the caller's next request here runs under them.
        let mut editions = cluster.editions();
        let here =
            editions.wait_for(|ours| ours.as_ref().is_some_and(|e| e.version >= edition.version));
        let _ = timeout(SURVEY_TIMEOUT, here).await;
        Ok(edition)
    }

    pub async fn usage(&self) -> ClusterUsage {
        let ring = self.cluster().view().map(|view| view.ring.clone()).unwrap_or_default();
        let store =
            self.cluster().store().call_within(&Scope::Cluster, &KeeperUsage, SURVEY_TIMEOUT);
        let (store, surveys) = join(store, self.survey(&ring, None)).await;
        let workers = surveys.into_values().map(|survey| survey.usage).collect();
        ClusterUsage { gateway: link::usage(), store: store.ok(), workers }
    }

    /// The answers of the living members that answer in time.
    async fn survey(&self, ring: &Ring, under: Option<Layout>) -> BTreeMap<Name, Surveyed> {
        let (node, survey) = (self.cluster().node(), &Survey { under });
        let mut calls = Vec::new();
        for (name, member) in ring.members.iter().filter(|(_, member)| member.alive) {
            calls.push(async move {
                Some((name.clone(), node.call(&member.addr, survey, SURVEY_TIMEOUT).await.ok()?))
            });
        }
        join_all(calls).await.into_iter().flatten().collect()
    }
}

fn state(ring: &Ring, name: &Name, member: &Member) -> WorkerState {
    let serves = ring.layout.workers.contains_key(name);
    let hands_over = matches!(&ring.handoff,
        Some(Handoff::Closing { previous, .. }) if previous.workers.contains_key(name));
    match member.wish {
        _ if !member.alive => WorkerState::Dead,
        Wish::Serve if serves => WorkerState::Active,
        _ if serves || hands_over => WorkerState::Draining,
        _ => WorkerState::Standby,
    }
}

//! Reaches the open sessions from outside.
//!
//! One task watches the cluster for all of them, so that a session waits on nothing but its own
//! connection, inbox and timer.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use hexhail_protocol::{Name, auth::Role, id::Subject, public::Down};
use tokio::sync::mpsc;

use crate::{caller::Caller, shared::Shared};

/// A session this far behind has a client that is not reading, and is about to be cut off.
const INBOX_MAX: usize = 16;
/// `ping_now` goes out in this many waves, so that the pings do not come back as one.
const WAVES: usize = 30;
const WAVE_EVERY: Duration = Duration::from_millis(10);

pub enum Notice {
    /// For the client.
    Send(Down),
    SettingsChanged,
    /// The driver's offer or trip, on the board.
    WorkChanged,
    Stopping,
    /// Some of the caller's tokens have ended.
    Revoked,
}

struct Line {
    /// As the token gives it.
    market: Option<Name>,
    inbox: mpsc::Sender<Notice>,
}

#[derive(Default)]
pub struct Switchboard(DashMap<(Role, Subject), Vec<Line>>);

/// A session's end of its line. Dropping it takes the session off the switchboard.
pub struct Inbox<'a> {
    pub notices: mpsc::Receiver<Notice>,
    pub address: mpsc::Sender<Notice>,
    board: &'a Switchboard,
    key: (Role, Subject),
}

impl Switchboard {
    pub fn connect(&self, caller: &Caller) -> Inbox<'_> {
        let (address, notices) = mpsc::channel(INBOX_MAX);
        let inbox = address.clone();
        let key = (caller.role, caller.sub.clone());
        self.0.entry(key.clone()).or_default().push(Line { market: caller.market.clone(), inbox });
        Inbox { notices, address, board: self, key }
    }

    pub fn dismiss_all(&self) {
        self.tell_all(|| Notice::Stopping);
    }

    pub fn tell_revoked(&self, caller: &(Role, Subject)) {
        if let Some(lines) = self.0.get(caller) {
            lines.iter().for_each(|line| drop(line.inbox.try_send(Notice::Revoked)));
        }
    }

    fn tell_all(&self, notice: impl Fn() -> Notice) {
        for lines in &self.0 {
            lines.iter().for_each(|line| drop(line.inbox.try_send(notice())));
        }
    }

    /// The sessions of the drivers that `wanted` picks by market and id.
    fn drivers(&self, wanted: impl Fn(Option<&Name>, &str) -> bool) -> Vec<mpsc::Sender<Notice>> {
        let mut inboxes = Vec::new();
        for lines in self.0.iter().filter(|lines| lines.key().0 == Role::Driver) {
            let id = lines.key().1.as_str();
            let picked = lines.iter().filter(|line| wanted(line.market.as_ref(), id));
            inboxes.extend(picked.map(|line| line.inbox.clone()));
        }
        inboxes
    }
}

impl Drop for Inbox<'_> {
    fn drop(&mut self) {
        self.notices.close();
        self.board.0.remove_if_mut(&self.key, |_, lines| {
            lines.retain(|line| !line.inbox.is_closed());
            lines.is_empty()
        });
    }
}

/// Passes on what a change of the ring or the settings means for the open sessions.
pub async fn follow_cluster(shared: Arc<Shared>) {
    tokio::join!(follow_ring(&shared), follow_settings(&shared));
}

async fn follow_settings(shared: &Shared) {
    let mut editions = shared.router.cluster().editions();
    while editions.changed().await.is_ok() {
        shared.switchboard.tell_all(|| Notice::SettingsChanged);
        // Built now, so that no query waits for it.
        if let Err(problem) = shared.atlas().await {
            tracing::error!(%problem, "cannot read the markets' areas");
        }
    }
}

async fn follow_ring(shared: &Shared) {
    let mut views = shared.router.cluster().views();
    let mut last = views.borrow_and_update().clone();
    while views.changed().await.is_ok() {
        let view = views.borrow_and_update().clone();
        let older = std::mem::replace(&mut last, view.clone());
        let (Some(view), Some(older), Ok(edition)) = (view, older, shared.edition()) else {
            continue;
        };
        let first = edition.settings.markets.first().map(|market| &market.name);
        let lost = shared.switchboard.drivers(|market, id| {
            market.or(first).is_some_and(|market| view.lost_since(&older, market, id))
        });
        shared.spawn(ask_to_ping(lost));
    }
}

async fn ask_to_ping(inboxes: Vec<mpsc::Sender<Notice>>) {
    for wave in inboxes.chunks(inboxes.len().div_ceil(WAVES).max(1)) {
        wave.iter().for_each(|inbox| drop(inbox.try_send(Notice::Send(Down::PingNow {}))));
        tokio::time::sleep(WAVE_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::tests::caller;

    #[test]
    fn a_driver_stays_reachable_until_their_last_session_ends() {
        let board = Switchboard::default();
        let [old, new, rider] =
            [Role::Driver, Role::Driver, Role::Rider].map(|role| board.connect(&caller(role)));
        assert_eq!(board.drivers(|_, id| id == "a").len(), 2);
        drop(old);
        assert_eq!(board.drivers(|_, id| id == "a").len(), 1);
        drop((new, rider));
        assert!(board.0.is_empty());
    }

    #[test]
    fn a_session_that_never_reads_holds_a_bounded_backlog() {
        let board = Switchboard::default();
        let inbox = board.connect(&caller(Role::Driver));
        (0..100).for_each(|_| board.tell_all(|| Notice::SettingsChanged));
        assert_eq!(inbox.notices.len(), INBOX_MAX);
    }
}

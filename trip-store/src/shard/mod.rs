//! One shard in one process: its writer while the process has the lease, and otherwise a signpost.

mod log;
mod writer;

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{
    Code, Name, Problem,
    booking::{Finds, SearchListings},
    link::Node,
    ring::Addr,
    store::{StoreRefusal, StoreReply},
    trip::{Feed, Follow},
};
use hexhail_ring::keeper::Term;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{log::Log, writer::Job};
use crate::{
    StoreError,
    aside::in_bulk,
    books::Books,
    catalogue::Catalogue,
    ledger::{Lease, Ledger, Query},
    outside::Duties,
    record::Record,
    rules::{Class, Command, Snapshot},
};

/// Commands that may wait for the writer. New business gets only half, so that trips under way
/// can finish however many riders ask.
const QUEUE_MAX: usize = 8192;
/// How often a process that is not the writer asks whether it may be.
const ACQUIRE_EVERY: Duration = Duration::from_millis(250);
const ACQUIRE_PATIENCE: Duration = Duration::from_secs(10);

const NOBODY: StoreRefusal = StoreRefusal::NotWriter(None);

pub struct Shard {
    pub name: Name,
    pub ledger: Arc<dyn Ledger>,
    pub role: watch::Sender<Role>,
    duties: Duties,
}

pub enum Role {
    Starting,
    Writer(Arc<Tenure>),
    /// The writer is there, if anywhere.
    Bystander(Option<Addr>),
    Stopped,
}

/// The time for which this process is the writer under one fence.
pub struct Tenure {
    term: Term,
    queue: mpsc::Sender<Box<dyn Job>>,
    log: Log,
    catalogue: Arc<Catalogue>,
    /// By our own clock, and always before the database would let another process take over.
    lease_ends: Mutex<Option<Instant>>,
}

impl Tenure {
    /// Checked after an answer is worked out, since the process may have been paused meanwhile.
    fn holds(&self) -> StoreReply<()> {
        let lapsed = self.lease_ends.lock().is_some_and(|end| end <= Instant::now());
        if lapsed || self.queue.is_closed() { Err(NOBODY) } else { Ok(()) }
    }

    async fn ask<C: Command>(&self, command: C) -> StoreReply<C::Output> {
        let (job, answer) = writer::job(command);
        let room = self.queue.capacity();
        match C::CLASS {
            Class::Vital => self.queue.send(job).await.or(Err(NOBODY))?,
            Class::Read | Class::New if room <= QUEUE_MAX / 2 => return Err(overloaded()),
            _ => self
                .queue
                .try_send(job)
                .map_err(|_| self.holds().err().unwrap_or_else(overloaded))?,
        }
        let answer = answer.await.or(Err(NOBODY))?;
        self.holds()?;
        answer.map_err(StoreRefusal::Refused)
    }
}

fn overloaded() -> StoreRefusal {
    StoreRefusal::Refused(Code::Overloaded.because("the trip store has too many calls waiting"))
}

impl Shard {
    pub fn new(name: Name, ledger: Arc<dyn Ledger>, duties: Duties) -> Self {
        Self { name, ledger, role: watch::Sender::new(Role::Starting), duties }
    }

    fn tenure(&self) -> StoreReply<Arc<Tenure>> {
        match &*self.role.borrow() {
            Role::Writer(tenure) => tenure.holds().map(|()| Arc::clone(tenure)),
            Role::Bystander(writer) => Err(StoreRefusal::NotWriter(writer.clone())),
            Role::Starting | Role::Stopped => Err(NOBODY),
        }
    }

    pub fn term(&self) -> StoreReply<Term> {
        self.tenure().map(|tenure| tenure.term)
    }

    /// Has the writer decide `command`, and answers once that is durable.
    pub async fn ask<C: Command>(&self, command: C) -> StoreReply<C::Output> {
        self.tenure()?.ask(command).await
    }

    /// As [`Self::ask`], unless `term` has ended.
    pub async fn ask_in<C: Command>(&self, term: Term, command: C) -> StoreReply<C::Output> {
        Some(self.tenure()?).filter(|now| now.term == term).ok_or(NOBODY)?.ask(command).await
    }

    pub async fn select(&self, query: Query) -> StoreReply<Vec<Record>> {
        let tenure = self.tenure()?;
        if let Query::Events { market, after, limit } = &query
            && let Some(events) = tenure.log.events(market, *after, *limit)
        {
            return tenure.holds().map(|()| events.into_iter().map(Record::Event).collect());
        }
        let found = self.ledger.select(query).await.map_err(|error| {
            tracing::warn!(shard = %self.name, %error, "a read failed");
            StoreRefusal::Refused(Code::Unavailable.because("the trip store could not be read"))
        });
        tenure.holds().and(found)
    }

    pub async fn search(&self, call: SearchListings) -> StoreReply<Vec<Result<Finds, Problem>>> {
        let tenure = self.tenure()?;
        let found = tenure.catalogue.search(call).await;
        tenure.holds().map(|()| found)
    }

    pub async fn follow(&self, Follow { watch, after, wait }: Follow) -> StoreReply<Feed> {
        let tenure = self.tenure()?;
        let store = tenure.term.store;
        let mut after = after.filter(|cursor| cursor.store == store);
        if let Some(cursor) = after.take_if(|cursor| cursor.snapshot.is_none())
            && let Some(feed) = tenure.log.after(cursor, &watch, wait).await
        {
            return tenure.holds().map(|()| feed);
        }
        tenure.ask(Snapshot { store, watch, after }).await
    }

    /// Waits for an event after `position`. It never ends while this process is not the writer.
    pub async fn logged_past(&self, position: u64) {
        match self.tenure() {
            Ok(tenure) => tenure.log.past(position).await,
            Err(_) => std::future::pending().await,
        }
    }

    /// Is the writer whenever it may be, until `stop` or an error that will not pass.
    pub async fn run(
        &self,
        node: &Node,
        addr: &Addr,
        stop: &CancellationToken,
    ) -> Result<(), StoreError> {
        let mut reported = None;
        while !stop.is_cancelled() {
            let asked = Instant::now();
            let lease = timeout(ACQUIRE_PATIENCE, self.ledger.acquire(addr, node.now()));
            let Some(lease) = stop.run_until_cancelled(lease).await else { break };
            let writer = match lease.unwrap_or_else(|_| Err(silent())) {
                Ok(Lease::Theirs(writer)) => Ok(writer),
                Ok(Lease::Ours(term)) => {
                    reported = None;
                    self.write(node, term, asked, stop).await.map(|()| None)
                }
                Err(error) => Err(error),
            };
            match &writer {
                Err(error) if !error.is_passing() => return writer.map(drop),
                Err(error) if reported.replace(error.clone()).as_ref() != Some(error) => {
                    tracing::warn!(shard = %self.name, %error, "this process cannot write the shard");
                }
                _ => {}
            }
            self.role.send_replace(Role::Bystander(writer.unwrap_or(None)));
            stop.run_until_cancelled(sleep(ACQUIRE_EVERY)).await;
        }
        Ok(())
    }

    /// One tenure, from loading the books until `stop` or the first error.
    async fn write(
        &self,
        node: &Node,
        term: Term,
        asked: Instant,
        stop: &CancellationToken,
    ) -> Result<(), StoreError> {
        let (queue, jobs) = mpsc::channel(QUEUE_MAX);
        let lease_ends = Mutex::new(self.ledger.lease().map(|lease| trusted(asked, lease)));
        let (log, catalogue) = Default::default();
        let tenure = Arc::new(Tenure { term, queue, log, catalogue, lease_ends });
        let serve = async {
            let (live, duties) = (self.ledger.load().await?, self.duties.clone());
            let mut books = in_bulk(live, |live| Books::new(live, duties)).await;
            tenure.catalogue.post(books.diary.take_news());
            tenure.log.start_at(books.position());
            self.role.send_replace(Role::Writer(Arc::clone(&tenure)));
            tracing::debug!(shard = %self.name, fence = term.fence, "this process writes the shard");
            writer::run(node, &*self.ledger, &tenure, books, jobs, stop).await
        };
        let ended = tokio::select! {
            biased;
            lost = self.keep_lease(&tenure) => Err(lost),
            ended = serve => ended,
        };
        tenure.log.close();
        if ended.is_ok() {
            // Another process may then take over at once.
            let _ = timeout(ACQUIRE_EVERY, self.ledger.renew(term, Duration::ZERO)).await;
        }
        ended
    }

    async fn keep_lease(&self, tenure: &Tenure) -> StoreError {
        let Some(lease) = self.ledger.lease() else { return std::future::pending().await };
        loop {
            sleep(lease / 4).await;
            let asked = Instant::now();
            let renewed = timeout(lease, self.ledger.renew(tenure.term, lease)).await;
            match renewed.unwrap_or_else(|_| Err(silent())) {
                Ok(()) => *tenure.lease_ends.lock() = Some(trusted(asked, lease)),
                Err(StoreError::Unreachable(_)) if tenure.holds().is_ok() => {}
                Err(error) => return error,
            }
        }
    }
}

/// Counted from before the database was asked, with a margin for clocks that run at other rates.
fn trusted(asked: Instant, lease: Duration) -> Instant {
    asked + lease - lease / 20
}

fn silent() -> StoreError {
    StoreError::Unreachable("the database did not answer in time".into())
}

//! Group commit: decide all that has gathered, commit it once, and only then answer.

use std::time::Duration;

use hexhail_protocol::{Problem, link::Node};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Tenure;
use crate::{
    StoreError,
    books::{Books, Halt},
    ledger::Ledger,
    rules::{self, Class, Command},
};

/// The most commands in one commit, and also the most deadlines.
const BATCH_MAX: usize = 1024;
/// Deadlines are by the wall clock, which may be set while we sleep.
const NAP_MAX: Duration = Duration::from_secs(1);

/// A command, and the caller who waits for it.
pub trait Job: Send {
    fn class(&self) -> Class;
    /// False if it needs records fetched first.
    fn decide(&mut self, books: &mut Books) -> bool;
    fn answer(self: Box<Self>);
}

type Outcome<C> = Result<<C as Command>::Output, Problem>;

struct Asked<C: Command> {
    command: C,
    outcome: Option<Outcome<C>>,
    caller: oneshot::Sender<Outcome<C>>,
}

pub fn job<C: Command>(command: C) -> (Box<dyn Job>, oneshot::Receiver<Outcome<C>>) {
    let (caller, answer) = oneshot::channel();
    (Box::new(Asked { command, outcome: None, caller }), answer)
}

impl<C: Command> Job for Asked<C> {
    fn class(&self) -> Class {
        C::CLASS
    }

    fn decide(&mut self, books: &mut Books) -> bool {
        self.outcome = match self.command.decide(books) {
            Ok(output) => Some(Ok(output)),
            Err(Halt::Refused(problem)) => Some(Err(problem)),
            Err(Halt::Fetch) => None,
        };
        self.outcome.is_some()
    }

    fn answer(self: Box<Self>) {
        if let Some(outcome) = self.outcome {
            let _ = self.caller.send(outcome);
        }
    }
}

/// On an error, the callers who wait are told only that there is no writer, and so ask again.
pub async fn run(
    node: &Node,
    ledger: &dyn Ledger,
    tenure: &Tenure,
    mut books: Books,
    mut queue: mpsc::Receiver<Box<dyn Job>>,
    stop: &CancellationToken,
) -> Result<(), StoreError> {
    let (mut waiting, mut decided) = (Vec::new(), Vec::new());
    loop {
        let nap = books.next_deadline().map(|at| at.since(node.now()).duration().min(NAP_MAX));
        tokio::select! {
            biased;
            () = stop.cancelled() => return Ok(()),
            _ = queue.recv_many(&mut waiting, BATCH_MAX) => {}
            () = tokio::time::sleep(nap.unwrap_or(NAP_MAX)), if nap.is_some() => {}
        }
        books.now = node.now();
        rules::expire(&mut books, BATCH_MAX);
        // No caller here has had an answer, so any order is fair. Reads that come before the
        // first write need not wait for the commit.
        waiting.sort_by_key(|job| job.class() != Class::Read);
        while !waiting.is_empty() {
            for mut job in std::mem::take(&mut waiting) {
                match job.decide(&mut books) {
                    true if books.is_clean() => job.answer(),
                    true => decided.push(job),
                    false => waiting.push(job),
                }
            }
            let wanted = books.take_wanted();
            if !wanted.is_empty() {
                let found = ledger.get(wanted.clone()).await?;
                books.supply(wanted, found);
            }
        }
        let (writes, changes) = books.take_batch();
        if !writes.is_empty() {
            ledger.commit(tenure.term, writes).await?;
            tenure.log.extend(changes);
            tenure.catalogue.post(books.diary.take_news());
        }
        decided.drain(..).for_each(Job::answer);
    }
}

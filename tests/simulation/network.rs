//! Fake processes on a fake network and tokio's paused clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::{pending, poll_fn},
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::{Arc, Weak},
    task::{Poll, Waker},
    time::Duration,
};

use futures_util::future::BoxFuture;
use hexhail_protocol::{
    Timestamp, codec,
    link::{Exchange, Handlers, Host, LinkError, Node},
    ring::Addr,
};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use tracing::trace;

const START_MS: i64 = 1_800_000_000_000;

pub struct Network {
    started: Instant,
    state: Mutex<State>,
}

struct State {
    random: Xoshiro256PlusPlus,
    listeners: BTreeMap<Addr, Weak<Process>>,
    /// Messages from the first to the second do not arrive.
    cuts: BTreeSet<(Addr, Addr)>,
    /// The chance that a message is lost, and that it is late, and that it comes twice.
    trouble: f64,
    digest: DefaultHasher,
    messages: u64,
}

impl Network {
    pub fn new(seed: u64) -> Arc<Self> {
        let (listeners, cuts, digest, messages) = Default::default();
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let state = Mutex::new(State { random, listeners, cuts, trouble: 0.0, digest, messages });
        Arc::new(Self { started: Instant::now(), state })
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_ms(START_MS + self.started.elapsed().as_millis() as i64)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.state.lock().random.random_range(0..bound)
    }

    pub fn chance(&self, chance: f64) -> bool {
        chance > 0.0 && self.state.lock().random.random_bool(chance)
    }

    pub fn pick<T: Copy>(&self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.state.lock().random.random_range(range))
    }

    pub fn set_trouble(&self, chance: f64) {
        self.state.lock().trouble = chance;
    }

    pub fn cut(&self, from: &Addr, to: &Addr) {
        self.state.lock().cuts.insert((from.clone(), to.clone()));
    }

    pub fn is_cut(&self, from: &Addr, to: &Addr) -> bool {
        self.state.lock().cuts.iter().any(|cut| cut.0 == *from && cut.1 == *to)
    }

    pub fn mend(&self) {
        self.state.lock().cuts.clear();
    }

    pub fn digest(&self) -> u64 {
        self.state.lock().digest.finish()
    }

    pub fn messages(&self) -> u64 {
        self.state.lock().messages
    }

    /// A new process, which takes over the address.
    pub fn boot(self: &Arc<Self>, addr: Addr) -> Arc<Process> {
        let process = Arc::new_cyclic(|this| Process {
            this: this.clone(),
            network: Arc::clone(self),
            addr: addr.clone(),
            state: Default::default(),
        });
        self.state.lock().listeners.insert(addr, Arc::downgrade(&process));
        process
    }

    pub fn troubled(&self) -> bool {
        let trouble = self.state.lock().trouble;
        self.chance(trouble)
    }

    /// Waits as one message travels, and says whether it arrived.
    async fn carry(&self, from: &Addr, to: &Addr) -> bool {
        sleep(self.millis(if self.troubled() { 20..600 } else { 1..4 })).await;
        !self.troubled() && !self.is_cut(from, to)
    }

    async fn deliver(self: Arc<Self>, from: Addr, to: Addr, request: Vec<u8>) -> Option<Vec<u8>> {
        self.carry(&from, &to).await.then_some(())?;
        let process = self.state.lock().listeners.get(&to)?.upgrade()?;
        let handlers = process.state.lock().handlers.clone()?;
        trace!(%from, %to, call = call_name(&request), "delivered");
        let (send, reply) = oneshot::channel();
        process.spawn(Box::pin(async move { drop(send.send(handlers.answer(&request).await)) }));
        let reply = reply.await.ok()?;
        self.carry(&to, &from).await.then_some(reply)
    }
}

fn call_name(request: &[u8]) -> &str {
    codec::body(request).and_then(codec::decode_prefix).map_or("", |(name, _)| name)
}

pub struct Process {
    this: Weak<Process>,
    network: Arc<Network>,
    pub addr: Addr,
    state: Mutex<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    handlers: Option<Arc<Handlers>>,
    tasks: Vec<tokio::task::AbortHandle>,
    crashed: bool,
    /// While it is paused, the tasks that would have run.
    paused: Option<Vec<Waker>>,
}

impl Process {
    pub fn node(self: &Arc<Self>) -> Node {
        Node::new(self.clone())
    }

    pub fn is_crashed(&self) -> bool {
        self.state.lock().crashed
    }

    pub fn crash(&self) {
        let crashed = ProcessState { crashed: true, ..Default::default() };
        let was = std::mem::replace(&mut *self.state.lock(), crashed);
        was.tasks.iter().for_each(|task| task.abort());
    }

    pub fn pause(&self) {
        self.state.lock().paused.get_or_insert_default();
    }

    pub fn resume(&self) {
        let waiting = self.state.lock().paused.take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }

    /// Runs `work` in this process. `None` means that it crashed first.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let (send, outcome) = oneshot::channel();
        self.spawn(Box::pin(async move { drop(send.send(work.await)) }));
        outcome.await.ok()
    }
}

impl Host for Process {
    fn now(&self) -> Timestamp {
        self.network.now()
    }

    fn spawn(&self, mut task: BoxFuture<'static, ()>) {
        let Some(this) = self.this.upgrade().filter(|this| !this.is_crashed()) else { return };
        let handle = tokio::spawn(poll_fn(move |context| {
            if let Some(waiting) = &mut this.state.lock().paused {
                waiting.push(context.waker().clone());
                return Poll::Pending;
            }
            task.as_mut().poll(context)
        }));
        let tasks = &mut self.state.lock().tasks;
        if tasks.len() == tasks.capacity() {
            tasks.retain(|task| !task.is_finished());
        }
        tasks.push(handle.abort_handle());
    }

    fn exchange<'a>(&'a self, to: &'a Addr, request: Vec<u8>) -> Exchange<'a> {
        let network = &self.network;
        (self.now(), &self.addr, to, request.len()).hash(&mut network.state.lock().digest);
        network.state.lock().messages += 1;
        let deliver = |request| Arc::clone(network).deliver(self.addr.clone(), to.clone(), request);
        if network.troubled() {
            let (wait, again) = (network.millis(0..2000), deliver(request.clone()));
            tokio::spawn(async move {
                sleep(wait).await;
                again.await
            });
        }
        // The request travels on when its sender gives up or dies.
        let delivery = tokio::spawn(deliver(request));
        Box::pin(async move {
            if let Ok(Some(reply)) = delivery.await {
                return Ok(reply);
            }
            // A link may break at once, or at its idle timeout, or not before the caller's own.
            match network.below(3) {
                0 => sleep(network.millis(1..20)).await,
                1 => sleep(network.millis(1000..3000)).await,
                _ => pending().await,
            }
            Err(LinkError::broken("the connection was lost"))
        })
    }

    fn serve(&self, handlers: Handlers) {
        self.state.lock().handlers = Some(Arc::new(handlers));
    }
}

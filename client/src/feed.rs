//! A back end's connection: batches of pings and queries, many in flight, over QUIC.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use hexhail_protocol::{
    Code, Problem, codec,
    nearby::{Nearby, NearbyAnswer},
    ping::{FleetPing, FleetReceipt, Rejection},
    public::{Down, HITS_PER_CALL_MAX, QUERIES_PER_CALL_MAX, Request, Up},
};
use serde::de::DeserializeOwned;
use tokio::{sync::Mutex, task::AbortHandle};

use crate::{
    Client, Error,
    backoff::Backoff,
    quic::{Calls, Device, Quic},
};

/// This many fit in a frame even with the longest ids and every tag.
const PINGS_PER_FRAME_MAX: usize = 2000;

/// Clones share one connection, and calls made at the same time travel side by side. A call that
/// loses its gateway is repeated, at another if there is one, until the client's timeout.
#[derive(Clone)]
pub struct Feed {
    client: Client,
    /// The async lock makes callers share one handshake.
    session: Arc<Mutex<Option<Arc<Session>>>>,
}

/// One connection. Calls under way keep it open after the feed has moved on.
struct Session {
    calls: Calls,
    retired: Arc<AtomicBool>,
    attendant: AbortHandle,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.attendant.abort();
    }
}

impl Client {
    /// A feed for this fleet or operator. It connects at its first call.
    pub fn feed(&self) -> Feed {
        Feed { client: self.clone(), session: Arc::default() }
    }
}

impl Feed {
    /// Reports any number of vehicles, in order, and returns once their owners have judged them.
    pub async fn pings(&self, pings: Vec<FleetPing>) -> Result<FleetReceipt, Error> {
        if pings.len() <= PINGS_PER_FRAME_MAX {
            return self.call(Request::Pings(pings)).await;
        }
        let mut whole = FleetReceipt::default();
        for (first, part) in
            (0..).step_by(PINGS_PER_FRAME_MAX).zip(pings.chunks(PINGS_PER_FRAME_MAX))
        {
            let receipt: FleetReceipt = self.call(Request::Pings(part.to_vec())).await?;
            let renumber = |one: Rejection| Rejection { index: first + one.index, ..one };
            whole.applied += receipt.applied;
            whole.rejected.extend(receipt.rejected.into_iter().map(renumber));
        }
        Ok(whole)
    }

    /// Asks any number of queries. There is one outcome for each, in order.
    pub async fn nearby(
        &self,
        mut queries: Vec<Nearby>,
    ) -> Result<Vec<Result<NearbyAnswer, Problem>>, Error> {
        let mut outcomes = Vec::with_capacity(queries.len());
        while !queries.is_empty() {
            let part = queries.drain(..queries_that_fit(&queries)).collect();
            outcomes.append(&mut self.call(Request::Nearby(part)).await?);
        }
        Ok(outcomes)
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        let request = codec::seal(&request);
        let mut failure = None;
        let attempts = async {
            let mut backoff = Backoff::for_calls();
            loop {
                match self.attempt(&request).await {
                    Err(error @ Error::Unreachable { .. }) => failure = Some(error),
                    outcome => return outcome,
                }
                tokio::time::sleep(backoff.next()).await;
            }
        };
        let outcome = tokio::time::timeout(self.client.cluster.timeout, attempts).await;
        outcome.unwrap_or_else(|_| {
            Err(failure.unwrap_or_else(|| self.client.gateway().unreachable("timed out")))
        })
    }

    async fn attempt<T: DeserializeOwned>(&self, request: &[u8]) -> Result<T, Error> {
        let session = self.session().await?;
        match session.calls.call::<Result<T, Problem>>(request.to_vec()).await {
            Ok(Err(problem))
                if problem.code == Code::Unavailable && session.retired.load(Relaxed) =>
            {
                Err(session.calls.gateway.unreachable(problem))
            }
            Ok(reply) => Ok(reply?),
            Err(error) => {
                self.client.turn_from(&session.calls.gateway);
                session.retired.store(true, Relaxed);
                Err(error)
            }
        }
    }

    async fn session(&self) -> Result<Arc<Session>, Error> {
        let mut current = self.session.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !session.retired.load(Relaxed)) {
            return Ok(Arc::clone(session));
        }
        let client = self.client.clone();
        let mut tokens = client.token.subscribe();
        let opening =
            client.at_any_gateway(|gateway| Quic::connect(&client, gateway, Device::BackEnd));
        let mut quic = Box::pin(opening).await?;
        let (calls, retired) = (quic.calls.clone(), Arc::new(AtomicBool::new(false)));
        let retire = Arc::clone(&retired);
        let attendant = tokio::spawn(async move {
            loop {
                tokio::select! {
                    Ok(()) = tokens.changed() => {
                        let renewal = Up::Token { token: client.token().to_string() };
                        if quic.send(&renewal).await.is_err() {
                            break;
                        }
                    }
                    down = quic.receive() => {
                        if let Ok(Down::Reconnect {} | Down::Error(_)) | Err(_) = down {
                            break;
                        }
                    }
                }
            }
            client.turn_from(&quic.calls.gateway);
            retire.store(true, Relaxed);
            // Ending the control stream would end the calls that are still under way.
            std::future::pending::<()>().await;
        });
        let session = Session { calls, retired, attendant: attendant.abort_handle() };
        Ok(Arc::clone(current.insert(Arc::new(session))))
    }
}

/// How many from the front make one call. Always one at least, for the gateway to judge.
fn queries_that_fit(queries: &[Nearby]) -> usize {
    let mut hits = 0;
    let fitting = queries.iter().take(QUERIES_PER_CALL_MAX).take_while(|query| {
        hits += u64::from(query.limit);
        hits <= HITS_PER_CALL_MAX as u64
    });
    fitting.count().max(1)
}

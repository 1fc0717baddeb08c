//! Calls between nodes.
//!
//! A role sees its surroundings only through a [`Node`]: the time, its tasks and its calls. So the
//! simulation can run the real roles on a fake clock and network.

mod exchange;
pub mod frame;
pub mod quic;
mod request;
mod tally;
pub mod tls;
mod usage;
mod wire;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};

use self::tally::OpenCall;
pub use self::{
    request::{BadRequestId, REQUEST_LOG, RequestId},
    tally::Tallies,
    usage::usage,
};
use crate::{
    Code, Problem, Timestamp,
    codec::{self, CodecError},
    ring::Addr,
};

/// A request between nodes.
pub trait Call: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Unique among the calls that one role serves.
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// The call may or may not have taken effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("no answer in time")]
    Timeout,
    #[error("{0}")]
    Broken(String),
    #[error(transparent)]
    Codec(#[from] CodecError),
}

impl LinkError {
    pub fn broken(cause: impl ToString) -> Self {
        Self::Broken(cause.to_string())
    }
}

/// What a role runs on: QUIC and the machine's clock, or a simulation.
pub trait Host: Send + Sync {
    fn now(&self) -> Timestamp;
    /// Runs `task` until it ends or the host stops.
    fn spawn(&self, task: BoxFuture<'static, ()>);
    fn exchange<'a>(&'a self, to: &'a Addr, request: Vec<u8>) -> Exchange<'a>;
    /// Answers other nodes' calls from now on.
    fn serve(&self, handlers: Handlers);
}

pub type Exchange<'a> = BoxFuture<'a, Result<Vec<u8>, LinkError>>;

/// A role's handle on its [`Host`].
#[derive(Clone)]
pub struct Node(Arc<dyn Host>);

impl Node {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self(host)
    }

    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(task.boxed());
    }

    pub fn serve(&self, handlers: Handlers) {
        self.0.serve(handlers);
    }

    pub async fn call<C: Call>(
        &self,
        to: &Addr,
        call: &C,
        patience: Duration,
    ) -> Result<C::Reply, LinkError> {
        self.call_as::<C>(to, call, patience).await
    }

    /// As [`Self::call`], from a borrowed form of `C` that encodes to the same bytes.
    pub async fn call_as<C: Call>(
        &self,
        to: &Addr,
        call: &(impl Serialize + Sync),
        patience: Duration,
    ) -> Result<C::Reply, LinkError> {
        let exchange = self.0.exchange(to, codec::seal(&(C::NAME, RequestId::current(), call)));
        let reply = tokio::time::timeout(patience, exchange).await;
        let reply: Result<C::Reply, Problem> = codec::open(&reply.or(Err(LinkError::Timeout))??)?;
        reply.map_err(LinkError::broken)
    }
}

type Answering = BoxFuture<'static, Vec<u8>>;
type Handler = Box<dyn Fn(Option<RequestId>, &[u8]) -> Result<Answering, CodecError> + Send + Sync>;

/// The calls that a role answers.
#[derive(Default)]
pub struct Handlers {
    by_name: BTreeMap<&'static str, Handler>,
    tallies: Tallies,
}

impl Handlers {
    /// Answers `C` with `handler`. It runs to its end even if the caller has gone.
    pub fn on<S, C, F>(&mut self, state: &Arc<S>, handler: fn(Arc<S>, C) -> F) -> &mut Self
    where
        S: Send + Sync + 'static,
        C: Call,
        F: Future<Output = C::Reply> + Send + 'static,
    {
        let (state, tally) = (Arc::clone(state), self.tallies.add(C::NAME));
        let handler: Handler = Box::new(move |request, body| {
            let (open, is_for_request) = (OpenCall::begin(&tally), request.is_some());
            let reply = handler(Arc::clone(&state), codec::decode(body)?).map(move |reply| {
                if is_for_request {
                    let took_us = || open.since.elapsed().as_micros() as u64;
                    tracing::debug!(target: REQUEST_LOG, call = C::NAME, took_us = took_us(), "answered");
                }
                drop(open);
                codec::seal(&Ok::<_, Problem>(reply))
            });
            Ok(RequestId::scope(request, reply).boxed())
        });
        assert!(self.by_name.insert(C::NAME, handler).is_none(), "two calls are named {}", C::NAME);
        self
    }

    pub fn tallies(&self) -> Tallies {
        self.tallies.clone()
    }

    pub fn answer(&self, request: &[u8]) -> Answering {
        let start = || {
            let ((name, id), body) = codec::decode_prefix::<(&str, _)>(codec::body(request)?)?;
            let unknown = || CodecError::Malformed(format!("this role does not answer {name:?}"));
            self.by_name.get(name).ok_or_else(unknown)?(id, body)
        };
        start().unwrap_or_else(|error| {
            std::future::ready(codec::seal(&Err::<(), _>(Code::BadRequest.because(error)))).boxed()
        })
    }
}

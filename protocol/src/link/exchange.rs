//! Calls over a [`Wire`]: a reply carries the number of its request.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use quinn::Connection;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Handlers, LinkError, wire::Wire};

/// Calls of one peer that may be under way at once. Past this, its requests are not read.
const CALLS_MAX: usize = 4096;

/// The calling side of a connection.
pub struct Line {
    pub wire: Wire,
    /// `None` once the connection has ended.
    open: Mutex<Option<OpenCalls>>,
}

#[derive(Default)]
struct OpenCalls {
    next: u64,
    callers: hashbrown::HashMap<u64, oneshot::Sender<Vec<u8>>>,
}

/// Forgets a call when its caller gives up.
struct Awaited<'a>(&'a Line, u64);

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.take_caller(self.1);
    }
}

impl Line {
    pub fn open(connection: Connection) -> Arc<Self> {
        let (wire, writing) = Wire::new(connection);
        let line = Arc::new(Self { wire, open: Mutex::new(Some(OpenCalls::default())) });
        tokio::spawn(writing);
        tokio::spawn(Arc::clone(&line).hear_replies());
        line
    }

    pub fn is_open(&self) -> bool {
        self.wire.connection.close_reason().is_none()
    }

    pub async fn call(&self, request: Bytes) -> Result<Vec<u8>, LinkError> {
        let (caller, reply) = oneshot::channel();
        let number = self.open.lock().as_mut().map(|open| {
            open.next += 1;
            open.callers.insert(open.next, caller);
            open.next
        });
        let awaited = Awaited(self, number.ok_or_else(|| self.wire.broken())?);
        self.wire.send(awaited.1, request).await?;
        reply.await.map_err(|_| self.wire.broken())
    }

    fn take_caller(&self, number: u64) -> Option<oneshot::Sender<Vec<u8>>> {
        self.open.lock().as_mut()?.callers.remove(&number)
    }

    async fn hear_replies(self: Arc<Self>) {
        let mut replies = pin!(self.wire.messages());
        while let Some((number, reply)) = replies.next().await {
            if let Some(caller) = self.take_caller(number) {
                let _ = caller.send(reply.into());
            }
        }
        self.open.lock().take();
    }
}

/// The answering side of a connection, until that ends.
pub async fn answer(connection: Connection, handlers: Arc<Handlers>, stopped: CancellationToken) {
    let (wire, writing) = Wire::new(connection);
    tokio::spawn(writing);
    let (mut requests, room) = (pin!(wire.messages()), Arc::new(Semaphore::new(CALLS_MAX)));
    let shared = Arc::new((wire, handlers));
    while let Ok(place) = Arc::clone(&room).acquire_owned().await
        && let Some((number, request)) = requests.next().await
    {
        let shared = Arc::clone(&shared);
        tokio::spawn(stopped.clone().run_until_cancelled_owned(async move {
            let ((wire, handlers), _place) = (&*shared, place);
            let answering = handlers.answer(&request);
            // It is part of a buffer that can be used again only when all parts are gone.
            drop(request);
            if let Err(error) = wire.send(number, answering.await.into()).await {
                tracing::debug!(%error, "a reply was not sent");
            }
        }));
    }
}

//! Writes the audit log: every call by ops that may change something, or that gives a reason.
//!
//! It wraps the router, so a new route needs nothing of its own. The entry is stored before
//! the call runs. While the store is down, ops must still be able to act, so a change goes ahead
//! and its entry follows; a read that gives a reason is refused.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{FromRequestParts, Request},
    middleware::Next,
    response::Response,
};
use futures_util::TryStreamExt;
use hexhail_protocol::{
    Code,
    oversight::{AuditEntry, SaveAudit},
};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::{sleep, timeout},
};

use super::{
    Answer, State,
    extract::{Auth, Ops, Params},
    params::Reason,
};
use crate::shared::Shared;

/// Of each text in an entry.
const TEXT_BYTES_MAX: usize = 400;
const CHANGE_PATIENCE: Duration = Duration::from_millis(500);
const READ_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

fn excerpt(text: &[u8]) -> String {
    // PostgreSQL cannot store a NUL, and a terminal must not be steered by an entry.
    String::from_utf8_lossy(&text[..text.len().min(TEXT_BYTES_MAX)]).replace(char::is_control, " ")
}

pub async fn record(shared: State, request: Request, next: Next) -> Answer<Response> {
    let (reads, path) = (request.method().is_safe(), request.uri().path());
    if reads && !path.starts_with("/v1/admin/") {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let reason = Params::<Reason>::from_request_parts(&mut parts, &shared).await;
    let reason = reason.ok().and_then(|params| params.0.reason);
    let ops = Auth::<Ops>::from_request_parts(&mut parts, &shared).await;
    let Some(Auth(ops, _)) = ops.ok().filter(|_| !reads || reason.is_some()) else {
        return Ok(next.run(Request::from_parts(parts, body)).await);
    };

    let at = shared.now();
    let mut entry = AuditEntry {
        id: format!("{:012x}{:016x}", at.ms(), rand::random::<u64>()).parse().expect("it is hex"),
        at,
        operator: ops.sub,
        method: excerpt(parts.method.as_str().as_bytes()),
        path: excerpt(parts.uri.path().as_bytes()),
        query: parts.uri.query().map(|query| excerpt(query.as_bytes())),
        reason: reason.map(|reason| excerpt(reason.trim().as_bytes())),
        body: None,
        status: None,
    };
    let unsaved =
        |why| Code::Unavailable.because(format!("the audit log cannot be written: {why}"));
    let room = Arc::clone(&shared.audit_room).try_acquire_owned();
    let room = Arc::new(room.map_err(|_| unsaved("too many entries wait for the store"))?);
    let patience = if reads { READ_PATIENCE } else { CHANGE_PATIENCE };
    if timeout(patience, save(&shared, entry.clone(), &room)).await.is_err() {
        if reads {
            return Err(unsaved("the store is down").into());
        }
        let AuditEntry { operator, method, path, .. } = &entry;
        tracing::warn!(?operator, method, path, "an ops call goes ahead of its audit entry");
    }

    let seen = Arc::new(Mutex::new(Vec::new()));
    let tee = Arc::clone(&seen);
    let body = body.into_data_stream().inspect_ok(move |chunk| {
        let mut seen = tee.lock();
        let room = TEXT_BYTES_MAX - seen.len();
        seen.extend(chunk.iter().take(room));
    });
    let response = next.run(Request::from_parts(parts, Body::from_stream(body))).await;
    let status = response.status();
    // A body that was refused may hold what must not be kept, such as a card's number.
    entry.body = Some(excerpt(&seen.lock())).filter(|body| status.is_success() && !body.is_empty());
    entry.status = Some(status.as_u16());
    drop(save(&shared, entry, &room));
    Ok(response)
}

/// Keeps trying, whether or not anyone waits to hear that the entry is stored.
fn save(
    shared: &Arc<Shared>,
    entry: AuditEntry,
    room: &Arc<OwnedSemaphorePermit>,
) -> oneshot::Receiver<()> {
    let ((saved, hearing), room) = (oneshot::channel(), Arc::clone(room));
    let (gateway, call) = (Arc::clone(shared), SaveAudit(entry));
    shared.spawn(shared.streams.track_future(async move {
        while gateway.store(&call).await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        drop((saved.send(()), room));
    }));
    hearing
}

//! Gives each request its id, and logs and counts what came of it.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderName, HeaderValue, StatusCode},
    response::Response,
};
use futures_util::future::BoxFuture;
use hexhail_protocol::{
    Problem,
    link::{REQUEST_LOG, RequestId},
};
use parking_lot::Mutex;
use tower_layer::{Layer, layer_fn};
use tower_service::Service;

use crate::shared::Shared;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// An outage must not flood the log as well.
const WARNINGS_PER_S_MAX: u32 = 10;

pub fn layer<S>(shared: &Arc<Shared>) -> impl Layer<S, Service = Traced<S>> + Clone + use<S> {
    let tracer = Arc::new(Tracer { shared: Arc::clone(shared), warnings: Mutex::default() });
    layer_fn(move |inner| Traced { inner, tracer: Arc::clone(&tracer) })
}

#[derive(Clone)]
pub struct Traced<S> {
    inner: S,
    tracer: Arc<Tracer>,
}

struct Tracer {
    shared: Arc<Shared>,
    /// A second, and the warnings that were due in it.
    warnings: Mutex<(i64, u32)>,
}

impl<S> Service<Request> for Traced<S>
where
    S: Service<Request, Response = Response, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let given = request.headers().get(REQUEST_ID).and_then(|value| value.to_str().ok());
        let id = given.and_then(|text| RequestId::try_from(text).ok());
        let id = id.unwrap_or_else(|| rand::random::<u64>().into());
        let header = HeaderValue::from_str(id.as_str()).expect("an id is plain text");
        let (method, tracer) = (request.method().clone(), Arc::clone(&self.tracer));
        // The route's pattern, since a path or a query may hold a secret or a position.
        let route = request.extensions().get::<MatchedPath>().cloned();
        let began =
            tracing::enabled!(target: REQUEST_LOG, tracing::Level::DEBUG).then(Instant::now);
        let answering = self.inner.call(request);
        Box::pin(RequestId::scope(Some(id), async move {
            let mut response = answering.await?;
            response.headers_mut().insert(REQUEST_ID, header);
            let (method, route) = (method.as_str(), route.as_ref().map(MatchedPath::as_str));
            let status = response.status();
            // A probe that finds the gateway unready is not a caller who was turned away.
            let problem = response.extensions().get().filter(|_| route != Some("/readyz"));
            if let Some(Problem { code, detail }) = problem {
                tracer.shared.metrics.refused(status);
                if tracer.warns_of(status) {
                    tracing::warn!(method, route, ?code, ?detail, "could not serve a request");
                }
            }
            if let Some(began) = began {
                let (status, took_us) = (status.as_u16(), began.elapsed().as_micros() as u64);
                tracing::debug!(target: REQUEST_LOG, method, route, status, took_us, "answered");
            }
            Ok(response)
        }))
    }
}

impl Tracer {
    fn warns_of(&self, status: StatusCode) -> bool {
        if !status.is_server_error() {
            return false;
        }
        let (now_s, (second, due)) = (self.shared.now().ms() / 1000, &mut *self.warnings.lock());
        (*second, *due) = (now_s, if *second == now_s { *due + 1 } else { 1 });
        *due <= WARNINGS_PER_S_MAX
    }
}

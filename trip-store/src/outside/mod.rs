//! What a shard's writer does beside writing: it collects payments, delivers events and tends
//! trails. Each works from what has been committed, so none can delay or undo a trip's change.

mod collector;
mod config;
mod courier;
mod postbag;
mod stripe;
#[cfg(test)]
mod stripe_tests;
mod vendor;
mod warden;

use std::{error::Error, sync::Arc, time::Duration};

use hexhail_protocol::{Name, Span, link::tls, ring::Addr};
use hexhail_ring::Cluster;
use tokio_util::sync::CancellationToken;

pub use self::{
    config::{Outside, Payments, Retries, Secret, VendorKind, Webhook},
    vendor::{Order, Outcome, Vendor},
};
use self::{courier::Endpoint, stripe::Stripe};
use crate::{StoreError, service::Service};

/// How often a task looks for work that no event announces.
const IDLE: Duration = Duration::from_millis(250);

/// What the rules need to know of this process's config.
#[derive(Clone, Default)]
pub struct Duties {
    pub charges: bool,
    pub needs_method: bool,
    pub webhooks: Vec<Name>,
}

/// The outside world, checked and ready to be called.
pub struct Contacts {
    vendor: Option<(Arc<dyn Vendor>, Retries)>,
    endpoints: Vec<Arc<Endpoint>>,
    pub duties: Duties,
}

impl Contacts {
    pub fn new(outside: &Outside, own: Option<Arc<dyn Vendor>>) -> Result<Self, StoreError> {
        let Outside { payments, webhooks } = outside;
        let open = || {
            outside.validate()?;
            let vendor = match payments.vendor {
                VendorKind::None => own,
                VendorKind::Stripe => Some(Arc::new(Stripe::new(payments)?) as Arc<dyn Vendor>),
            };
            let duties = Duties {
                charges: vendor.is_some(),
                needs_method: vendor.is_some() && !payments.allow_cash,
                webhooks: webhooks.iter().map(|webhook| webhook.name.clone()).collect(),
            };
            let endpoints = webhooks.iter().map(|webhook| Endpoint::new(webhook).map(Arc::new));
            let vendor = vendor.map(|vendor| (vendor, payments.retries()));
            Ok(Self { vendor, endpoints: endpoints.collect::<Result<_, _>>()?, duties })
        };
        open().map_err(|bad: hexhail_protocol::settings::BadSetting| {
            StoreError::Refused(bad.to_string())
        })
    }

    /// Each task waits while this process is not its shard's writer.
    pub fn start(self, service: &Arc<Service>, addr: Addr, stop: &CancellationToken) {
        let node = &service.node;
        // The settings may be with another process, to which this one's answer will point.
        let cluster = Cluster::follow(node.clone(), vec![addr]);
        let spawn = |task: futures_util::future::BoxFuture<'static, ()>| {
            let task = stop.clone().run_until_cancelled_owned(task);
            node.spawn(async move { _ = task.await });
        };
        for shard in 0..service.shards.len() {
            spawn(Box::pin(warden::run(Arc::clone(service), shard, cluster.clone())));
            if let Some((vendor, retries)) = self.vendor.clone() {
                spawn(Box::pin(collector::run(Arc::clone(service), shard, vendor, retries)));
            }
            for endpoint in &self.endpoints {
                spawn(Box::pin(courier::run(Arc::clone(service), shard, Arc::clone(endpoint))));
            }
        }
    }
}

/// A client for `url` alone: it follows no redirect, which would carry a secret elsewhere.
fn http_client(url: &reqwest::Url, timeout: Span) -> Result<reqwest::Client, Box<dyn Error>> {
    let mut client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::outward(url.scheme() == "https", None)?)
        .redirect(reqwest::redirect::Policy::none())
        .timeout(timeout.duration());
    if url.scheme() != "https" {
        client = client.no_proxy();
    }
    Ok(client.build()?)
}

/// Why a request got no answer. It leaves out the URL, which may hold a secret.
fn why_unanswered(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

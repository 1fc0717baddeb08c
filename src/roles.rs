//! Starts each role on its threads and sockets, the same alone and under `up`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context as _, Result, ensure};
use hexhail_gateway::{Gateway, GatewayConfig};
use hexhail_geo_worker::{Worker, WorkerConfig};
use hexhail_protocol::{Name, link::quic::QuicHost, ring::Addr};
use hexhail_ring::{Cluster, Router};
use hexhail_trip_store::{Backend, Outside, Store, StoreConfig};

use crate::{commands::Context, config, process::Thread};

/// A QUIC endpoint on a thread of its own.
pub struct Station {
    pub host: QuicHost,
    thread: Thread,
}

impl Station {
    fn open(context: &Context, name: &str, listen: SocketAddr) -> Result<Self> {
        let (keys, thread) = (context.dir.node_keys()?, Thread::start(name)?);
        let host = {
            let _there = thread.runtime.enter();
            QuicHost::bind(listen, &keys).with_context(|| format!("cannot listen on {listen}"))?
        };
        Ok(Self { host, thread })
    }

    fn addr(&self, advertise: Option<Addr>) -> Result<Addr> {
        let bound = self.host.local_addr()?;
        ensure!(
            advertise.is_some() || !bound.ip().is_unspecified(),
            "other nodes cannot reach {bound}; give the address that they should use with --advertise"
        );
        Ok(advertise.unwrap_or_else(|| bound.into()))
    }
}

pub struct RunningStore {
    pub store: Store,
    pub addr: Addr,
    pub station: Station,
}

pub async fn start_store(
    context: &Context,
    backend: Backend,
    listen: SocketAddr,
    advertise: Option<Addr>,
) -> Result<RunningStore> {
    let station = Station::open(context, "trip-store", listen)?;
    let addr = station.addr(advertise)?;
    let config::Local { payments, webhooks, .. } = &context.config.local;
    let config = StoreConfig {
        advertise: addr.clone(),
        backend,
        seed: context.config.settings.clone(),
        check: config::check_texts,
        outside: Outside { payments: payments.clone(), webhooks: webhooks.clone() },
    };
    let store = station.thread.runtime.spawn(Store::start(station.host.node(), config)).await??;
    Ok(RunningStore { store, addr, station })
}

pub struct RunningWorker {
    pub worker: Worker,
    pub addr: Addr,
    _stations: [Station; 2],
}

pub fn start_worker(
    context: &Context,
    name: Name,
    listen: SocketAddr,
    advertise: Option<Addr>,
    stores: Vec<Addr>,
    standby: bool,
) -> Result<RunningWorker> {
    crate::process::keep_pages_small();
    let main = Station::open(context, name.as_str(), listen)?;
    let pulse = Station::open(context, "pulse", SocketAddr::new(listen.ip(), 0))?;
    let addr = main.addr(advertise)?;
    let config = WorkerConfig { name, advertise: addr.clone(), stores, standby };
    let worker = Worker::start(main.host.node(), pulse.host.node(), config);
    Ok(RunningWorker { worker, addr, _stations: [main, pulse] })
}

/// A gateway's side of the internal links. It runs on the process's main runtime.
pub struct Uplink {
    pub router: Router,
    _host: QuicHost,
}

impl Uplink {
    pub fn open(context: &Context, stores: Vec<Addr>) -> Result<Self> {
        let any: IpAddr = match stores.iter().any(|store| store.as_str().starts_with('[')) {
            true => Ipv6Addr::UNSPECIFIED.into(),
            false => Ipv4Addr::UNSPECIFIED.into(),
        };
        let host = QuicHost::bind(SocketAddr::new(any, 0), &context.dir.node_keys()?)?;
        Ok(Self { router: Router::new(Cluster::follow(host.node(), stores)), _host: host })
    }

    pub async fn start_gateway(
        &self,
        context: &Context,
        http: SocketAddr,
        quic: SocketAddr,
        advertise: Option<Addr>,
    ) -> Result<Gateway> {
        let local = &context.config.local;
        let config = GatewayConfig {
            http,
            quic,
            advertise,
            tls: local.gateway.tls()?,
            behind_proxy: local.gateway.behind_proxy,
            identity: local.identity.clone(),
            limits: local.limits,
            ping_log: local.ping_log.clone(),
            token_key: context.dir.token_key()?,
            node_keys: context.dir.gateway_keys()?,
            web: local.web.clone(),
        };
        Ok(Gateway::start(config, self.router.clone()).await?)
    }
}

//! `hexhail trip-store`, `worker` and `gateway`: one role in a process.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use hexhail_protocol::{Name, ring::Addr};
use hexhail_ring::Cluster;

use super::Context;
use crate::{
    config::{Difference, check_texts},
    database::Database,
    process::StopSignals,
    roles::{self, Uplink},
};

const DRAIN_MAX: Duration = Duration::from_secs(60);
/// Lets a drained worker refuse, with the new ring, the requests that were already on their way.
const LINGER: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Listen {
    /// The UDP address to take other nodes' calls on
    #[arg(long, env = "HEXHAIL_LISTEN", value_name = "ADDR")]
    listen: SocketAddr,
    /// The HOST:PORT that other nodes reach this one by, if it differs
    #[arg(long, env = "HEXHAIL_ADVERTISE", value_name = "ADDR")]
    advertise: Option<Addr>,
}

#[derive(clap::Args)]
pub struct Stores {
    /// The trip store's processes
    #[arg(
        long,
        env = "HEXHAIL_STORE",
        value_name = "ADDR,...",
        value_delimiter = ',',
        required = true
    )]
    store: Vec<Addr>,
}

#[derive(Clone, clap::Args)]
pub struct Public {
    /// The TCP address of HTTP and WebSocket
    #[arg(long, env = "HEXHAIL_HTTP", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub http: SocketAddr,
    /// The UDP address of QUIC
    #[arg(long, env = "HEXHAIL_QUIC", value_name = "ADDR", default_value = "127.0.0.1:4433")]
    pub quic: SocketAddr,
    /// The HOST:PORT that clients reach QUIC by, if it differs
    #[arg(long, env = "HEXHAIL_ADVERTISE", value_name = "ADDR")]
    pub advertise: Option<Addr>,
}

#[derive(clap::Args)]
pub struct StoreArgs {
    #[command(flatten)]
    at: Listen,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    /// Unique in the cluster; a worker that restarts keeps its name
    #[arg(long, env = "HEXHAIL_NAME")]
    name: Name,
    #[command(flatten)]
    at: Listen,
    #[command(flatten)]
    stores: Stores,
    /// Wait for `hexhail ring add` instead of joining at once
    #[arg(long, env = "HEXHAIL_STANDBY")]
    standby: bool,
}

#[derive(clap::Args)]
pub struct GatewayArgs {
    #[command(flatten)]
    public: Public,
    #[command(flatten)]
    stores: Stores,
}

pub async fn store(StoreArgs { at, database }: StoreArgs, context: &Context) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    check_texts(&context.config.settings)?;
    let backend = database.backend(context)?;
    let running = roles::start_store(context, backend, at.listen, at.advertise).await?;
    tracing::info!(addr = %running.addr, "the trip store is listening");
    let cluster = Cluster::follow(running.station.host.node(), vec![running.addr.clone()]);
    tokio::select! {
        () = serve_until_stopped(context, &cluster, &mut signals) => {}
        error = running.store.failed() => return Err(error.into()),
    }
    running.store.stop().await;
    Ok(())
}

pub async fn worker(args: WorkerArgs, context: &Context) -> Result<()> {
    let WorkerArgs { name, at, stores, standby } = args;
    let mut signals = StopSignals::listen()?;
    let running =
        roles::start_worker(context, name.clone(), at.listen, at.advertise, stores.store, standby)?;
    tracing::info!(worker = %name, addr = %running.addr, "the worker is listening");
    serve_until_stopped(context, running.worker.cluster(), &mut signals).await;
    tracing::info!("draining; a second signal stops at once");
    tokio::select! {
        drained = tokio::time::timeout(DRAIN_MAX, running.worker.drain()) => match drained {
            Ok(true) => tokio::time::sleep(LINGER).await,
            _ => tracing::warn!("could not hand over; the drivers return with their next ping"),
        },
        () = signals.next() => {}
    }
    Ok(())
}

pub async fn gateway(GatewayArgs { public, stores }: GatewayArgs, context: &Context) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let uplink = Uplink::open(context, stores.store)?;
    let gateway = uplink.start_gateway(context, public.http, public.quic, public.advertise).await?;
    tracing::info!(http = %gateway.http_addr(), quic = %gateway.quic_addr(), "the gateway is listening");
    serve_until_stopped(context, uplink.router.cluster(), &mut signals).await;
    gateway.stop().await;
    Ok(())
}

/// Meanwhile says which of this node's settings the cluster has otherwise.
async fn serve_until_stopped(context: &Context, cluster: &Cluster, signals: &mut StopSignals) {
    let compare = async {
        let edition = cluster.first_edition().await;
        for Difference { key, from, to } in context.config.overruled_by(&edition.settings) {
            tracing::warn!(
                "{key} is {from} here and {to} in the cluster, which this node follows; \
                 change it with `hexhail config apply`"
            );
        }
        std::future::pending().await
    };
    tokio::select! {
        () = signals.next() => {}
        () = compare => {}
    }
}

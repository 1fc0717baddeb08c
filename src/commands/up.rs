//! `hexhail up`: every role in one process, over the same links as when they are apart.

use std::{
    collections::{BTreeMap, VecDeque},
    io::IsTerminal,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    time::Duration,
};

use anyhow::{Context as _, Result};
use hexhail_bench::demo;
use hexhail_client::Client;
use hexhail_gateway::{Demo, Gateway};
use hexhail_protocol::{
    Name, Timestamp,
    admin::{RingChange, RingRequest},
    auth::{Role, TokenRequest},
    nearby::Nearby,
    ring::{Ring, Wish},
    settings::Settings,
};
use hexhail_ring::Router;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{Context, serve::Public};
use crate::{
    config::check_texts,
    database::Database,
    output,
    process::StopSignals,
    roles::{self, RunningWorker, Uplink},
};

const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
const DEMO_WAIT_MAX: Duration = Duration::from_secs(5);
/// Long enough to watch the others take over its drivers.
const KILLED_FOR: Duration = Duration::from_secs(12);
const START_MAX: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// Active workers, named w1, w2, ...
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=100))]
    workers: u8,
    /// Further workers that wait for `hexhail ring add`
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=100))]
    standby: u8,
    #[command(flatten)]
    public: Public,
    #[command(flatten)]
    database: Database,
    /// Add a simulated city of moving cars
    #[arg(long)]
    demo: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    check_texts(&context.config.settings)?;
    // Before a ring forms, whose loss the next start would have to report.
    let Public { http, quic, advertise } = args.public.clone();
    TcpListener::bind(http).with_context(|| format!("cannot listen on --http {http}"))?;
    UdpSocket::bind(quic).with_context(|| format!("cannot listen on --quic {quic}"))?;
    context.dir.init()?;
    let started = Timestamp::now();
    let store =
        roles::start_store(context, args.database.backend(context)?, ANY_PORT, None).await?;
    let stores = vec![store.addr.clone()];
    let uplink = Uplink::open(context, stores.clone())?;
    let names = (1..=args.workers + args.standby).map(|n| format!("w{n}").parse());
    let names: Vec<Name> = names.collect::<Result<_, _>>()?;
    let start_worker = |name: &Name, standby| {
        roles::start_worker(context, name.clone(), ANY_PORT, None, stores.clone(), standby)
    };
    let mut workers = BTreeMap::new();
    for (n, name) in (1..).zip(&names) {
        workers.insert(name.clone(), start_worker(name, n > args.workers)?);
    }
    let mut settings = context.config.settings.clone();
    if args.demo {
        demo::add_zones(&mut settings)?;
    }
    let settling =
        tokio::time::timeout(START_MAX, settle(settings, &uplink.router, &names, started));
    tokio::select! {
        settled = settling => settled.context("the workers did not form a ring")??,
        () = signals.next() => return Ok(()),
    }

    // Last, so that whoever finds it ready finds the whole ring.
    let gateway = uplink.start_gateway(context, http, quic, advertise).await?;
    let url = url_of(context, &gateway)?;
    let (kills, doomed) = mpsc::channel(1);
    if args.demo {
        let centre = demo::centre(&context.config.settings)?;
        gateway.show_demo(Demo { centre, kills });
        let client = context.client_of(&url)?;
        tokio::spawn(demo::run(client.clone()));
        let query = Nearby::around(centre);
        let _ = tokio::time::timeout(DEMO_WAIT_MAX, first_cars(&client, query)).await;
    }
    print_welcome(context, &args, &url, &gateway)?;
    tokio::select! {
        () = signals.next() => {}
        error = store.store.failed() => return Err(error.into()),
        Err(error) = kill_and_revive(doomed, &mut workers, &uplink.router, start_worker) => {
            return Err(error);
        }
    }
    gateway.stop().await;
    store.store.stop().await;
    Ok(())
}

/// The demo's crashes: a worker's threads end with no handoff, and it starts again empty.
async fn kill_and_revive(
    mut doomed: mpsc::Receiver<Name>,
    workers: &mut BTreeMap<Name, RunningWorker>,
    router: &Router,
    start_worker: impl Fn(&Name, bool) -> Result<RunningWorker>,
) -> Result<()> {
    let mut dead = VecDeque::<(Instant, Name, bool)>::new();
    loop {
        let due = dead.front().map(|(due, ..)| *due);
        tokio::select! {
            Some(name) = doomed.recv() => {
                let view = router.cluster().view();
                let wish = view.and_then(|view| Some(view.ring.members.get(&name)?.wish));
                if workers.remove(&name).is_some() {
                    dead.push_back((Instant::now() + KILLED_FOR, name, wish != Some(Wish::Serve)));
                }
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let (_, name, standby) = dead.pop_front().expect("one is due");
                workers.insert(name.clone(), start_worker(&name, standby)?);
            }
            else => return Ok(()),
        }
    }
}

/// Applies our settings, and waits until the ring is made of this run's workers.
async fn settle(
    settings: Settings,
    router: &Router,
    names: &[Name],
    started: Timestamp,
) -> Result<()> {
    let cluster = router.cluster();
    cluster.first_edition().await;
    let edition = router.apply_settings(settings).await?;
    let spreads = edition.settings.spreads();
    let formed = |ring: &Ring| {
        let living = || ring.members.iter().filter(|(_, member)| member.alive);
        let ours = living().all(|(_, member)| member.since >= started);
        ring.settled && ring.layout.spreads == spreads && ours && living().count() >= names.len()
    };
    let view = cluster.view_where(|view| formed(&view.ring)).await;
    for name in view.ring.members.keys().filter(|name| !names.contains(name)) {
        let change = RingChange::Remove { name: name.clone() };
        router.change_ring(RingRequest { change, dry_run: false }).await?;
    }
    while !router.is_ready() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// So that the request which is printed lists cars, however soon it is tried.
async fn first_cars(client: &Client, query: Nearby) {
    while client.nearby(&query).await.is_ok_and(|answer| answer.drivers.is_empty()) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn url_of(context: &Context, gateway: &Gateway) -> Result<String> {
    let scheme = if context.config.local.gateway.tls()?.is_some() { "https" } else { "http" };
    let mut addr = gateway.http_addr();
    if addr.ip().is_unspecified() {
        addr.set_ip(ANY_PORT.ip());
    }
    Ok(format!("{scheme}://{addr}"))
}

fn print_welcome(context: &Context, args: &Args, url: &str, gateway: &Gateway) -> Result<()> {
    let (quic, dir) = (gateway.quic_addr(), context.dir.0.display().to_string());
    // Any other output is likely to be a log, which outlives the moment and has other readers.
    let shows_tokens = args.demo || std::io::stdout().is_terminal();
    let issue = |role, sub: &str| context.issue(&TokenRequest::new(role, sub.parse()?));
    let mut console = format!("{url}/console");
    if shows_tokens {
        // A browser sends the fragment to no server.
        console += &format!("#token={}", issue(Role::Ops, "console")?);
    }
    if context.flags.json {
        return output::line(serde_json::json!({ "http": url, "quic": quic, "console": console }));
    }
    let header = if shows_tokens {
        format!("'Authorization: Bearer {}'", issue(Role::Rider, "you")?)
    } else {
        let quoted = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        // By its path, since `cargo run` puts it on no PATH.
        let hexhail = quoted(&std::env::current_exe()?.to_string_lossy());
        let command = format!("{hexhail} token --dir {} --sub you", quoted(&dir));
        console += &format!("\n\nSign in with a token from:\n\n  {command} --role ops");
        format!("\"Authorization: Bearer $({command} --role rider)\"")
    };
    let centre = demo::centre(&context.config.settings)?;
    let (lat, lng, workers, standby) = (centre.lat(), centre.lng(), args.workers, args.standby);
    let demo =
        if args.demo { "" } else { " (there are none until drivers ping; --demo adds some)" };
    output::line(format!(
        "\nHexhail is up.\n\n  \
         HTTP     {url}\n  \
         QUIC     {quic}\n  \
         Workers  {workers} active, {standby} on standby\n  \
         Data     {dir}\n  \
         API      {url}/docs\n\n\
         Open the console:\n\n  \
         {console}\n\n\
         List the nearest cars{demo}:\n\n  \
         curl -H {header} '{url}/v1/nearby?lat={lat}&lng={lng}'\n"
    ))
}

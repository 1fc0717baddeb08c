//! A cluster of real processes on loopback, in a temporary folder. Dropping it stops them all.

use std::{
    collections::{BTreeMap, VecDeque},
    ffi::OsStr,
    fs::File,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use hexhail_client::{Builder, Client};
use hexhail_protocol::admin::{RingChange, RingPlan, RingRequest, RingStatus, WorkerState};
use rustix::process::Pid;
pub use rustix::process::Signal;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

/// For anything that a healthy cluster does in a moment, on a machine that may be very busy.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_EVERY: Duration = Duration::from_millis(20);
const PORTS_RESERVED_MAX: usize = 256;
/// For a process that has a host to itself.
const HOST_PORT: u16 = 7000;
const LOG_LINES_SHOWN: usize = 10;

/// The processes are named `store`, `store2`, ..., `w1`, `w2`, ... and `g1`, `g2`, ...
#[derive(Clone, Debug)]
pub struct Shape {
    pub workers: usize,
    /// Further workers, which wait to be added.
    pub standby: usize,
    pub gateways: usize,
    /// More than one needs `store.database` among the settings.
    pub stores: usize,
    /// Each as `key=value`.
    pub settings: Vec<String>,
}

impl Default for Shape {
    fn default() -> Self {
        Self { workers: 3, standby: 0, gateways: 1, stores: 1, settings: Vec::new() }
    }
}

impl Shape {
    /// The names of the stores, the workers and the gateways.
    pub fn names(&self) -> [Vec<String>; 3] {
        let store = |n| if n == 1 { "store".into() } else { format!("store{n}") };
        [
            (1..=self.stores).map(store).collect(),
            (1..=self.workers + self.standby).map(|n| format!("w{n}")).collect(),
            (1..=self.gateways).map(|n| format!("g{n}")).collect(),
        ]
    }
}

/// Where a cluster runs, if not all on the caller's loopback and in one folder.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// By the name of the process that runs there.
    pub hosts: BTreeMap<String, Host>,
    /// An empty folder for sled.
    pub store: Option<PathBuf>,
}

/// A network namespace.
#[derive(Clone, Debug)]
pub struct Host {
    pub namespace: PathBuf,
    pub ip: Ipv4Addr,
}

impl Host {
    /// It becomes `program`, so a signal to the child reaches that.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace.display())).arg(program);
        command
    }
}

impl Site {
    fn addr(&self, name: &str) -> Result<String> {
        let own = self.hosts.get(name).map(|host| SocketAddr::from((host.ip, HOST_PORT)));
        Ok(own.map_or_else(free_addr, Ok)?.to_string())
    }
}

pub struct Cluster {
    exe: PathBuf,
    site: Site,
    settings: Vec<String>,
    store: String,
    urls: Vec<String>,
    token: String,
    // Before `dir`, so that they are gone before their folder is.
    processes: BTreeMap<String, Process>,
    dir: TempDir,
}

struct Process {
    args: Vec<String>,
    child: Child,
    /// It was told to end, so its end is no failure.
    doomed: bool,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A loopback address whose TCP and UDP ports are free, and that no caller in any process gets for a
/// long while: a server binds it later, and lets go of it while it restarts. It lies below the range
/// that the system hands out, so that no outgoing connection takes it either.
pub fn free_addr() -> Result<SocketAddr> {
    /// Holding a port on another loopback address is what reserves it.
    static RESERVED: Mutex<VecDeque<UdpSocket>> = Mutex::new(VecDeque::new());
    let reserve = |port: u16| {
        let token = UdpSocket::bind((Ipv4Addr::new(127, 0, 0, 2), port)).ok()?;
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        (TcpListener::bind(addr).is_ok() && UdpSocket::bind(addr).is_ok()).then_some((addr, token))
    };
    let mut ports = std::iter::repeat_with(|| rand::random_range(10_000..32_000)).take(1000);
    let (addr, token) = ports.find_map(reserve).context("no loopback port is free")?;
    let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
    reserved.push_front(token);
    reserved.truncate(PORTS_RESERVED_MAX);
    Ok(addr)
}

impl Cluster {
    /// Runs the `hexhail` binary at `exe`, and returns once every gateway sees the whole ring.
    pub async fn start(exe: &Path, shape: &Shape) -> Result<Self> {
        Self::start_at(exe, shape, Site::default()).await
    }

    pub async fn start_at(exe: &Path, shape: &Shape, site: Site) -> Result<Self> {
        ensure!(shape.workers > 0 && shape.gateways > 0, "a cluster needs a worker and a gateway");
        let [stores, workers, gateways] = shape.names();
        let listens = stores.iter().map(|name| site.addr(name)).collect::<Result<Vec<_>>>()?;
        let mut cluster = Self {
            exe: exe.to_owned(),
            settings: shape.settings.clone(),
            site,
            store: listens.join(","),
            urls: Vec::new(),
            token: String::new(),
            processes: BTreeMap::new(),
            dir: tempfile::Builder::new().prefix("hexhail-").tempdir()?,
        };
        cluster.run(&["init"])?;
        cluster.token = cluster.run(&["token", "--role", "ops", "--sub", "bench"])?;
        if let Some(elsewhere) = &cluster.site.store {
            std::os::unix::fs::symlink(elsewhere, cluster.dir().join("store"))?;
        }
        let store = cluster.store.clone();
        for (name, listen) in stores.iter().zip(&listens) {
            cluster.spawn(name, &["trip-store", "--listen", listen])?;
        }
        for (name, n) in workers.iter().zip(1..) {
            cluster.start_worker(name, n > shape.workers)?;
        }
        for name in &gateways {
            let addr = cluster.site.addr(name)?;
            let args = ["gateway", "--http", &addr, "--quic", &addr, "--store", &store];
            cluster.spawn(name, &args)?;
            cluster.urls.push(format!("http://{addr}"));
        }
        let whole = |ring: &RingStatus| {
            let count = |state| ring.workers.iter().filter(|worker| worker.state == state).count();
            (count(WorkerState::Active), count(WorkerState::Standby))
                == (shape.workers, shape.standby)
        };
        for url in cluster.urls.clone() {
            let gateway = Client::new(&url, &cluster.token)?;
            cluster.settled_at(&gateway, whole).await?;
            cluster
                .until("a gateway to be ready", async || gateway.is_ready().await.then_some(()))
                .await?;
        }
        Ok(cluster)
    }

    /// An operator who knows every gateway.
    pub fn client(&self) -> Result<Client> {
        Ok(self.client_options().build()?)
    }

    pub fn client_options(&self) -> Builder {
        let first = Client::builder(&self.urls[0], &self.token).quic_sockets(4);
        self.urls[1..].iter().fold(first, |client, url| client.gateway(url))
    }

    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    pub fn store(&self) -> &str {
        &self.store
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The binary with this cluster's folder and settings, and none of the caller's `HEXHAIL_*`.
    pub fn command(&self, args: &[impl AsRef<OsStr>]) -> Command {
        self.command_on(None, args)
    }

    fn command_on(&self, host: Option<&Host>, args: &[impl AsRef<OsStr>]) -> Command {
        let mut command = host.map_or(Command::new(&self.exe), |host| host.command(&self.exe));
        command.args(args).arg("--dir").arg(self.dir()).stdin(Stdio::null());
        command.args(self.settings.iter().flat_map(|setting| ["--set", setting]));
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HEXHAIL_") {
                command.env_remove(name);
            }
        }
        command
    }

    fn run(&self, args: &[&str]) -> Result<String> {
        let output = self.command(args).output();
        let output = output.with_context(|| format!("cannot run {}", self.exe.display()))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed: {}", args[0], complaint.trim());
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// Starts a process under `name`, and kills any that had the name.
    pub fn spawn(&mut self, name: &str, args: &[&str]) -> Result<()> {
        self.processes.remove(name);
        let log = File::options().create(true).append(true).open(self.log_path(name))?;
        let mut command = self.command_on(self.site.hosts.get(name), args);
        let child = command.stdout(log.try_clone()?).stderr(log).spawn()?;
        let args = args.iter().map(|arg| (*arg).to_owned()).collect();
        self.processes.insert(name.to_owned(), Process { args, child, doomed: false });
        Ok(())
    }

    /// Starts a worker on a new port.
    pub fn start_worker(&mut self, name: &str, standby: bool) -> Result<()> {
        let (listen, store) = (self.site.addr(name)?, self.store.clone());
        let mut args = vec!["worker", "--name", name, "--listen", &listen, "--store", &store];
        args.extend(standby.then_some("--standby"));
        self.spawn(name, &args)
    }

    /// Starts a process again on its old address, killing it first if it still runs.
    pub fn restart(&mut self, name: &str) -> Result<()> {
        let args = self.process(name)?.args.clone();
        self.spawn(name, &args.iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub fn signal(&mut self, name: &str, signal: Signal) -> Result<()> {
        let process = self.process(name)?;
        // The id of a process that has been waited for may be someone else's by now.
        ensure!(process.child.try_wait()?.is_none(), "{name} has already ended");
        process.doomed |= ![Signal::STOP, Signal::CONT].contains(&signal);
        Ok(rustix::process::kill_process(Pid::from_child(&process.child), signal)?)
    }

    /// How the process of this name ended, if it has.
    pub fn ended(&mut self, name: &str) -> Result<Option<ExitStatus>> {
        Ok(self.process(name)?.child.try_wait()?)
    }

    /// Sends SIGTERM, and waits for a clean end.
    pub async fn terminate(&mut self, name: &str) -> Result<()> {
        self.signal(name, Signal::TERM)?;
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(status) = self.ended(name)? {
                ensure!(status.success(), "{name} ended with {status}:\n{}", self.log_tail(name));
                return Ok(());
            }
            sleep(POLL_EVERY).await;
        }
        bail!("{name} still runs {PATIENCE:?} after SIGTERM:\n{}", self.log_tail(name))
    }

    /// Makes a change to the ring, and waits until it is done.
    pub async fn change_ring(&mut self, change: RingChange) -> Result<RingPlan> {
        let plan = self.client()?.change_ring(&RingRequest { change, dry_run: false }).await?;
        self.settled(|ring| ring.revision >= plan.revision).await?;
        Ok(plan)
    }

    /// Waits for a settled ring that is `wanted`.
    pub async fn settled(&mut self, wanted: impl Fn(&RingStatus) -> bool) -> Result<RingStatus> {
        self.settled_at(&self.client()?, wanted).await
    }

    async fn settled_at(
        &mut self,
        gateway: &Client,
        wanted: impl Fn(&RingStatus) -> bool,
    ) -> Result<RingStatus> {
        let wanted = &wanted;
        let ring = || async move {
            gateway.ring_status().await.ok().filter(|ring| ring.settled && wanted(ring))
        };
        self.until("the ring to settle", ring).await
    }

    /// Polls until `found` gives something. Fails at once if a process ends unasked.
    pub async fn until<T, F: Future<Output = Option<T>>>(
        &mut self,
        what: &str,
        found: impl Fn() -> F,
    ) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.check_alive()?;
            if let Some(found) = found().await {
                return Ok(found);
            }
            if Instant::now() >= deadline {
                let logs =
                    self.processes.keys().map(|name| format!("\n{name}:\n{}", self.log_tail(name)));
                bail!("waited {PATIENCE:?} for {what}{}", logs.collect::<String>());
            }
            sleep(POLL_EVERY).await;
        }
    }

    /// Fails, with the end of its log, if a process has ended unasked.
    pub fn check_alive(&mut self) -> Result<()> {
        let mut spared = self.processes.iter_mut().filter(|(_, process)| !process.doomed);
        match spared.find_map(|(name, it)| Some((name.clone(), it.child.try_wait().ok()??))) {
            Some((name, status)) => bail!("{name} ended with {status}:\n{}", self.log_tail(&name)),
            None => Ok(()),
        }
    }

    /// All that the processes of this name have printed.
    pub fn log(&self, name: &str) -> String {
        std::fs::read_to_string(self.log_path(name)).unwrap_or_default()
    }

    pub fn log_tail(&self, name: &str) -> String {
        let log = self.log(name);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n")
    }

    fn log_path(&self, name: &str) -> PathBuf {
        self.dir().join(format!("{name}.log"))
    }

    fn process(&mut self, name: &str) -> Result<&mut Process> {
        self.processes.get_mut(name).with_context(|| format!("no process is named {name}"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_address_is_given_twice_before_it_is_bound() {
        // Without a reservation, most rounds of this many would draw some port twice.
        for _ in 0..10 {
            let addrs: BTreeSet<_> =
                (0..PORTS_RESERVED_MAX).map(|_| free_addr().unwrap()).collect();
            assert_eq!(addrs.len(), PORTS_RESERVED_MAX);
        }
    }
}

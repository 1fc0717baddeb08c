//! A PostgreSQL server of one's own, for tests and benchmarks.

use std::{
    fs::{self, File, Permissions},
    hash::{BuildHasher, RandomState},
    io,
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

const START_PATIENCE: Duration = Duration::from_secs(60);
const PORTS_TRIED_MAX: usize = 5;

/// Runs on a free loopback port, from a temporary folder. Dropping it stops it and deletes that.
pub struct ScratchPostgres {
    bin: PathBuf,
    dir: TempDir,
    /// The `postgres` account, when we are root, as whom the server refuses to run.
    account: Option<(u32, u32)>,
    password: String,
    port: u16,
    server: Option<Child>,
    databases: AtomicU32,
}

impl ScratchPostgres {
    /// Takes the newest of Debian's `/usr/lib/postgresql/*/bin`, or else what is on the `PATH`.
    pub fn start() -> io::Result<Self> {
        Self::start_in(&std::env::temp_dir())
    }

    /// Makes its temporary folder in `parent`.
    pub fn start_in(parent: &Path) -> io::Result<Self> {
        let id = |flag| -> io::Result<u32> {
            let id = output(Command::new("id").args([flag, "postgres"]))?;
            id.parse().map_err(io::Error::other)
        };
        let account = if geteuid().is_root() { Some((id("-u")?, id("-g")?)) } else { None };
        let mut this = Self {
            bin: find_bin()?,
            dir: TempDir::with_prefix_in("hexhail-postgres-", parent)?,
            account,
            password: format!("{:016x}", RandomState::new().hash_one(0)),
            port: 0,
            server: None,
            databases: AtomicU32::new(0),
        };
        let (uid, gid) = account.unzip();
        fs::set_permissions(this.dir.path(), Permissions::from_mode(0o700))?;
        chown(this.dir.path(), uid, gid)?;
        let password = this.dir.path().join("password");
        fs::write(&password, &this.password)?;
        chown(&password, uid, gid)?;
        let settings =
            "-D data -U postgres -E UTF8 --no-locale --no-sync -A password --pwfile password";
        output(this.as_owner("initdb").args(settings.split(' ')))?;
        fs::write(this.dir.path().join("data/pg_hba.conf"), "host all all 127.0.0.0/8 password")?;

        // Someone else may take the port between our look and the server's.
        let mut started = Ok(());
        for _ in 0..PORTS_TRIED_MAX {
            this.port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
            started = this.resume();
            if started.is_ok() {
                break;
            }
        }
        started.map(|()| this)
    }

    /// Makes an empty database, and gives its URL.
    pub fn create_database(&self) -> io::Result<String> {
        let name = format!("scratch{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql(&self.url("postgres"), &format!("create database {name}"))?;
        Ok(self.url(&name))
    }

    /// What `sql` prints: a line for each row, with `|` between columns.
    pub fn sql(&self, url: &str, sql: &str) -> io::Result<String> {
        self.run("psql", url, &["-XqAt", "-c", sql])
    }

    /// Runs one of PostgreSQL's clients, such as `pg_dump`, on the database at `url`.
    pub fn run(&self, program: &str, url: &str, args: &[&str]) -> io::Result<String> {
        output(Command::new(self.bin.join(program)).args(args).args(["-d", url]))
    }

    /// Stops the server with no checkpoint, as a crash would.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            let _ = server.wait();
        }
    }

    /// False after a crash, whoever caused it.
    pub fn is_running(&mut self) -> bool {
        // The id of a process that has been waited for may become someone else's.
        self.server.take_if(|server| !matches!(server.try_wait(), Ok(None)));
        self.server.is_some()
    }

    /// Starts the server again, on the same port.
    pub fn resume(&mut self) -> io::Result<()> {
        self.crash();
        let (log, port) = (self.dir.path().join("log"), self.port.to_string());
        let mut postgres = self.as_owner("postgres");
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port]);
        let mut server = postgres.stderr(File::create(&log)?).spawn()?;
        let give_up = Instant::now() + START_PATIENCE;
        // Its own file says when it is ready, so nothing is sent to a port that may be another's.
        let ready = || {
            let status = fs::read_to_string(self.dir.path().join("data/postmaster.pid"));
            status.is_ok_and(|status| status.lines().any(|line| line.trim() == "ready"))
        };
        while !ready() && Instant::now() < give_up {
            if server.try_wait()?.is_some() {
                return Err(io::Error::other(fs::read_to_string(log)?));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let outcome = if ready() { Ok(()) } else { Err(io::ErrorKind::TimedOut.into()) };
        self.server = Some(server);
        outcome
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    fn as_owner(&self, program: &str) -> Command {
        let mut command = Command::new(self.bin.join(program));
        if let Some((uid, gid)) = self.account {
            command.uid(uid).gid(gid);
        }
        command.current_dir(self.dir.path());
        command
    }
}

impl Drop for ScratchPostgres {
    fn drop(&mut self) {
        self.crash();
    }
}

fn find_bin() -> io::Result<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = debian.collect();
    debian.sort_by_key(|entry| entry.file_name().to_string_lossy().parse::<u32>().ok());
    let path = std::env::var_os("PATH").unwrap_or_default();
    let newest_first = debian.iter().rev().map(|entry| entry.path().join("bin"));
    let found =
        newest_first.chain(std::env::split_paths(&path)).find(|bin| bin.join("initdb").exists());
    found.ok_or_else(|| io::Error::other("PostgreSQL is not installed: initdb was not found"))
}

fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}

//! A network and a disk of the run's own, which it may break.
//!
//! The run's namespace is the hub: it has the clients, the vendor and PostgreSQL, at 127.0.0.1.
//! Each of the cluster's processes has a namespace on the hub's bridge. All are in 127.0.0.0/24, so
//! that what is allowed on loopback only, such as plain HTTP, needs no other settings.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::Ipv4Addr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::plan::{Cut, Peer};
use crate::cluster::{Host, Site};

/// It takes only as much memory as is written to it.
const DISK_BYTES: u64 = 16 << 30;
/// A write that lands between measuring the disk and shrinking it makes the shrinking fail.
const FILL_TRIES_MAX: u64 = 50;
const FILL_SLACK_BYTES: u64 = 16 << 10;

/// Runs `program` as the first process of new namespaces.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--ipc", "--pid", "--kill-child", "--mount-proc"]);
    command.arg(program);
    command
}

/// Tries all that a [`Ground`] needs of the machine.
pub fn probe() -> Result<()> {
    let script = format!(
        "ip link add hub type bridge; ip link add near type veth peer name far
        tc qdisc add dev near clsact; tc filter add dev near ingress bpf da bytecode '{}'
        nsenter --net=/proc/self/ns/net true; {}",
        dropper(None, 100),
        address("hub", Ipv4Addr::LOCALHOST),
    );
    run(isolated("sh").args(["-ec", &script])).map(drop)
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// A script that moves the loopback network from `lo` to `device`.
fn address(device: &str, ip: Ipv4Addr) -> String {
    format!(
        "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet
        ip link set lo up; ip address del 127.0.0.1/8 dev lo
        ip link set {device} up; ip address add {ip}/24 dev {device} scope global"
    )
}

/// A classic BPF program that drops `percent` of the IP packets from or to `peer`, or of all.
/// Small kernels have that, though they lack `netem`.
fn dropper(peer: Option<Ipv4Addr>, percent: u8) -> String {
    let (load, if_equal, if_above, answer) = (32, 21, 37, 6);
    let (source, destination, random) = (26, 30, 0xffff_f038);
    let (drop, go_on) = (2, u32::MAX);
    let threshold = (u64::from(u32::MAX) * u64::from(percent) / 100) as u32;
    let mut program = Vec::new();
    if let Some(peer) = peer.map(u32::from) {
        program.extend([[load, 0, 0, source], [if_equal, 2, 0, peer]]);
        program.extend([[load, 0, 0, destination], [if_equal, 0, 3, peer]]);
    }
    program.extend([[load, 0, 0, random], [if_above, 1, 0, threshold]]);
    program.extend([[answer, 0, 0, drop], [answer, 0, 0, go_on]]);
    let lines = program.iter().map(|[code, yes, no, value]| format!(",{code} {yes} {no} {value}"));
    format!("{}{}", program.len(), lines.collect::<String>())
}

pub struct Ground {
    pub site: Site,
    disk: TempDir,
}

impl Ground {
    /// A host for each of `names`.
    pub fn lay(names: &[String]) -> Result<Self> {
        let is_new = run(Command::new("ip").args(["link", "show", "up"]))?.trim().is_empty();
        ensure!(is_new && std::process::id() == 1, "these namespaces are not the run's own");
        let mut this = Self { site: Site::default(), disk: TempDir::new()? };
        let size = format!("size={DISK_BYTES}");
        run(Command::new("mount").args(["-t", "tmpfs", "-o", &size, "tmpfs"]).arg(this.disk()))?;
        let store = this.disk().join("store");
        fs::create_dir(this.site.store.insert(store))?;

        let hub = format!("ip link add hub type bridge; {}", address("hub", Ipv4Addr::LOCALHOST));
        run(Command::new("sh").args(["-ec", &hub]))?;
        for (name, last) in names.iter().zip(10..) {
            let namespace = this.disk().join(format!("{name}.net"));
            File::create(&namespace)?;
            let wire = r#"unshare --net="$2" true
                ip link add name "$1" up master hub type veth peer name wire netns "$2"
                tc qdisc add dev "$1" clsact"#;
            run(Command::new("sh").args(["-ec", wire, "sh", name]).arg(&namespace))?;
            let host = Host { namespace, ip: Ipv4Addr::new(127, 0, 0, last) };
            run(host.command("sh").args(["-ec", &address("wire", host.ip)]))?;
            this.site.hosts.insert(name.clone(), host);
        }
        Ok(this)
    }

    pub fn disk(&self) -> &Path {
        self.disk.path()
    }

    /// Shrinks the disk to what it holds.
    pub fn fill_disk(&self) -> Result<()> {
        let mut filled = Ok(());
        for tries in 0..FILL_TRIES_MAX {
            let disk = rustix::fs::statvfs(self.disk())?;
            let used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
            filled = self.resize_disk(used + tries * tries * FILL_SLACK_BYTES);
            if filled.is_ok() {
                break;
            }
        }
        filled
    }

    pub fn free_disk(&self) -> Result<()> {
        self.resize_disk(DISK_BYTES)
    }

    fn resize_disk(&self, bytes: u64) -> Result<()> {
        let options = format!("remount,size={bytes}");
        run(Command::new("mount").args(["-o", &options]).arg(self.disk())).map(drop)
    }

    /// `slot` tells it from the other cuts that are in force.
    pub fn cut(&self, cut: &Cut, slot: usize) -> Result<()> {
        let peer = match &cut.peer {
            Peer::All => None,
            Peer::Hub => Some(Ipv4Addr::LOCALHOST),
            Peer::Host(name) => Some(self.site.hosts[name].ip),
        };
        let program = dropper(peer, cut.percent);
        filter("add", cut, slot, &["protocol", "ip", "bpf", "da", "bytecode", &program])
    }

    pub fn mend(&self, cut: &Cut, slot: usize) -> Result<()> {
        filter("del", cut, slot, &[])
    }
}

/// At the hub's end of the host's wire, so that the sender is told of no error.
fn filter(verb: &str, cut: &Cut, slot: usize, rule: &[&str]) -> Result<()> {
    let slot = (slot + 1).to_string();
    for (way, _) in [("ingress", cut.sent), ("egress", cut.received)].iter().filter(|it| it.1) {
        let place = ["filter", verb, "dev", &cut.host, way, "pref", &slot];
        run(Command::new("tc").args(place).args(rule))?;
    }
    Ok(())
}

impl Drop for Ground {
    fn drop(&mut self) {
        let _ = run(Command::new("umount").arg("--lazy").arg(self.disk()));
    }
}

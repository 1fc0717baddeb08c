//! The CPU time and memory of a server's processes, read from `/proc` for every system alike.

use std::fs;

use anyhow::{Context, Result, bail};

const LOOKS_MAX: usize = 1000;

#[derive(Clone, Debug)]
pub enum Meter {
    Processes(Vec<u32>),
    /// A process, and whatever children it has at the time of asking.
    Family(u32),
}

struct Stat {
    pid: u32,
    parent: u32,
    /// Its own, and those of the children that it has waited for.
    ticks: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name before the bracket may hold anything.
    let fields: Vec<_> = text.rsplit_once(')')?.1.split_whitespace().collect();
    let ticks = fields.get(11..15)?.iter().map(|ticks| ticks.parse::<u64>().ok());
    Some(Stat { pid, parent: fields[1].parse().ok()?, ticks: ticks.sum::<Option<_>>()? })
}

impl Meter {
    /// The parent of `pid`, with all its children.
    pub fn family_of(pid: u32) -> Result<Self> {
        Ok(Self::Family(running(pid)?.parent))
    }

    /// User and system time so far, that of children who have ended included.
    pub fn cpu_s(&self) -> Result<f64> {
        let ticks: u64 = self.processes()?.iter().map(|process| process.ticks).sum();
        Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// What the processes have to themselves, but for program code, and the System V segments that
    /// they made. Those hold PostgreSQL's buffers, which no living backend need have mapped.
    pub fn resident_bytes(&self) -> Result<u64> {
        let processes = self.processes()?;
        let own_kib = |process: &Stat| {
            let text = fs::read_to_string(format!("/proc/{}/status", process.pid)).ok()?;
            let line = text.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
            line.split_whitespace().next()?.parse::<u64>().ok()
        };
        let shared_bytes = |segment: &str| {
            let fields: Vec<_> = segment.split_whitespace().collect();
            let (maker, bytes) =
                (fields.get(4)?.parse::<u32>().ok()?, fields.get(14)?.parse::<u64>().ok()?);
            processes.iter().any(|process| process.pid == maker).then_some(bytes)
        };
        let segments = fs::read_to_string("/proc/sysvipc/shm").context("/proc/sysvipc/shm")?;
        let own: u64 = processes.iter().filter_map(own_kib).sum();
        Ok(own * 1024 + segments.lines().filter_map(shared_bytes).sum::<u64>())
    }

    fn processes(&self) -> Result<Vec<Stat>> {
        match self {
            Self::Processes(pids) => pids.iter().copied().map(running).collect(),
            Self::Family(parent) => family(*parent),
        }
    }
}

/// A child that is waited for during a look is missed, so two looks must find the same ones.
fn family(parent: u32) -> Result<Vec<Stat>> {
    let look = || -> Result<Vec<_>> {
        let (first, all) = (running(parent)?, fs::read_dir("/proc")?.flatten());
        let all = all.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?));
        Ok([first].into_iter().chain(all.filter(|process| process.parent == parent)).collect())
    };
    for _ in 0..LOOKS_MAX {
        let (first, second) = (look()?, look()?);
        if first.iter().map(|process| process.pid).eq(second.iter().map(|process| process.pid)) {
            return Ok(second);
        }
    }
    bail!("the server's processes keep coming and going")
}

fn running(pid: u32) -> Result<Stat> {
    stat(pid)
        .with_context(|| format!("no /proc/{pid}/stat: a server has ended, or this is not Linux"))
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_child_that_has_ended_still_counts() {
        // The subshell spins until its limit of one CPU-second ends it.
        let script = "(ulimit -t 1; while :; do :; done); echo ended; read line";
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = shell.stderr(Stdio::null()).spawn().unwrap();
        BufReader::new(shell.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let meter = Meter::Family(shell.id());
        let (cpu_s, resident_bytes) = (meter.cpu_s().unwrap(), meter.resident_bytes().unwrap());
        shell.wait().unwrap();
        assert!((0.5..2.0).contains(&cpu_s), "{cpu_s}");
        assert!(resident_bytes > 0);
        assert!(meter.cpu_s().is_err());
    }
}

//! `bench compare`, tiny, beside whichever peers are installed, and benchmarks that are interrupted.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, kill_process};
use serde_json::Value;

use crate::support::*;

fn compare(args: &str) -> Command {
    let mut command = Command::new(EXE);
    command.args("bench compare --json --drivers 1000 --phones 20".split(' '));
    command.args("--set nearby.deadline=20s --set ring.dead_after=20s".split(' '));
    command.args("--set location.stale_after=1h".split(' ')).args(args.split(' '));
    command
}

/// Its success means that every system's answers were those of a scan.
fn report_of(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn lines<'a>(report: &'a Value, topic: &str) -> Vec<&'a Value> {
    report["lines"].as_array().unwrap().iter().filter(|line| line["topic"] == topic).collect()
}

#[test]
fn every_system_is_measured_or_said_to_be_skipped() {
    let page = tempfile::NamedTempFile::new().unwrap();
    let report = report_of(compare("--duration 200ms --html").arg(page.path()));
    let skipped = report["skipped"].to_string();
    for (topic, systems) in [
        ("pings", &["Hexhail", "Redis", "Valkey", "PostGIS"][..]),
        ("nearest", &["1 worker", "3 workers", "Redis", "Valkey", "PostGIS"]),
        ("trips", &["on sled", "on PostgreSQL", "PostgreSQL"]),
        ("phones", &["WebSocket", "QUIC", "HTTP", "Redis", "Valkey"]),
    ] {
        for system in systems {
            let named = |line: &&Value| line["name"].as_str().unwrap().contains(system);
            match lines(&report, topic).into_iter().find(named) {
                Some(line) => {
                    assert!(line["ops"].as_u64() > Some(0) && line["errors"] == 0, "{line}")
                }
                None => assert!(skipped.contains(system), "{topic} of {system} in {report:#}"),
            }
        }
    }
    assert!(lines(&report, "memory")[0]["resident_bytes_each"].is_number());
    assert_eq!(std::fs::read_to_string(page).unwrap().matches("<svg").count(), 5);
}

#[test]
fn answers_stay_exact_through_the_sweep_and_the_soak() {
    let report = report_of(&mut compare("--rows sweep,soak --duration 200ms"));
    let all = ["sweep_pings", "sweep_nearest", "soak"].map(|topic| lines(&report, topic));
    assert_eq!(all.each_ref().map(Vec::len), [10, 13, 2]);
    assert!(all.iter().flatten().all(|line| line["errors"] == 0), "{report:#}");
    assert!(report["soak_memory"][0]["resident_bytes"].as_u64() > Some(0));
}

#[test]
fn an_interrupted_run_prints_what_it_has_and_leaves_nothing_behind() {
    let temp = tempfile::tempdir().unwrap();
    let mut run = compare("--rows memory,pings --duration 5m");
    run.env("TMPDIR", temp.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut run = run.spawn().unwrap();
    let mut progress = BufReader::new(run.stderr.take().unwrap()).lines();
    let first = progress.next().unwrap().unwrap();
    // Not to its whole group, as a terminal would: the servers are left for it to stop.
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let output = run.wait_with_output().unwrap();
    assert!(first.starts_with("Memory"), "{first}");
    assert_eq!(progress.last().unwrap().unwrap(), "error: interrupted");
    assert_eq!(lines(&serde_json::from_slice(&output.stdout).unwrap(), "memory").len(), 2);
    assert_nothing_is_left(temp.path());
}

#[test]
fn a_benchmark_that_is_interrupted_while_its_cluster_starts_leaves_nothing_behind() {
    for benchmark in ["listings", "overload", "churn", "faults"] {
        let temp = tempfile::tempdir().unwrap();
        let mut run = Command::new(EXE);
        run.args(["bench", benchmark]).env("TMPDIR", temp.path()).stderr(Stdio::null());
        let mut run = run.spawn().unwrap();
        let folders = || temp.path().read_dir().unwrap().flatten();
        while !folders().any(|folder| folder.path().join("g1.log").exists()) {
            assert_eq!(run.try_wait().unwrap(), None, "{benchmark}");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
        assert!(run.wait().unwrap().code().is_some_and(|code| code != 0), "{benchmark}");
        assert_nothing_is_left(temp.path());
    }
}

fn assert_nothing_is_left(temp: &Path) {
    assert_eq!(temp.read_dir().unwrap().count(), 0);
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let mut commands = processes.flat_map(|it| std::fs::read_to_string(it.path().join("cmdline")));
    assert_eq!(commands.find(|command| command.contains(temp.to_str().unwrap())), None);
}

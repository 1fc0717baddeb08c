//! `bench faults promises`, briefly.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::EXE;

fn promises(scratch: &TempDir, flags: &str) -> Command {
    // PostgreSQL may run as another user.
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o711);
    std::fs::set_permissions(scratch.path(), open).unwrap();
    let mut command = Command::new(EXE);
    command.args(["bench", "faults", "promises", "--json", "--riders=8", "--rate=20"]);
    command.args(flags.split(' ')).env("TMPDIR", scratch.path());
    command
}

fn files(scratch: &TempDir) -> usize {
    scratch.path().read_dir().unwrap().count()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_promises_hold_through_every_kind_of_fault_on_both_back_ends() {
    let scratch = TempDir::new().unwrap();
    let output = promises(&scratch, "--faults=22 --trips=200").output().unwrap();
    let [printed, said] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{printed}\n{said}");
    let report: Value = serde_json::from_str(&printed).unwrap();
    let kinds = if report["skipped"].is_null() { [9, 10] } else { [6, 7] };
    for (place, kinds) in kinds.into_iter().enumerate() {
        let run = &report["runs"][place];
        assert_eq!((run["faults"].as_object().unwrap().len(), &run["broken"]), (kinds, &json!({})));
        assert!(run["load"]["trips completed"].as_u64() >= Some(100), "{run}");
    }
    assert_eq!(files(&scratch), 0);
}

#[test]
fn a_run_with_too_little_load_is_refused() {
    let output = promises(&TempDir::new().unwrap(), "--faults=10 --trips=10").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("--trips is too little load"));
    assert!(!output.status.success());
}

#[test]
fn a_run_that_is_killed_leaves_nothing_behind() {
    let scratch = TempDir::new().unwrap();
    let mut run = promises(&scratch, "--back-end=sled").stderr(Stdio::piped()).spawn().unwrap();
    let has_begun = || {
        let inner = scratch.path().read_dir().unwrap().flatten();
        let folders = inner.flat_map(|inner| inner.path().read_dir().into_iter().flatten());
        folders.flatten().any(|folder| folder.path().join("g1.log").exists())
    };
    while !has_begun() {
        assert_eq!(run.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    run.kill().unwrap();
    // The back end's run shares the pipe, so this waits for that too.
    run.wait_with_output().unwrap();
    assert_eq!(files(&scratch), 0);
}

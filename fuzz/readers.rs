//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names.

#![no_main]

#[path = "../tests/fuzz/targets.rs"]
mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET must name a target"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    targets::run(&TARGET, bytes);
});

//! The console, `/docs` and the browser examples, in headless Chromium.

use std::process::Command;

#[test]
#[ignore = "needs Node.js 26, `npm ci`, and chromium on the PATH"]
fn the_pages_work_in_a_browser() {
    let mut node = Command::new("node");
    node.args(["--test-reporter=spec", "tests/browser/pages.js", env!("CARGO_BIN_EXE_hexhail")]);
    let status = node.current_dir(env!("CARGO_MANIFEST_DIR")).status().expect("node must run");
    assert!(status.success());
}

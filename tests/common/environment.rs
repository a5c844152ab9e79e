//! What this host has, and what a test does when something is missing.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, thread};

pub fn crate_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The harness names each test's thread after the test.
pub fn test_name() -> String {
    thread::current().name().expect("called on a test's own thread").to_owned()
}

/// Says that a test does less than it should, or fails it in strict mode.
pub fn report_shortfall(text: &str) {
    let is_strict = env::var_os("LABELCAST_TEST_STRICT").is_some_and(|value| value == "1");
    assert!(!is_strict, "LABELCAST_TEST_STRICT forbids this: {text}");
    // The harness captures `eprintln!`, but not the stream itself.
    _ = io::stderr().write_all(format!("note: {}: {text}\n", test_name()).as_bytes());
}

/// A sample feed. Without it the test is reported as skipped, and must return.
pub fn capture(name: &str) -> Option<PathBuf> {
    let path = crate_root().join("../shared/captures").join(name);
    if !path.exists() {
        report_shortfall(&format!("skipped, since {} is absent", path.display()));
        return None;
    }
    Some(path)
}

/// A program on `PATH`. Without it the test is reported as skipped, and must return.
pub fn tool(name: &str) -> Option<PathBuf> {
    let directories = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&directories).map(|at| at.join(name)).find(|path| path.is_file());
    if found.is_none() {
        report_shortfall(&format!("skipped, since {name} is not on PATH"));
    }
    found
}

pub fn allowed_cores() -> Vec<usize> {
    core_affinity::get_core_ids().expect("an affinity mask").iter().map(|core| core.id).collect()
}

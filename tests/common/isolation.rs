//! Runs one test again, in a process that has no other test in it.

use std::process::{Command, Stdio};
use std::{env, io};

use super::environment::test_name;

const IS_ALONE: &str = "LABELCAST_TEST_IS_ALONE";

/// For tests that count the process's threads or descriptors.
pub fn in_own_process(test: impl FnOnce()) {
    match env::var_os(IS_ALONE) {
        Some(_) => test(),
        None => rerun(|command| _ = command.env(IS_ALONE, "1")).expect("the test binary starts"),
    }
}

/// Fails if the test does. An error means that the process did not start.
pub fn rerun(prepare: impl FnOnce(&mut Command)) -> io::Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command.args([&test_name(), "--exact", "--include-ignored"]);
    prepare(command.stderr(Stdio::inherit()));
    let output = command.output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    Ok(())
}

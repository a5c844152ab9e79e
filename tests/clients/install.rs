//! Installs the libraries of other languages, once, and gives the command for each script.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use crate::client::Library;
use crate::common::{crate_root, report_shortfall, tool};

static PYTHON: LazyLock<Result<(), String>> = LazyLock::new(|| install("python"));
static PYTHON_CORE: LazyLock<Result<(), String>> = LazyLock::new(|| install("nats-core"));
static C: LazyLock<Result<(), String>> = LazyLock::new(|| install("c"));
static JAVASCRIPT: LazyLock<Result<(), String>> = LazyLock::new(|| {
    install("javascript")?;
    // Node looks for modules beside a script.
    for script in ["puppet.js", "streams.js"] {
        let [from, to] = ["tests/clients", JAVASCRIPT_HOME].map(|at| crate_root().join(at));
        fs::copy(from.join(script), to.join(script)).unwrap();
    }
    Ok(())
});

const JAVASCRIPT_HOME: &str = "target/clients/javascript";

impl Library {
    /// If it is not, the test is reported as skipped, and must return.
    pub fn is_available(self) -> bool {
        let (program, installation) = match self {
            Self::Rust => return true,
            Self::Python => ("python3", &PYTHON),
            Self::PythonCore => ("python3", &PYTHON_CORE),
            Self::JavaScript => ("node", &JAVASCRIPT),
            Self::C => ("cc", &C),
        };
        let report = |cause: &&String| report_shortfall(&format!("skipped, since {cause}"));
        tool(program).is_some() && installation.as_ref().inspect_err(report).is_ok()
    }

    /// `None` for the library that runs in this process.
    pub fn script(self, name: &str) -> Option<Command> {
        let (program, script) = match self {
            Self::Rust => return None,
            Self::Python => (
                crate_root().join("target/clients/python/bin/python"),
                format!("tests/clients/{name}.py"),
            ),
            Self::PythonCore => (
                crate_root().join("target/clients/nats-core/bin/python"),
                format!("tests/clients/nats-core/{name}.py"),
            ),
            Self::C => return Some(Command::new(crate_root().join("target/clients/c").join(name))),
            Self::JavaScript => ("node".into(), format!("{JAVASCRIPT_HOME}/{name}.js")),
        };
        let mut command = Command::new(program);
        // Node has a WebSocket without this only from release 22.
        command.args((self == Self::JavaScript).then_some("--experimental-websocket"));
        command.arg(crate_root().join(script));
        Some(command)
    }
}

pub fn install(language: &str) -> Result<(), String> {
    let cause = match Command::new(crate_root().join("examples/install")).arg(language).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!("`examples/install {language}` failed: {cause}"))
}

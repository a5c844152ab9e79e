//! Compares an engine's settings with the host that is to run it, without starting anything.

mod local;
mod network;
mod resources;
mod security;

use std::fmt;

use super::Config;
use crate::escape::printable_message;
use crate::sys::host::Host;

/// Something that would hurt an engine on this host, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Whether the engine would not even start.
    pub is_fatal: bool,
    /// What is wrong, and what would come of it.
    pub problem: String,
    /// What to change.
    pub cure: String,
}

impl Finding {
    fn warning(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { is_fatal: false, problem: problem.into(), cure: cure.into() }
    }

    fn fatal(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { is_fatal: true, ..Self::warning(problem, cure) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_fatal { "error" } else { "warning" };
        let [problem, cure] = [&self.problem, &self.cure].map(|text| printable_message(text));
        write!(f, "{severity}: {problem}\n  cure: {cure}")
    }
}

impl Config {
    /// What on this host would hurt an engine with these [valid](Config::validate) settings:
    /// kernel limits, cores, memory, interfaces and exposure. It listens on nothing, joins no
    /// group and sends nothing.
    pub fn preflight(&self) -> Vec<Finding> {
        let host = Host::observe();
        let mut findings = network::examine(self);
        let fitted = self.clone().fitted_to(host.usable_bytes());
        findings.extend(network::examine_xdp(&fitted));
        findings.extend(resources::examine(&fitted, &host));
        #[cfg(feature = "streams")]
        findings.extend(fitted.check_streams().err().map(|problem| {
            Finding::fatal(
                problem,
                "give that limit, since its default has shrunk to fit this host",
            )
        }));
        findings.extend(security::examine(self));
        findings.sort_by_key(|finding| !finding.is_fatal);
        findings
    }
}

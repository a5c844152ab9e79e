//! Chooses the cores that an engine's threads run on.

use crossbeam::channel;

use super::{Config, Idle};
use crate::error::{Error, explain};
use crate::supervisor::Supervisor;
use crate::sys::cpu::{self, CoreClaims};
use crate::sys::host::Host;

/// One core moves millions of messages a second, and a large host has other work.
const AUTOMATIC_MAX: usize = 8;

/// What the setting `cores` asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum CoreChoice {
    #[default]
    Unpinned,
    Automatic,
    Listed(Vec<usize>),
}

impl From<Vec<usize>> for CoreChoice {
    fn from(cores: Vec<usize>) -> Self {
        if cores.is_empty() { Self::Unpinned } else { Self::Listed(cores) }
    }
}

impl CoreChoice {
    pub(super) fn listed(&self) -> &[usize] {
        if let Self::Listed(cores) = self { cores } else { &[] }
    }
}

/// A place for each thread: a core, or none where the scheduler decides.
pub(crate) type Cores = Vec<Option<usize>>;

/// The cores that the engine would take on a host that it had to itself.
pub(crate) fn wanted(config: &Config, host: &Host) -> Result<Cores, Error> {
    check(config.cores.listed(), host)?;
    Ok(choose(config, host, &|_| false))
}

/// The cores that it gets beside the host's other servers, who keep off them while the claims last.
pub(crate) fn claim(config: &Config, host: &Host) -> Result<(Cores, Option<CoreClaims>), Error> {
    let mut cores = wanted(config, host)?;
    if cores.iter().all(Option::is_none) {
        return Ok((cores, None));
    }
    let mut contested = Vec::new();
    let claims = CoreClaims::take(|is_taken| {
        cores = choose(config, host, is_taken);
        contested.extend(cores.iter().flatten().filter(|&&core| is_taken(core)).copied());
        cores.iter().flatten().copied().collect()
    });
    if let Err(error) = &claims {
        tracing::warn!(%error, "cannot learn which cores other servers use; mount /proc");
        cores = choose(config, host, &|_| true);
    } else if !contested.is_empty() {
        tracing::warn!(cores = ?contested, "another server is pinned there too; choose other cores");
    } else if cores.contains(&None) {
        tracing::info!("other servers have the cores, so no thread is pinned");
    }
    Ok((cores, claims.ok()))
}

fn choose(config: &Config, host: &Host, is_taken: &dyn Fn(usize) -> bool) -> Cores {
    if let CoreChoice::Listed(cores) = &config.cores {
        return cores.iter().copied().map(Some).collect();
    }
    let affordable = host.cpu_quota.map_or(usize::MAX, |quota| match config.idle {
        Idle::Park => quota as usize,
        // Spinning threads use all of their share, and the other threads need some.
        Idle::Spin => (quota as usize).saturating_sub(1),
    });
    if config.cores == CoreChoice::Unpinned {
        return if affordable < 2 { vec![None] } else { Vec::new() };
    }
    let count = affordable.min(host.cores.len()).clamp(1, AUTOMATIC_MAX);
    let free = host.cores.iter().filter(|&&core| !is_taken(core));
    let free: Cores = free.take(count).copied().map(Some).collect();
    // A server that was confined to the last free core would keep that limit when the others left.
    if free.len() >= count.min(2) { free } else { vec![None; count] }
}

fn check(cores: &[usize], host: &Host) -> Result<(), Error> {
    if let Some(twice) = (0..cores.len()).find(|&at| cores[..at].contains(&cores[at])) {
        let core = cores[twice];
        return Err(Error::Config(format!("cores names {core} twice; name each core once")));
    }
    if cores.iter().all(|core| host.cores.contains(core)) {
        return Ok(());
    }
    let cpuset = cpuset()?;
    cores.iter().find(|core| !cpuset.contains(core)).map_or(Ok(()), |core| {
        Err(Error::Config(format!(
            "cores names {core}, which is offline or outside this process's cpuset; \
             choose from {cpuset:?}"
        )))
    })
}

/// The inherited mask is only a default, and lacks the cores of `isolcpus`. The kernel tells what
/// is possible by granting it, so a thread of its own asks, and the caller's mask stays as it is.
fn cpuset() -> Result<Vec<usize>, Error> {
    let (answer, answered) = channel::bounded(1);
    let ask = move || {
        cpu::allow_whole_cpuset();
        _ = answer.send(cpu::allowed_cores());
    };
    let thread = Supervisor::default()
        .spawn("lc-cpuset", ask)
        .map_err(|error| explain(error, "cannot start a thread", "raise the limit on processes"))?;
    _ = thread.join();
    Ok(answered.recv().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(cores: usize, cpu_quota: Option<f64>) -> Host {
        Host { cores: (0..cores).collect(), cpu_quota, ..Host::default() }
    }

    fn pinned(cores: std::ops::Range<usize>) -> Cores {
        cores.map(Some).collect()
    }

    #[test]
    fn automatic_cores_are_those_that_other_servers_leave() {
        let config = Config::new().automatic_cores();
        let after = |taken, cores| choose(&config, &host(cores, None), &|core| core < taken);
        assert_eq!(after(0, 64), pinned(0..8));
        assert_eq!(after(8, 64), pinned(8..16));
        assert_eq!(after(8, 12), pinned(8..12));
        assert_eq!(after(8, 9), [None; 8]);
        assert_eq!(after(2, 2), [None; 2]);
        assert_eq!(after(1, 1), [None]);
    }

    #[test]
    fn threads_fit_the_quota_unless_cores_are_named() {
        let under = |quota, config: Config| choose(&config, &host(64, Some(quota)), &|_| false);
        let automatic = || Config::new().automatic_cores();
        assert_eq!(under(0.5, automatic()), pinned(0..1));
        assert_eq!(under(3.5, automatic()), pinned(0..3));
        assert_eq!(under(3.0, automatic().idle(Idle::Spin)), pinned(0..2));
        assert_eq!(under(1.0, Config::new()), [None]);
        assert_eq!(under(1.0, automatic().cores(0..4)), pinned(0..4));
    }

    #[test]
    fn cores_must_exist_and_be_distinct() {
        let error = |cores| check(cores, &host(2, None)).unwrap_err().to_string();
        assert!(error(&[2000]).contains("2000, which is offline or outside this process's cpuset"));
        assert!(error(&[1, 1]).contains("1 twice"));
    }
}

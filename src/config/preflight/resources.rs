//! Whether the host has the buffers, descriptors, cores and memory that the settings count on.

use std::collections::HashSet;

use bytesize::ByteSize;

use super::{Finding, local};
use crate::config::cores;
use crate::config::threads::{self, ThreadPlan};
use crate::sys::host::Host;
use crate::{Config, Feed, Idle};

/// Polls, wakers, listeners, the monitor's connections and the standard streams.
const OWN_DESCRIPTORS: usize = 128;
const STORE_DESCRIPTORS: usize = 64;

pub(super) fn examine(config: &Config, host: &Host) -> Vec<Finding> {
    let threads = threads::plan(config, &cores::wanted(config, host).unwrap_or_default());
    let findings = [
        receive_buffers(config, host),
        open_files(config, host),
        cores(config, host, &threads),
        cpu_quota(config, host, threads.len()),
        memory(config, host),
    ];
    findings.into_iter().chain(local::examine(config, &threads)).flatten().collect()
}

fn receive_buffers(config: &Config, host: &Host) -> Option<Finding> {
    let wish = |feed: &Feed| feed.endpoint().buffer_bytes.unwrap_or(config.budget.feed_buffer);
    // The privileges of `io=xdp` lift the limit.
    let neediest =
        config.feeds.iter().filter(|feed| !feed.is_xdp()).max_by_key(|feed| wish(feed))?;
    let (name, wanted) = (neediest.name(), wish(neediest));
    let limit = host.rmem_max_bytes.filter(|&limit| limit < wanted)?;
    Some(Finding::warning(
        format!(
            "net.core.rmem_max is {limit}, but feed {name:?} wants a receive buffer of {}; \
             the kernel drops the part of a burst that does not fit",
            size(wanted)
        ),
        format!("sysctl -w net.core.rmem_max={wanted}, and keep that in /etc/sysctl.d"),
    ))
}

fn open_files(config: &Config, host: &Host) -> Option<Finding> {
    let connections = config.max_connections;
    let sockets = |feed: &Feed| feed.lines().count() + usize::from(feed.rerequest().is_some());
    let own = OWN_DESCRIPTORS + config.store.as_ref().map_or(0, |_| STORE_DESCRIPTORS);
    let wanted = connections + config.feeds.iter().map(sockets).sum::<usize>() + own;
    let limit = host.open_files.filter(|&limit| limit < wanted)?;
    Some(Finding::warning(
        format!(
            "the limit on open files is {limit}, too few for max_connections of {connections}; \
             clients past it are refused"
        ),
        format!("LimitNOFILE={wanted} in the unit, ulimit -n {wanted}, or lower max_connections"),
    ))
}

fn cores(config: &Config, host: &Host, plans: &[ThreadPlan]) -> Option<Finding> {
    let pinned: HashSet<_> = plans.iter().filter_map(|thread| thread.core).collect();
    let (threads, cores) =
        (plans.len(), if pinned.is_empty() { host.cores.len() } else { pinned.len() });
    if threads > cores {
        return Some(Finding::warning(
            format!("{threads} threads share {cores} cores, and will wait for each other"),
            "give cores one for each thread, or lower receivers and workers",
        ));
    }
    // The other threads keep to the inherited mask, which isolated cores are not in.
    let fills_the_mask = match pinned.is_empty() {
        true => threads >= host.cores.len(),
        false => host.cores.iter().all(|core| pinned.contains(core)),
    };
    (config.idle == Idle::Spin && fills_the_mask).then(|| {
        Finding::warning(
            format!(
                "idle is spin, which fills all {threads} cores that this process may use; \
                 control threads and the kernel's network processing will wait"
            ),
            "leave a core out of cores, or set idle to park",
        )
    })
}

fn cpu_quota(config: &Config, host: &Host, threads: usize) -> Option<Finding> {
    // Spinning threads use all of their share, and leave the others none.
    let wanted = threads + usize::from(config.idle == Idle::Spin);
    let quota = host.cpu_quota.filter(|&quota| quota < wanted as f64)?;
    Some(Finding::warning(
        format!(
            "the CPU quota is {quota:.2} cores for {threads} threads; once it is used up, \
             the kernel stops them all and feeds overflow"
        ),
        format!("raise the quota (CPUQuota, --cpus) to {wanted} cores, or name fewer in cores"),
    ))
}

fn memory(config: &Config, host: &Host) -> Option<Finding> {
    // Subscriptions, sockets and the rest of the host need room too.
    let store = config.store.as_ref().map_or(0, |_| config.max_memory_store);
    let memory =
        host.memory_bytes.filter(|&memory| memory / 4 * 3 < config.total_buffer + store)?;
    let (setting, bytes) = match store > config.total_buffer {
        true => ("max_memory_store", store),
        false => ("total_buffer", config.total_buffer),
    };
    Some(Finding::warning(
        format!(
            "{setting} is {}, with {} of memory; clients could get the server killed",
            size(bytes),
            size(memory)
        ),
        format!("lower {setting}, leave it to its default, or give the server more memory"),
    ))
}

fn size(bytes: usize) -> ByteSize {
    ByteSize::b(bytes as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shortage_is_found_and_plenty_is_not() {
        let config = Config::new()
            .feed("udp://127.0.0.1:1".parse().unwrap())
            .listen(([127, 0, 0, 1], 0).into())
            .receivers(1)
            .idle(Idle::Spin);
        let roomy = || Host { cores: vec![0, 1, 2], ..Host::default() };
        assert_eq!(examine(&config, &roomy()), []);
        for (host, words) in [
            (Host { rmem_max_bytes: Some(212_992), ..roomy() }, "net.core.rmem_max=16777216"),
            (Host { open_files: Some(1024), ..roomy() }, "LimitNOFILE=65665"),
            (Host { cores: vec![0], ..roomy() }, "2 threads share 1"),
            (Host { cores: vec![0, 1], ..roomy() }, "set idle to park"),
            (Host { cpu_quota: Some(2.0), ..roomy() }, "to 3 cores"),
            (Host { memory_bytes: Some(1 << 30), ..roomy() }, "lower total_buffer"),
        ] {
            let findings = examine(&config, &host);
            assert!(findings.len() == 1 && findings[0].to_string().contains(words), "{findings:?}");
        }
    }
}

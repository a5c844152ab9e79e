//! Decides which threads there are, what each does, and where it runs.

use super::Config;

/// What a thread does when it has no work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Idle {
    /// It sleeps in the kernel, and an idle engine uses no CPU.
    #[default]
    Park,
    /// It keeps polling. That saves the wake-up, and costs a whole core for each thread. It also
    /// makes the [buffer take its memory at the start](Config::prefault_buffer).
    Spin,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ThreadPlan {
    pub(crate) name: String,
    pub(crate) core: Option<usize>,
    pub(crate) reads_feeds: bool,
    pub(crate) serves_clients: bool,
}

pub(crate) fn plan(config: &Config, cores: &[Option<usize>]) -> Vec<ThreadPlan> {
    let feeds = &config.feeds;
    let listens = config.has_connections();
    let is_automatic = config.receivers.is_none() && config.workers.is_none();
    if is_automatic && cores.len() == 1 && listens && !feeds.is_empty() {
        let (name, core) = ("lc-shared".to_owned(), cores[0]);
        return vec![ThreadPlan { name, core, reads_feeds: true, serves_clients: true }];
    }
    let cores_for_workers =
        if listens { config.workers.unwrap_or(cores.len().div_ceil(2)) } else { 0 };
    let receivers = config.receivers.unwrap_or(cores.len().saturating_sub(cores_for_workers));
    let receivers = receivers.max(1).min(feeds.len());
    let workers = config.workers.unwrap_or(cores.len().saturating_sub(receivers).max(1));
    let workers = if listens { workers } else { 0 };
    let thread = |index: usize| {
        let core = index.checked_rem(cores.len()).and_then(|index| cores[index]);
        let name = match index.checked_sub(receivers) {
            None => format!("lc-receiver-{index}"),
            Some(worker) => format!("lc-worker-{worker}"),
        };
        // Without receivers, the first worker reads the feeds that a reload brings.
        ThreadPlan {
            name,
            core,
            reads_feeds: index < receivers.max(1),
            serves_clients: index >= receivers,
        }
    };
    (0..receivers + workers).map(thread).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(feeds: u16, cores: usize) -> Config {
        let feed = |port| format!("udp://127.0.0.1:{port}").parse().unwrap();
        (1..=feeds).map(feed).fold(Config::new(), Config::feed).cores(0..cores)
    }

    fn describe(config: Config) -> String {
        let threads =
            plan(&config, &config.cores.listed().iter().copied().map(Some).collect::<Vec<_>>());
        let text = |t: &ThreadPlan| format!("{}@{:?}", &t.name[3..], t.core);
        threads.iter().map(text).collect::<Vec<_>>().join(" ").replace("Some", "")
    }

    #[test]
    fn threads_follow_the_feeds_and_the_cores() {
        let server = |feeds, cores| config(feeds, cores).listen(([127, 0, 0, 1], 0).into());
        assert_eq!(describe(server(2, 1)), "shared@(0)");
        assert_eq!(describe(server(0, 2)), "worker-0@(0) worker-1@(1)");
        assert_eq!(describe(server(2, 0)), "receiver-0@None worker-0@None");
        assert_eq!(describe(server(1, 3)), "receiver-0@(0) worker-0@(1) worker-1@(2)");
        assert_eq!(
            describe(server(3, 4)),
            "receiver-0@(0) receiver-1@(1) worker-0@(2) worker-1@(3)"
        );
        assert_eq!(
            describe(server(2, 1).receivers(9)),
            "receiver-0@(0) receiver-1@(0) worker-0@(0)"
        );
        assert_eq!(describe(config(2, 2)), "receiver-0@(0) receiver-1@(1)");
        assert_eq!(describe(config(0, 2)), "");
    }
}

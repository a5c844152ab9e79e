//! Work that waits for the disk, done on other threads.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crossbeam::channel::{self, Receiver, Sender};

use crate::supervisor::{Supervisor, lock};

/// Syncs of different streams overlap, so that the file system can merge them.
const SYNC_THREADS: usize = 4;

/// Work that is done by whoever gets to it first: a thread of the pool, or its owner.
pub(super) struct Task<T>(Arc<Mutex<State<T>>>);

struct State<T> {
    work: Option<Box<dyn FnOnce() -> T + Send>>,
    outcome: Option<T>,
}

pub(super) trait Job: Send + Sync {
    fn run(&self);
}

impl<T: Send> Job for Mutex<State<T>> {
    fn run(&self) {
        let mut state = lock(self);
        if let Some(work) = state.work.take() {
            state.outcome = Some(work());
        }
    }
}

impl<T: Send + 'static> Task<T> {
    pub(super) fn start(queue: &Queue, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let state = Arc::new(Mutex::new(State { work: Some(Box::new(work)), outcome: None }));
        // Once the store has closed, the work is left for `collect`.
        let _ = queue.send(Some(state.clone()));
        Self(state)
    }

    /// Takes the task out of `slot` if it has ended, and gives its outcome.
    pub(super) fn collect(slot: &mut Option<Self>, wait: bool) -> Option<T> {
        let task = slot.as_ref()?;
        let outcome = if wait {
            task.0.run();
            lock(&task.0).outcome.take().expect("a task of the store panicked")
        } else {
            task.0.try_lock().ok()?.outcome.take()?
        };
        *slot = None;
        Some(outcome)
    }
}

/// `None` ends the thread that receives it.
pub(super) type Queue = Sender<Option<Arc<dyn Job>>>;

/// A stream has at most one task in each, so neither needs a bound.
#[derive(Clone)]
pub(super) struct Queues {
    pub(super) syncs: Queue,
    /// Checkpoints and compactions, which no acknowledgement should wait behind.
    pub(super) maintenance: Queue,
}

pub(super) type Jobs = Receiver<Option<Arc<dyn Job>>>;

pub(super) struct Pool {
    pub(super) queues: Queues,
    threads: Vec<(Queue, JoinHandle<()>)>,
}

impl Pool {
    /// Starts threads that call `wake` after each task.
    pub(super) fn start(
        supervisor: &Supervisor,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> io::Result<Self> {
        let (mut pool, [syncs, maintenance]) = Self::without_threads();
        let mut spawn = |name: &str, queue: Queue, jobs: Jobs| {
            let wake = wake.clone();
            let work = move || {
                while let Ok(Some(job)) = jobs.recv() {
                    job.run();
                    wake();
                }
            };
            supervisor.spawn(name, work).map(|thread| pool.threads.push((queue, thread)))
        };
        for index in 0..SYNC_THREADS {
            spawn(&format!("lc-sync-{index}"), pool.queues.syncs.clone(), syncs.clone())?;
        }
        spawn("lc-compact", pool.queues.maintenance.clone(), maintenance)?;
        Ok(pool)
    }

    /// Also returns the far ends of the queues: that of syncs, and that of maintenance.
    pub(super) fn without_threads() -> (Self, [Jobs; 2]) {
        let [(syncs, sync_jobs), (maintenance, maintenance_jobs)] =
            [(); 2].map(|()| channel::unbounded());
        let pool = Self { queues: Queues { syncs, maintenance }, threads: Vec::new() };
        (pool, [sync_jobs, maintenance_jobs])
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for (queue, _) in &self.threads {
            let _ = queue.send(None);
        }
        for (_, thread) in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

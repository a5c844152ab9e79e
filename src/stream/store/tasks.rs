//! Work that waits for the disk, done on other threads.

use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crossbeam::channel::{self, Receiver, Sender};

use super::files::lock;
use crate::crew::Crew;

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
        // Once the store has closed, the work is left for `wait`.
        let _ = queue.send(Some(state.clone()));
        Self(state)
    }

    pub(super) fn wait(&self) {
        self.0.run();
    }

    /// Takes the task out of `slot` if it has ended, and gives its outcome.
    pub(super) fn collect(slot: &mut Option<Self>, wait: bool) -> Option<T> {
        let task = slot.as_ref()?;
        let outcome = if wait {
            task.wait();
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
    pub(super) chores: Queue,
}

pub(super) struct Pool {
    pub(super) queues: Queues,
    threads: Vec<(Queue, JoinHandle<()>)>,
}

impl Pool {
    /// Starts threads that call `wake` after each task.
    pub(super) fn start(crew: &Crew, wake: Arc<dyn Fn() + Send + Sync>) -> io::Result<Self> {
        let ((syncs, sync_jobs), (chores, chore_jobs)) =
            (channel::unbounded(), channel::unbounded());
        let queues = Queues { syncs: syncs.clone(), chores: chores.clone() };
        let mut pool = Self::without_threads(queues);
        for index in 0..SYNC_THREADS {
            let thread = spawn(crew, &format!("lc-sync-{index}"), sync_jobs.clone(), wake.clone())?;
            pool.threads.push((syncs.clone(), thread));
        }
        pool.threads.push((chores, spawn(crew, "lc-compact", chore_jobs, wake)?));
        Ok(pool)
    }

    pub(super) fn without_threads(queues: Queues) -> Self {
        Self { queues, threads: Vec::new() }
    }
}

fn spawn(
    crew: &Crew,
    name: &str,
    jobs: Receiver<Option<Arc<dyn Job>>>,
    wake: Arc<dyn Fn() + Send + Sync>,
) -> io::Result<JoinHandle<()>> {
    crew.spawn(name, move || {
        while let Ok(Some(job)) = jobs.recv() {
            job.run();
            wake();
        }
    })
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

//! Where work that waits for the disk is done, so that tasks need not wait with it.

use std::io;
use std::sync::mpsc;

pub type Job = Box<dyn FnOnce() + Send>;

/// The simulation has its own, with no threads.
pub trait Offload: Send + Sync {
    fn start(&self, job: Job);
}

impl dyn Offload {
    /// Dropping the future does not stop the job.
    pub async fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, outcome) = tokio::sync::oneshot::channel();
        self.start(Box::new(move || drop(done.send(job()))));
        match outcome.await {
            Ok(outcome) => outcome,
            // The runtime is shutting down, and will drop this task too.
            Err(_) => std::future::pending().await,
        }
    }
}

/// The runtime's threads for blocking work.
pub struct Pool;

impl Offload for Pool {
    fn start(&self, job: Job) {
        tokio::task::spawn_blocking(job);
    }
}

/// A thread of its own, for jobs that must not queue behind others.
pub struct Lane(mpsc::Sender<Job>);

impl Lane {
    pub fn spawn(name: &str) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::Builder::new().name(name.into()).spawn(|| jobs.into_iter().for_each(|job| job()))?;
        Ok(Self(sender))
    }
}

impl Offload for Lane {
    fn start(&self, job: Job) {
        self.0.send(job).expect("the thread lives as long as this");
    }
}

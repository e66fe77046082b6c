//! Clients that run side by side.

use apogee_client::Error;
use tokio::task::{JoinError, JoinSet};

/// Stopped when dropped. A panic in one of them becomes the trial's own.
#[derive(Default)]
pub struct Tasks(JoinSet<Result<(), Error>>);

impl Tasks {
    pub fn spawn(&mut self, client: impl Future<Output = Result<(), Error>> + Send + 'static) {
        self.0.spawn(client);
    }

    /// Asserts that none has failed so far.
    pub fn check(&mut self) {
        while let Some(ended) = self.0.try_join_next() {
            outcome(ended).unwrap();
        }
    }

    /// Waits for all of them to succeed.
    pub async fn finish(mut self) {
        while let Some(ended) = self.0.join_next().await {
            outcome(ended).unwrap();
        }
    }

    /// Stops those that still run. After a crash, a broken connection is no failure.
    pub async fn abandon(mut self) {
        self.0.abort_all();
        while let Some(ended) = self.0.join_next().await {
            match outcome(ended) {
                Ok(()) | Err(Error::Broken(_)) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }
}

fn outcome(ended: Result<Result<(), Error>, JoinError>) -> Result<(), Error> {
    ended.unwrap_or_else(|error| {
        error.try_into_panic().map_or(Ok(()), |panic| std::panic::resume_unwind(panic))
    })
}

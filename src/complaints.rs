//! Warnings that clients can cause, and so could flood the log with.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: usize = 200;

#[derive(Default)]
pub struct Complaints(Mutex<(Option<Instant>, HashSet<String>)>);

impl Complaints {
    pub fn about(&self, client: SocketAddr, text: impl Display) {
        self.log(format!("client {}: {text}", client.ip().to_canonical()));
    }

    /// Logs `text`, unless it has been logged this minute.
    pub fn log(&self, text: String) {
        let (started, logged) = &mut *self.0.lock();
        if started.is_none_or(|started| started.elapsed() >= PERIOD) {
            *started = Some(Instant::now());
            logged.clear();
        }
        if logged.len() < LINES_PER_PERIOD && !logged.contains(&text) {
            tracing::warn!("{text}");
            logged.insert(text);
            if logged.len() == LINES_PER_PERIOD {
                tracing::warn!("further warnings about clients are left out for the rest of this minute");
            }
        }
    }
}

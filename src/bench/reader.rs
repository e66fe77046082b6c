//! The reading side of a round. Like a push consumer, it has at most one pull open for each queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use apogee_client::{Connection, Pull, Response};
use apogee_wire::message::{Message, properties};
use hdrhistogram::Histogram;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::workload::Reading;
use super::{Run, SILENCE, histogram, join};

pub const CONNECTIONS: usize = 4;
/// On each connection, unless every queue must be polled.
const PULLS_IN_FLIGHT: usize = 64;
const MESSAGES_PER_PULL: u32 = 32;
const WAIT: Duration = Duration::from_secs(15);
/// Rebuilding a message's properties costs more than comparing its body, so a sample is checked.
const PROPERTIES_CHECKED_ONE_IN: u64 = 61;

/// Where each queue ends, once the senders have finished.
type Ends = watch::Receiver<Option<Vec<u64>>>;

pub struct Read {
    /// For each queue, the ids in order from its start.
    pub ids: Vec<Vec<u64>>,
    pub latency: Histogram<u64>,
}

struct Cursor {
    queue: usize,
    next: u64,
    ids: Vec<u64>,
    pulled_at: Instant,
}

pub async fn read(
    run: &Arc<Run>,
    connections: Vec<Connection>,
    starts: &[u64],
    ends: Ends,
) -> anyhow::Result<Read> {
    let mut tasks = JoinSet::new();
    for (number, connection) in connections.into_iter().enumerate() {
        let queues = starts.iter().enumerate().skip(number).step_by(CONNECTIONS);
        let cursors =
            queues.map(|(queue, &next)| Cursor { queue, next, ids: Vec::new(), pulled_at: Instant::now() });
        tasks.spawn(read_queues(run.clone(), connection, cursors.collect(), ends.clone()));
    }
    let mut all = Read { ids: vec![Vec::new(); starts.len()], latency: histogram() };
    join(tasks, |(cursors, latency)| {
        cursors.into_iter().for_each(|cursor| all.ids[cursor.queue] = cursor.ids);
        all.latency += latency;
    })
    .await?;
    Ok(all)
}

async fn read_queues(
    run: Arc<Run>,
    mut connection: Connection,
    mut cursors: Vec<Cursor>,
    mut known_ends: Ends,
) -> anyhow::Result<(Vec<Cursor>, Histogram<u64>)> {
    let live = run.workload.reading == Reading::Alongside;
    let window = if live { cursors.len() } else { PULLS_IN_FLIGHT };
    // A pull's `opaque` is its cursor's place.
    let (mut idle, mut in_flight) = ((0..cursors.len()).collect::<VecDeque<_>>(), 0);
    let (mut latency, mut ends) = (histogram(), known_ends.borrow_and_update().clone());
    loop {
        let finished = |cursor: &Cursor| ends.as_ref().is_some_and(|ends| cursor.next >= ends[cursor.queue]);
        while in_flight < window
            && let Some(place) = idle.pop_front()
        {
            let cursor = &mut cursors[place];
            if !finished(cursor) {
                let ((topic, queue), offset) = (run.queue(cursor.queue), cursor.next);
                let (max_messages, wait, commit) = (MESSAGES_PER_PULL, WAIT, Some(offset));
                connection.pull(
                    place as i32,
                    Pull { group: "bench", topic, queue, offset, max_messages, tags: "*", wait, commit },
                );
                (cursor.pulled_at, in_flight) = (Instant::now(), in_flight + 1);
            }
        }
        if in_flight == 0 || live && cursors.iter().all(finished) {
            return Ok((cursors, latency));
        }

        let exchange = connection.exchange(|response: Response| {
            let place = response.header.opaque as usize;
            let cursor = cursors.get_mut(place).context("the broker answered a pull that was not made")?;
            let (now, before, mut pulled) = (Instant::now(), cursor.next, response.pulled()?);
            for message in &mut pulled {
                let sent_at = cursor.take(&run, &message?)?;
                if live {
                    latency += (now - sent_at).as_micros() as u64;
                }
            }
            ensure!(
                pulled.next == cursor.next,
                "the broker moved queue {} from offset {} to {}",
                cursor.queue,
                cursor.next,
                pulled.next
            );
            let owed = ends.as_ref().is_some_and(|ends| before < ends[cursor.queue]);
            let waited_in_vain = cursor.next == before && now - cursor.pulled_at >= WAIT;
            ensure!(
                !(owed && waited_in_vain),
                "queue {} lacks the acknowledged offset {before}",
                cursor.queue
            );
            if !live {
                latency += (now - cursor.pulled_at).as_micros() as u64;
                run.progress.inc(cursor.next - before);
            }
            idle.push_back(place);
            in_flight -= 1;
            Ok(())
        });
        tokio::select! {
            biased;
            Ok(()) = known_ends.changed(), if ends.is_none() => ends.clone_from(&known_ends.borrow()),
            outcome = tokio::time::timeout(SILENCE, exchange) => outcome.context("the broker stopped answering")??,
        }
    }
}

impl Cursor {
    /// Checks the next message of the queue, and gives the time that it was sent.
    fn take(&mut self, run: &Run, message: &Message) -> anyhow::Result<Instant> {
        let place = || format!("offset {} of queue {}", self.next, self.queue);
        let in_place =
            (message.topic, message.queue) == run.queue(self.queue) && message.queue_offset == self.next;
        ensure!(in_place, "a pull of {} gave another message", place());
        let (id, sent_at) = run
            .bodies
            .verify(message.body.bytes())
            .with_context(|| format!("the body at {} is damaged", place()))?;
        if id.is_multiple_of(PROPERTIES_CHECKED_ONE_IN) {
            let mut sent = String::new();
            run.bodies.properties(&mut sent, id);
            let kept = |name| properties::get(message.properties, name) == properties::get(&sent, name);
            let names = [properties::KEYS, properties::UNIQUE_ID, properties::TAGS];
            ensure!(names.into_iter().all(kept), "the properties at {} are damaged", place());
        }
        self.ids.push(id);
        self.next += 1;
        Ok(sent_at)
    }
}

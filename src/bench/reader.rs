//! The reading side of a round. Like a push consumer, it has at most one pull open for each queue.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use apogee_client::{Connection, Filter, Pull, Response};
use apogee_wire::body::{LockRequest, Queue};
use apogee_wire::message::{Message, properties};
use hdrhistogram::Histogram;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::body::RARE_TAG;
use super::workload::{Reader, Reading};
use super::{BROKER_NAME, GROUP, Run, SILENCE, histogram, join, popper};

pub const CONNECTIONS: usize = 4;
/// On each connection, unless every queue must be polled.
const PULLS_IN_FLIGHT: usize = 64;
pub const MESSAGES_PER_PULL: u32 = 32;
const WAIT: Duration = Duration::from_secs(15);
/// Rebuilding a message's properties costs more than comparing its body, so a sample is checked.
const PROPERTIES_CHECKED_ONE_IN: u64 = 61;

/// Stands among the ids for a message that the filter passed over.
pub const PASSED: u64 = u64::MAX;

/// Where each queue ends, once the senders have finished.
type Ends = watch::Receiver<Option<Vec<u64>>>;

pub struct Read {
    /// For each queue, the ids in order from its start.
    pub ids: Vec<Vec<u64>>,
    pub latency: Histogram<u64>,
}

pub struct Cursor {
    pub queue: usize,
    pub next: u64,
    ids: Vec<u64>,
    pub asked_at: Instant,
}

pub async fn read(
    run: &Arc<Run>,
    connections: Vec<Connection>,
    starts: &[u64],
    ends: Ends,
) -> anyhow::Result<Read> {
    let mut tasks = JoinSet::new();
    // Every round POPs the backlog as a new group.
    let new_group = format!("{GROUP}-{:08x}", fastrand::u32(..));
    for (number, connection) in connections.into_iter().enumerate() {
        let queues = starts.iter().enumerate().skip(number).step_by(CONNECTIONS);
        let cursors =
            queues.map(|(queue, &next)| Cursor { queue, next, ids: Vec::new(), asked_at: Instant::now() });
        if run.workload.reader == Reader::Pop {
            let ends = ends.borrow().clone().expect("the backlog is stored");
            tasks.spawn(popper::pop_queues(
                run.clone(),
                connection,
                cursors.collect(),
                ends,
                new_group.clone(),
            ));
        } else {
            tasks.spawn(read_queues(run.clone(), connection, cursors.collect(), ends.clone()));
        }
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
    let filter = match run.workload.reader {
        Reader::Tags => Filter::Tags(RARE_TAG),
        Reader::Sql => Filter::Sql(&format!("TAGS = '{RARE_TAG}' AND KEYS IS NOT NULL")),
        _ => Filter::Tags("*"),
    };
    if run.workload.reader == Reader::Ordered {
        lock(&run, &mut connection, &cursors).await?;
    }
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
                    Pull { group: GROUP, topic, queue, offset, max_messages, filter, wait, commit },
                );
                (cursor.asked_at, in_flight) = (Instant::now(), in_flight + 1);
            }
        }
        if in_flight == 0 || live && cursors.iter().all(finished) {
            return Ok((cursors, latency));
        }

        let exchange = connection.exchange(|response: Response| {
            let place = response.header.opaque as usize;
            let cursor = cursors.get_mut(place).context("the broker answered a pull that was not made")?;
            let (now, before, pulled) = (Instant::now(), cursor.next, response.pulled()?);
            for message in pulled.messages {
                let sent_at = cursor.take(&run, &message?)?;
                if live {
                    latency += (now - sent_at).saturating_sub(run.workload.delay()).as_micros() as u64;
                }
            }
            cursor.pass_to(&run, pulled.next);
            ensure!(
                pulled.next == cursor.next,
                "the broker moved queue {} from offset {} to {}",
                cursor.queue,
                cursor.next,
                pulled.next
            );
            let owed = ends.as_ref().is_some_and(|ends| before < ends[cursor.queue]);
            let waited_in_vain = cursor.next == before && now - cursor.asked_at >= WAIT;
            ensure!(
                !(owed && waited_in_vain && run.workload.delay().is_zero()),
                "queue {} lacks the acknowledged offset {before}",
                cursor.queue
            );
            if !live {
                latency += (now - cursor.asked_at).as_micros() as u64;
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

async fn lock(run: &Run, connection: &mut Connection, cursors: &[Cursor]) -> anyhow::Result<()> {
    let queue = |cursor: &Cursor| {
        let (topic, queue) = run.queue(cursor.queue);
        Queue { broker_name: BROKER_NAME.into(), queue_id: queue as i32, topic: topic.into() }
    };
    let request = LockRequest {
        consumer_group: GROUP.into(),
        client_id: GROUP.into(),
        mq_set: cursors.iter().map(queue).collect(),
    };
    ensure!(connection.lock(&request).await?.len() == cursors.len(), "the broker did not grant every lock");
    Ok(())
}

impl Cursor {
    /// Only a filter may skip offsets. The audit tells whether it skipped the right ones.
    fn pass_to(&mut self, run: &Run, offset: u64) {
        if run.workload.is_filtered() && offset > self.next {
            self.ids.extend((self.next..offset).map(|_| PASSED));
            self.next = offset;
        }
    }

    /// Checks the next message of the queue, and gives the time that it was sent.
    pub fn take(&mut self, run: &Run, message: &Message) -> anyhow::Result<Instant> {
        self.pass_to(run, message.queue_offset);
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

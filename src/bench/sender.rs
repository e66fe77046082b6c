//! The sending side of a round.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use apogee_client::{Acknowledgement, Connection, Error, Outgoing, Response};
use apogee_wire::code::response;
use apogee_wire::message::{BatchItem, properties as names};
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

use super::workload::{Extent, Kind, Workload};
use super::{BROKER_NAME, GROUP, Run, SILENCE, histogram, join};

/// One acknowledged request, whose messages have consecutive ids and offsets.
pub struct Receipt {
    pub queue: usize,
    pub offset: u64,
    pub id: u64,
    pub count: u32,
}

pub struct Sent {
    pub receipts: Vec<Receipt>,
    /// Messages that the broker refused.
    pub failures: u64,
    pub latency: Histogram<u64>,
}

impl Sent {
    pub fn new() -> Self {
        Self { receipts: Vec::new(), failures: 0, latency: histogram() }
    }

    pub fn messages(&self) -> u64 {
        self.receipts.iter().map(|receipt| u64::from(receipt.count)).sum()
    }

    /// Where each queue ends now, given where they began.
    pub fn ends(&self, kind: Kind, starts: &[u64]) -> Vec<u64> {
        let mut ends = starts.to_vec();
        for &Receipt { queue, offset, count, .. } in &self.receipts {
            let first = if kind == Kind::Plain { offset } else { ends[queue] };
            ends[queue] = ends[queue].max(first + u64::from(count));
        }
        ends
    }
}

pub async fn send(run: &Arc<Run>, connections: Vec<Connection>) -> anyhow::Result<Sent> {
    let Workload { extent, batch, connections: count, .. } = run.workload;
    let started = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?);
    let mut tasks = JoinSet::new();
    for (number, connection) in connections.into_iter().enumerate() {
        let (requests, deadline) = match extent {
            Extent::Time(duration) => (u64::MAX, Some(started.0 + duration)),
            Extent::Messages(messages) => {
                ((messages.div_ceil(batch.into()) + number as u64) / count as u64, None)
            }
        };
        let sender = Sender {
            run: run.clone(),
            connection,
            next_queue: number * run.queue_count() / count,
            properties: String::new(),
            body: Vec::new(),
            started,
        };
        tasks.spawn(sender.run(requests, deadline));
    }
    let mut all = Sent::new();
    join(tasks, |sent| {
        all.receipts.extend(sent.receipts);
        all.failures += sent.failures;
        all.latency += sent.latency;
    })
    .await?;
    Ok(all)
}

struct Sender {
    run: Arc<Run>,
    connection: Connection,
    next_queue: usize,
    properties: String,
    body: Vec<u8>,
    /// The round's start, on both clocks.
    started: (Instant, Duration),
}

struct InFlight {
    queue: usize,
    id: u64,
    sent_at: Instant,
    /// Once a half message is stored, its seat waits for its commit.
    half: Option<Acknowledgement>,
}

impl Sender {
    async fn run(mut self, mut requests: u64, deadline: Option<Instant>) -> anyhow::Result<Sent> {
        let Workload { in_flight, batch, rate, kind, connections, .. } = self.run.workload;
        let gap = rate.map(|rate| Duration::from_secs(connections as u64) * batch / rate);
        // A request's `opaque` is its seat.
        let mut seats: Vec<Option<InFlight>> = (0..in_flight).map(|_| None).collect();
        let mut free: Vec<usize> = (0..in_flight).collect();
        let (mut sent, mut due, mut first_refusal) = (Sent::new(), Instant::now(), None);
        let mut to_commit: Vec<usize> = Vec::new();
        loop {
            for seat in to_commit.drain(..) {
                let Some(InFlight { queue, half: Some(half), .. }) = seats[seat] else {
                    unreachable!("it has its half")
                };
                self.connection.commit(seat as i32, GROUP, self.run.queue(queue).0, half);
            }
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                requests = 0;
            }
            while requests > 0
                && (gap.is_none() || due <= now)
                && let Some(seat) = free.pop()
            {
                // A paced message is timed from when it was due, so that a stall cannot hide its own cost.
                seats[seat] = Some(self.queue_request(seat as i32, if gap.is_some() { due } else { now }));
                (requests, due) = (requests - 1, due + gap.unwrap_or_default());
            }
            if requests == 0 && free.len() == in_flight {
                break;
            }

            let (paced, acknowledged) =
                (gap.is_some() && requests > 0 && !free.is_empty(), sent.receipts.len());
            let mut answered_at = None;
            let exchange = self.connection.exchange(|response: Response| {
                let seat = response.header.opaque as usize;
                let request = seats
                    .get_mut(seat)
                    .and_then(Option::take)
                    .context("the broker answered a request twice")?;
                let InFlight { queue, id, sent_at, half } = request;
                let outcome =
                    half.map_or_else(|| response.acknowledgement(), |half| response.check().map(|()| half));
                // A commit that finds the broker busy is made again, as a check would have it made.
                let uncommitted = match (half, &outcome) {
                    (None, Ok(stored)) if kind == Kind::Transaction => Some(*stored),
                    (Some(half), Err(Error::Refused { code: response::BUSY, .. })) => Some(half),
                    _ => None,
                };
                if uncommitted.is_some() {
                    seats[seat] = Some(InFlight { half: uncommitted, ..request });
                    to_commit.push(seat);
                    return Ok(());
                }
                free.push(seat);
                match outcome {
                    Ok(acknowledgement) => {
                        sent.receipts.push(Receipt {
                            queue,
                            offset: acknowledgement.offset,
                            id,
                            count: batch,
                        });
                        sent.latency +=
                            (*answered_at.get_or_insert_with(Instant::now) - sent_at).as_micros() as u64;
                    }
                    Err(refusal @ Error::Refused { .. }) => {
                        sent.failures += u64::from(batch);
                        first_refusal.get_or_insert(refusal);
                    }
                    Err(error) => return Err(error.into()),
                }
                anyhow::Ok(())
            });
            tokio::select! {
                biased;
                outcome = tokio::time::timeout(SILENCE, exchange) => outcome.context("the broker stopped answering")??,
                () = spin_until(due), if paced => {}
            }
            self.run.progress.inc((sent.receipts.len() - acknowledged) as u64 * u64::from(batch));
        }
        if let Some(refusal) = first_refusal {
            ensure!(!sent.receipts.is_empty(), refusal);
            self.run
                .progress
                .suspend(|| tracing::warn!("{} messages failed; for the first, {refusal}", sent.failures));
        }
        Ok(sent)
    }

    fn queue_request(&mut self, opaque: i32, mut sent_at: Instant) -> InFlight {
        let Self { run, connection, next_queue, properties, body, started } = self;
        let (number, count) =
            (std::mem::replace(next_queue, (*next_queue + 1) % run.queue_count()), run.workload.batch);
        let ((topic, queue), id) = (run.queue(number), run.take_ids(count));
        let header = Outgoing {
            group: GROUP,
            broker_name: BROKER_NAME,
            transactional: run.workload.kind == Kind::Transaction,
            topic,
            queue,
            properties: "WAIT\u{1}true\u{2}",
            batch: count > 1,
        };
        if header.batch {
            connection.send(opaque, header, |out| {
                for id in id..id + u64::from(count) {
                    body.clear();
                    run.bodies.write(body, id, sent_at);
                    run.bodies.properties(properties, id);
                    BatchItem { flag: 0, body, properties }.encode(out);
                }
            });
        } else {
            run.bodies.properties(properties, id);
            match run.workload.kind {
                Kind::Plain => {}
                Kind::Timer { delay, together: false } => {
                    names::push(properties, names::TIMER_DELAY_MS, &delay.as_millis().to_string())
                }
                Kind::Timer { delay, together: true } => {
                    names::push(
                        properties,
                        names::TIMER_DELIVER_AT_MS,
                        &(started.1 + delay).as_millis().to_string(),
                    );
                    sent_at = started.0;
                }
                Kind::Transaction => {
                    names::push(properties, names::HALF_MESSAGE, "true");
                    names::push(properties, names::PRODUCER_GROUP, GROUP);
                }
            }
            connection
                .send(opaque, Outgoing { properties, ..header }, |out| run.bodies.write(out, id, sent_at));
        }
        InFlight { queue: number, id, sent_at, half: None }
    }
}

/// The runtime's timers tick once a millisecond, which would turn a steady rate into bursts.
async fn spin_until(due: Instant) {
    while Instant::now() < due {
        tokio::task::yield_now().await;
    }
}

//! Sending, and deciding transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use apogee_client::{Error, Outgoing};
use apogee_wire::message::properties;
use foldhash::HashMap;
use tokio::time::{Instant, sleep, sleep_until};

use super::body::Stamp;
use super::{Client, KIB, Kind, Queue, patiently};
use crate::harness::outgoing;

const PRODUCERS: &str = "p";

static NEXT_SERIES: AtomicU32 = AtomicU32::new(1);

#[derive(Clone)]
pub struct Traffic {
    /// Taken in turn.
    pub queues: Arc<[Queue]>,
    pub kind: Kind,
    pub body_bytes: fn() -> u64,
    /// Whether messages have a key and a unique id.
    pub keyed: bool,
    /// The most sends in flight.
    pub window: usize,
    pub per_second: f64,
    /// It ends with the count or the duration, whichever runs out first.
    pub count: u64,
    pub duration: Duration,
}

impl Traffic {
    /// Plain messages of 1 KiB, as fast as they are taken.
    pub fn new(queues: &[Queue], count: u64) -> Self {
        Self {
            queues: queues.into(),
            kind: Kind::Plain,
            body_bytes: || KIB,
            keyed: false,
            window: 256,
            per_second: f64::INFINITY,
            count,
            duration: Duration::from_secs(4 * 3600),
        }
    }

    /// Keyed messages at a steady rate.
    pub fn paced(queues: &[Queue], per_second: u64, seconds: u64) -> Self {
        Self { keyed: true, per_second: per_second as f64, ..Self::new(queues, per_second * seconds) }
    }

    fn properties(&self, number: u32) -> String {
        let mut text = String::new();
        let mut push = |name, value: &str| properties::push(&mut text, name, value);
        if self.keyed {
            push(properties::KEYS, &format!("key-{number}"));
            push(properties::UNIQUE_ID, &format!("{number:032X}"));
        }
        match self.kind {
            Kind::Plain => {}
            Kind::Timer => push(properties::TIMER_DELAY_MS, &fastrand::u32(1..3000).to_string()),
            Kind::Transaction => {
                push(properties::HALF_MESSAGE, "true");
                push(properties::PRODUCER_GROUP, PRODUCERS);
            }
        }
        text
    }
}

impl Client {
    /// After a refusal it sends no more, takes the answers still to come, and gives that refusal.
    /// Those answers must succeed or have the same code.
    pub async fn send(&mut self, traffic: &Traffic) -> Result<(), Error> {
        let (start, kind) = (Instant::now(), traffic.kind);
        let series = if kind == Kind::Plain { NEXT_SERIES.fetch_add(1, Ordering::Relaxed) } else { 0 };
        let due = |sent| start + Duration::from_secs_f64(sent as f64 / traffic.per_second);
        let (mut sent, mut in_flight, mut refusal) = (0, HashMap::default(), None);
        loop {
            let now = Instant::now();
            let goal = if refusal.is_none() && now < start + traffic.duration { traffic.count } else { sent };
            while sent < goal && in_flight.len() < traffic.window && due(sent) <= now {
                let queue = traffic.queues[sent as usize % traffic.queues.len()];
                in_flight.insert(self.queue_send(traffic, queue, series), queue);
                sent += 1;
            }
            if in_flight.is_empty() {
                if sent == goal {
                    return refusal.map_or(Ok(()), |(code, remark)| Err(Error::Refused { code, remark }));
                }
                sleep_until(due(sent)).await;
                continue;
            }
            let exchange = self.connection.exchange(|response| {
                let number = response.header.opaque as u32;
                let queue = in_flight.remove(&number).expect("a send is answered once");
                match response.acknowledgement() {
                    Ok(answer) => self.ledger.lock().acknowledged(number, kind, queue, answer),
                    Err(Error::Refused { code, remark }) => {
                        self.ledger.lock().refused(number);
                        let first = refusal.get_or_insert_with(|| (code, remark.clone()));
                        assert_eq!(first.0, code, "one refusal says {:?}, and another {remark:?}", first.1);
                    }
                    Err(error) => return Err(error),
                }
                Ok(())
            });
            patiently(exchange).await?;
        }
    }

    fn queue_send(&mut self, traffic: &Traffic, queue: Queue, series: u32) -> u32 {
        let number = self.ledger.lock().issue(traffic.kind);
        let message = Outgoing {
            group: PRODUCERS,
            properties: &traffic.properties(number),
            transactional: traffic.kind == Kind::Transaction,
            ..outgoing(queue.topic, queue.id)
        };
        let body = |out: &mut _| Stamp { number, series }.write(queue, (traffic.body_bytes)(), out);
        self.connection.send(number as i32, message, body);
        number
    }

    /// Commits two in three of the open transactions, and rolls back the rest. A decision whose answer
    /// was lost in a crash is repeated, as it would be after a check.
    pub async fn decide(&mut self) -> Result<(), Error> {
        let ledger = self.ledger.clone();
        let open = Vec::from_iter(ledger.lock().undecided.clone());
        self.for_each(
            &open,
            |connection, opaque, (number, (queue, half))| {
                if number.is_multiple_of(3) {
                    connection.roll_back(opaque, PRODUCERS, queue.topic, half);
                } else {
                    ledger.lock().committing(number);
                    connection.commit(opaque, PRODUCERS, queue.topic, half);
                }
            },
            |books, (number, _), response| response.check().map(|()| books.decided(number)),
        )
        .await
    }

    pub async fn producing(mut self, traffic: Traffic) -> Result<(), Error> {
        self.send(&traffic).await
    }

    pub async fn deciding(mut self) -> Result<(), Error> {
        loop {
            self.decide().await?;
            sleep(Duration::from_millis(5)).await;
        }
    }
}

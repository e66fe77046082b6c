//! Reading by POP. Like the Java client, it acknowledges each message in a request of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use apogee_client::{Connection, Pop, Response};
use hdrhistogram::Histogram;

use super::reader::{Cursor, MESSAGES_PER_PULL};
use super::{BROKER_NAME, Run, SILENCE, histogram};

/// With this many unanswered, a connection takes no more messages.
const ACKS_IN_FLIGHT: usize = 256;
/// An ack's `opaque`. A POP's is its cursor's place.
const ACK: i32 = -1;

pub async fn pop_queues(
    run: Arc<Run>,
    mut connection: Connection,
    mut cursors: Vec<Cursor>,
    ends: Vec<u64>,
    group: String,
) -> anyhow::Result<(Vec<Cursor>, Histogram<u64>)> {
    let pop = |cursor: &Cursor| {
        let (topic, queue) = run.queue(cursor.queue);
        Pop {
            group: &group,
            topic,
            queue,
            max_messages: MESSAGES_PER_PULL,
            invisible: Duration::from_secs(300),
            wait: Duration::from_secs(1),
        }
    };
    let (mut idle, mut pops, mut acks) = (Vec::from_iter(0..cursors.len()), 0, 0);
    let (mut latency, mut taken) = (histogram(), Vec::new());
    loop {
        while acks < ACKS_IN_FLIGHT
            && let Some(place) = idle.pop()
        {
            let cursor = &mut cursors[place];
            if cursor.next < ends[cursor.queue] {
                connection.pop(place as i32, pop(cursor));
                (cursor.asked_at, pops) = (Instant::now(), pops + 1);
            }
        }
        if pops + acks == 0 {
            return Ok((cursors, latency));
        }

        let exchange = connection.exchange(|response: Response| {
            if response.header.opaque == ACK {
                acks -= 1;
                return Ok(response.check()?);
            }
            let place = response.header.opaque as usize;
            let cursor = cursors.get_mut(place).context("the broker answered a POP that was not made")?;
            let (first, popped) = (cursor.next, response.popped()?);
            for message in popped.messages {
                cursor.take(&run, &message?)?;
            }
            ensure!(cursor.next > first, "queue {} lacks the acknowledged offset {first}", cursor.queue);
            latency += cursor.asked_at.elapsed().as_micros() as u64;
            taken.push((place, popped.lease, first..cursor.next));
            pops -= 1;
            Ok(())
        });
        tokio::time::timeout(SILENCE, exchange).await.context("the broker stopped answering")??;
        for (place, lease, offsets) in taken.drain(..) {
            run.progress.inc(offsets.end - offsets.start);
            for offset in offsets.clone() {
                connection.ack(ACK, pop(&cursors[place]), lease, BROKER_NAME, [offsets.start, offset]);
                acks += 1;
            }
            idle.push(place);
        }
    }
}

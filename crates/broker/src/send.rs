//! Taking messages from producers.

use std::net::SocketAddrV4;
use std::ops::Range;

use apogee_store::message::{Message, Payload, properties, sys_flag};
use apogee_store::{Envelope, Hold, Millis, Placement, QueueKey, QueueOffset, Slot};

use crate::catalog::Topic;
use crate::error::refuse;
use crate::timers::{self, Delay};
use crate::transactions::is_half;
use crate::{Asker, Broker, ConnectionId, Refusal, Settings, filter, limits, names};

/// A message as its producer gave it.
#[derive(Debug, Clone, Copy)]
pub struct Submission<'a, 'p> {
    pub body: &'a [u8],
    pub properties: &'p str,
    pub flag: i32,
    pub sys_flag: i32,
    pub born_at: Millis,
    pub born_host: SocketAddrV4,
    pub store_host: SocketAddrV4,
    pub reconsume_times: u32,
}

/// A message that is fit to store. Making one does all the work that needs no [`Broker`], so that
/// connections can do it side by side.
#[derive(Debug)]
pub struct Draft<'a> {
    /// Its place, its store time and its properties are filled in when it is staged.
    pub(crate) message: Message<'a>,
    pub(crate) properties: String,
    pub(crate) tag_hash: u32,
    /// When it may be delivered, if not at once.
    pub(crate) due: Option<Millis>,
    pub(crate) priority: Option<u64>,
    pub(crate) awaits_reply: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Destination<'a> {
    pub connection: ConnectionId,
    pub topic: &'a str,
    /// Without one, the broker chooses.
    pub queue: Option<u32>,
    /// How many queues the topic should have if this send creates it.
    pub queues_if_new: Option<u32>,
    pub asker: Asker,
    /// The client's own retry limit, for a send to its retry topic.
    pub max_retries: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    pub queue: u32,
    /// Of the first message. A delayed one gets its offset only when it is due, and shows 0.
    pub offset: QueueOffset,
    /// Once the batch is committed, these give the messages' positions.
    pub slots: Range<Slot>,
    /// For a delayed message, which can be recalled until then.
    pub due: Option<Millis>,
}

impl<'a> Draft<'a> {
    pub fn new(submission: Submission<'a, '_>, settings: &Settings, now: Millis) -> Result<Self, Refusal> {
        settings.check_body(submission.body)?;
        let mut kept = String::with_capacity(submission.properties.len() + 80);
        let (mut tag, mut priority, mut delay) = (None, None, Delay::default());
        let (mut half, mut awaits_reply) = (false, false);
        for (name, value) in properties::iter(submission.properties) {
            match name {
                properties::CLUSTER | properties::REGION | properties::TRACE_ON | properties::POP_HANDLE => {
                    continue;
                }
                // A consumer that forwards the message must not delay it again.
                properties::DELAY_LEVEL => {
                    delay.level = Some(value);
                    continue;
                }
                properties::TIMER_DELAY_SECONDS => delay.seconds = Some(value),
                properties::TIMER_DELAY_MS => delay.millis = Some(value),
                properties::TIMER_DELIVER_AT_MS => delay.until = Some(value),
                properties::TAGS => tag = Some(value),
                properties::PRIORITY => priority = Some(value),
                properties::REPLY_TO => awaits_reply = true,
                properties::HALF_MESSAGE => half = value.eq_ignore_ascii_case("true"),
                _ => {}
            }
            properties::push(&mut kept, name, value);
        }
        properties::push(&mut kept, properties::CLUSTER, &settings.cluster);
        properties::push(&mut kept, properties::REGION, &settings.region);
        properties::push(&mut kept, properties::TRACE_ON, settings.trace_on_text());
        if kept.len() > limits::PROPERTIES_BYTES {
            let (size, limit) = (kept.len(), limits::PROPERTIES_BYTES);
            refuse!(
                BadMessage,
                "the properties come to {size} bytes, over the limit of {limit}; move some into the body"
            );
        }
        // Old clients leave the mark on a committed message that they send again as a retry.
        let half = half && submission.reconsume_times == 0;
        let due = match (half, delay.due(settings, now)?) {
            (true, Some(_)) => {
                refuse!(BadMessage, "a transactional message cannot be delayed; remove its delay")
            }
            (true, None) => Some(Hold::UNDECIDED),
            (false, due) => due,
        };

        let message = Message {
            topic: "",
            queue: 0,
            queue_offset: 0,
            position: 0,
            flag: submission.flag,
            sys_flag: submission.sys_flag & !(sys_flag::IPV6_HOSTS | sys_flag::TRANSACTION)
                | if half { sys_flag::PREPARED } else { 0 },
            born_at_ms: submission.born_at.0,
            born_host: submission.born_host,
            stored_at_ms: 0,
            store_host: submission.store_host,
            reconsume_times: submission.reconsume_times,
            body: Payload::new(submission.body),
            properties: "",
        };
        let priority = timers::number(properties::PRIORITY, priority)?;
        Ok(Self { message, properties: kept, tag_hash: filter::tag_hash(tag), due, priority, awaits_reply })
    }

    /// The id that its producer gave it.
    pub fn unique_id(&self) -> Option<&str> {
        properties::get(&self.properties, properties::UNIQUE_ID)
    }
}

impl Broker {
    /// Stages all of `drafts` in one queue, or none of them.
    pub fn send(&mut self, to: Destination, drafts: &mut [Draft], now: Millis) -> Result<Sent, Refusal> {
        let retrying_group = names::retrying_group(to.topic);
        match drafts {
            [] => refuse!(BadMessage, "the batch holds no message"),
            [draft] => {
                if draft.awaits_reply {
                    self.note_requester(
                        to.connection,
                        properties::get(&draft.properties, properties::REPLY_TO).unwrap_or_default(),
                    )?;
                }
                if draft.due.is_some_and(is_half) {
                    self.check_state_room(0)?;
                    let group =
                        properties::get(&draft.properties, properties::PRODUCER_GROUP).unwrap_or_default();
                    self.register_producer(to.connection, group, now)?;
                } else if let Some(group) = retrying_group {
                    return self.send_to_retry_topic(group, to, draft, now);
                }
            }
            _ if retrying_group.is_some() || drafts.iter().any(|draft| draft.due.is_some()) => {
                refuse!(
                    BadMessage,
                    "a batch cannot hold retries, delayed or transactional messages; send them one by one"
                )
            }
            _ => {}
        }
        self.check_broker_writable(to.topic)?;
        self.check_disk()?;
        let topic = self.topic_for_send(to.topic, to.queues_if_new, to.asker, now)?;
        self.check_writable(to.topic, &topic)?;
        // As RocketMQ does, allow for routes that date from before the write queues were reduced.
        let count = topic.config.queues();
        if let Some(queue) = to.queue.filter(|&queue| queue >= count) {
            refuse!(
                BadArgument,
                "topic {} has {count} queues, so no queue {queue}; refresh its route",
                to.topic
            );
        }
        if !topic.config.by_priority {
            return self.stage_drafts(to.topic, &topic, to.queue, drafts, now);
        }
        if drafts.iter().any(|draft| draft.priority != drafts[0].priority) {
            refuse!(BadMessage, "a batch goes to one queue, so its messages need one priority; split it");
        }
        let level = drafts[0].priority.unwrap_or(0).min(u64::from(topic.config.write_queues - 1));
        self.stage_drafts(to.topic, &topic, Some(level as u32), drafts, now)
    }

    pub(crate) fn stage_drafts(
        &mut self,
        name: &str,
        topic: &Topic,
        queue: Option<u32>,
        drafts: &[Draft],
        now: Millis,
    ) -> Result<Sent, Refusal> {
        let due = drafts[0].due;
        if due.is_some_and(is_half) && self.transactions.len() >= limits::OPEN_TRANSACTIONS {
            refuse!(
                Full,
                "{} transactions are undecided, which is the limit; have their producers decide them",
                limits::OPEN_TRANSACTIONS
            );
        }
        if due.is_some() && self.holds.len() >= limits::HELD_MESSAGES {
            refuse!(
                Full,
                "{} messages are already delayed, which is the limit; try again later",
                limits::HELD_MESSAGES
            );
        }
        let queue = queue.unwrap_or_else(|| self.staging.next_turn() % topic.config.write_queues.max(1));
        let first_slot = self.staging.batch.next_slot();
        let mut first_offset = None;
        for draft in drafts {
            let placement = draft.due.map_or(Placement::Queued, |due| Placement::Held { due });
            let envelope = Envelope { topic: topic.id, tag_hash: draft.tag_hash, placement };
            let message = Message { topic: name, queue, properties: &draft.properties, ..draft.message };
            let offset = self.stage_message(envelope, message, now);
            first_offset.get_or_insert(offset);
        }
        self.meters.received.add(now, drafts.len());
        Ok(Sent {
            queue,
            offset: first_offset.unwrap_or_default(),
            slots: first_slot..self.staging.batch.next_slot(),
            due: due.filter(|&due| !is_half(due)),
        })
    }

    /// Gives the message its store time and, unless it is held, the next offset of its queue.
    pub(crate) fn stage_message(&mut self, envelope: Envelope, message: Message, now: Millis) -> QueueOffset {
        let offset = if let Placement::Held { due } = envelope.placement {
            self.meters.held.add(now, (!is_half(due)).into());
            QueueOffset(0)
        } else {
            let queue = QueueKey { topic: envelope.topic, queue: message.queue };
            let next =
                self.staging.next_offsets.entry(queue).or_insert_with(|| self.index.offsets(queue).end);
            std::mem::replace(next, *next + 1)
        };
        self.staging.last_stored_at = self.staging.last_stored_at.max(now);
        let stored_at_ms = self.staging.last_stored_at.0;
        self.staging
            .batch
            .push_message(envelope, &Message { queue_offset: offset.0, stored_at_ms, ..message });
        offset
    }
}

//! Choosing the messages that answer a pull.

use std::ops::Range;

use apogee_store::{Millis, PageMiss, QueueKey, QueueOffset, Span};

use crate::catalog::Subscription;
use crate::error::refuse;
use crate::{Asker, Broker, ConnectionId, Filter, Refusal, Role, Stop, WatchKey, limits, names};

#[derive(Debug, Clone)]
pub struct Pull {
    pub connection: ConnectionId,
    pub asker: Asker,
    pub group: String,
    pub topic: String,
    pub queue: u32,
    /// `None` for a negative one, which is before any queue's start.
    pub offset: Option<QueueOffset>,
    pub max_messages: usize,
    pub max_bytes: usize,
    /// Without one, the subscription's applies.
    pub filter: Option<Filter>,
    /// The group's offset in this queue. [`Broker::pull`] takes it, so that a pull that is tried
    /// again cannot undo a later commit.
    pub commit: Option<QueueOffset>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pulled {
    pub found: Found,
    /// Where the next pull should begin.
    pub next: QueueOffset,
    /// The offsets that hold a message.
    pub stored: Range<QueueOffset>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Found {
    /// At least one, in order.
    Messages(Vec<Span>),
    /// The filter wanted none of those up to `next`.
    NoMatch,
    /// The pull is at the queue's end. It can wait for this.
    Nothing(WatchKey),
    /// The offset is not in the queue.
    OutOfRange,
}

impl Broker {
    pub fn pull(&mut self, pull: &mut Pull, now: Millis) -> Result<Pulled, Stop> {
        let Pull { group, topic: name, .. } = &*pull;
        let config = self.use_group(group)?;
        if !config.may_consume {
            refuse!(
                Forbidden,
                "group {group} may not consume; run `mqadmin updateSubGroup -g '{group}' -s true`"
            );
        }
        let Some(&topic) = self.catalog.topics.get(&**name) else {
            self.promised(name, pull.asker).ok_or_else(|| self.no_topic(name))?;
            let found = if pull.offset == Some(QueueOffset(0)) {
                Found::Nothing(WatchKey::NewTopic)
            } else {
                Found::OutOfRange
            };
            return Ok(Pulled { found, next: QueueOffset(0), stored: Range::default() });
        };
        self.check_readable(name, &topic)?;
        if pull.queue >= topic.config.read_queues {
            let count = topic.config.read_queues;
            refuse!(
                BadArgument,
                "topic {name} has {count} read queues, so no queue {}; refresh its route",
                pull.queue
            );
        }
        let member = self.members.consumer(group, pull.connection);
        if !config.may_broadcast && member.is_some_and(|member| member.role == Role::Broadcast) {
            refuse!(
                Forbidden,
                "group {group} may not broadcast; run `mqadmin updateSubGroup -g '{group}' -d true`"
            );
        }

        let queue = topic.queue(pull.queue);
        self.note_pull(pull.connection, &pull.group, queue);
        if let Some(offset) = pull.commit.take() {
            self.move_offset(&pull.group, queue, offset, now);
        }
        let pulled = self.scan(queue, pull, self.filter_for(pull)?)?;
        if let Found::Messages(spans) = &pulled.found {
            self.meters.delivered.add(now, spans.len());
        }
        Ok(pulled)
    }

    fn filter_for<'a>(&'a self, pull: &'a Pull) -> Result<&'a Filter, Refusal> {
        let Pull { group, topic, .. } = pull;
        let own = || self.members.consumer(group, pull.connection)?.filters.get(&**topic);
        if let Some(filter) = pull.filter.as_ref().or_else(own) {
            return Ok(filter);
        }
        match self.catalog.subscription(group, topic) {
            // Broadcasters may each want different tags, and the client drops what it does not want.
            Some(Subscription { role: Role::Broadcast, .. }) => Ok(&Filter::All),
            Some(subscription) => Ok(&subscription.filter),
            None if names::retrying_group(topic).is_some() => Ok(&Filter::All),
            None => {
                refuse!(NoSubscription, "group {group} has not subscribed to {topic}; send a heartbeat first")
            }
        }
    }

    fn scan(&self, queue: QueueKey, pull: &Pull, filter: &Filter) -> Result<Pulled, PageMiss> {
        let stored = self.index.offsets(queue);
        let mut next = pull.offset.unwrap_or_default().clamp(stored.start, stored.end);
        if Some(next) != pull.offset {
            return Ok(Pulled { found: Found::OutOfRange, next, stored });
        }
        if next == stored.end {
            return Ok(Pulled { found: Found::Nothing(WatchKey::Queue(queue)), next, stored });
        }

        let end = stored.end.min(next + limits::SCANNED_PER_PULL);
        let max_messages = pull.max_messages.clamp(1, limits::MESSAGES_PER_PULL);
        let max_bytes = pull.max_bytes.min(limits::BYTES_PER_PULL);
        let (mut spans, mut bytes) = (Vec::with_capacity(max_messages.min((end - next) as usize)), 0);
        'scan: while next < end && spans.len() < max_messages {
            let entries = match self.index.entries(queue, next) {
                Ok(entries) => entries,
                // What is in hand goes out now, and the next pull waits for the disk.
                Err(_) if !spans.is_empty() => break,
                Err(miss) => return Err(miss),
            };
            for entry in entries.iter().take((end - next) as usize) {
                if filter.admits(entry.tag_hash()) {
                    bytes += entry.span().length as usize;
                    if spans.len() == max_messages || bytes > max_bytes && !spans.is_empty() {
                        break 'scan;
                    }
                    spans.push(entry.span());
                }
                next = next + 1;
            }
        }
        let found = if spans.is_empty() { Found::NoMatch } else { Found::Messages(spans) };
        Ok(Pulled { found, next, stored })
    }
}

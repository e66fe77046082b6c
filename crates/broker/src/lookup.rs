//! Finding a message by its position or by a key.

use std::ops::RangeInclusive;

use apogee_store::message::{Message, properties};
use apogee_store::{
    Content, Envelope, KeyHash, Millis, Placement, Position, QueueKey, QueueOffset, Record, TopicId,
};

use crate::error::refuse;
use crate::{Broker, Refusal, Stop};

/// A message's id, and each of its keys.
fn keys<'a>(message: &Message<'a>) -> impl Iterator<Item = &'a str> {
    let keys = properties::iter(message.properties)
        .filter(|(name, _)| matches!(*name, properties::KEYS | properties::UNIQUE_ID));
    keys.flat_map(|(_, keys)| keys.split(' ')).filter(|key| !key.is_empty())
}

/// A held message is in no queue, so the key index vouches for it instead, under its position.
fn held_key(topic: TopicId, position: Position) -> KeyHash {
    KeyHash::new(topic, &position.0.to_le_bytes())
}

/// A search of the key index. The index gives candidates, and this tells which are the real thing.
#[derive(Debug, Clone)]
pub struct KeySearch {
    pub hash: KeyHash,
    pub times: RangeInclusive<Millis>,
    topic: TopicId,
    key: String,
}

impl KeySearch {
    pub fn matches<'a>(&self, record: Record<'a>) -> Option<Message<'a>> {
        let Content::Message(envelope, message) = record.content else { return None };
        let is_queued = envelope.topic == self.topic && !matches!(envelope.placement, Placement::Held { .. });
        let in_time = self.times.contains(&Millis(message.stored_at_ms));
        (is_queued && in_time && keys(&message).any(|key| key == self.key)).then_some(message)
    }

    /// The search that must give the record's own position, if it claims to be a held message.
    pub fn vouching_for(record: Record) -> Option<Self> {
        let Content::Message(Envelope { topic, placement: Placement::Held { .. }, .. }, message) =
            record.content
        else {
            return None;
        };
        let times = Millis(message.stored_at_ms)..=Millis(message.stored_at_ms);
        Some(Self { hash: held_key(topic, record.span.position), times, topic, key: String::new() })
    }
}

impl Broker {
    pub(crate) fn index_keys(&mut self, position: Position, envelope: Envelope, message: &Message) {
        let stored_at = Millis(message.stored_at_ms);
        if let Placement::Held { .. } = envelope.placement {
            return self.keys.push(held_key(envelope.topic, position), position, stored_at);
        }
        keys(message).for_each(|key| {
            self.keys.push(KeyHash::new(envelope.topic, key.as_bytes()), position, stored_at)
        });
    }

    pub fn key_search(
        &self,
        name: &str,
        key: &str,
        times: RangeInclusive<Millis>,
    ) -> Result<KeySearch, Refusal> {
        let topic = self.catalog.topics.get(name).ok_or_else(|| self.no_topic(name))?;
        self.check_readable(name, topic)?;
        Ok(KeySearch {
            hash: KeyHash::new(topic.id, key.as_bytes()),
            times,
            topic: topic.id,
            key: key.into(),
        })
    }

    /// The candidates that no checkpoint has yet. Ask for these first, and then for the saved ones.
    pub fn recent_candidates(&self, search: &KeySearch) -> Vec<Position> {
        self.keys.find(search.hash)
    }

    /// Whether a match is still in its queue. The key index can outlast that.
    pub fn still_has(&self, search: &KeySearch, message: &Message) -> bool {
        let queue = QueueKey { topic: search.topic, queue: message.queue };
        self.index.offsets(queue).contains(&QueueOffset(message.queue_offset))
    }

    /// The queued message at a position that a client named. `found` is whatever the log had there,
    /// which could be bytes inside a body; only the index can vouch for it.
    pub(crate) fn confirm_queued<'a>(
        &self,
        position: Position,
        found: Option<Record<'a>>,
    ) -> Result<(Envelope, Message<'a>), Stop> {
        if let Some(Record { span, content: Content::Message(envelope, message) }) = found
            && self.catalog.topic_of(envelope, &message).is_some()
        {
            let queue = QueueKey { topic: envelope.topic, queue: message.queue };
            if self
                .index
                .entries(queue, QueueOffset(message.queue_offset))?
                .first()
                .is_some_and(|entry| entry.span() == Some(span))
            {
                return Ok((envelope, message));
            }
        }
        refuse!(
            NoMessage,
            "no message begins at log position {position}; it has expired, or that is not the position that came with it"
        )
    }

    /// The message at `position`, for a client to look at. `found` is what the log has there, and
    /// `vouched` whether the search from [`KeySearch::vouching_for`] gave that position.
    pub fn read<'a>(
        &self,
        position: Position,
        found: Option<Record<'a>>,
        vouched: bool,
    ) -> Result<Message<'a>, Stop> {
        let message = match found.map(|record| record.content) {
            Some(Content::Message(envelope, message))
                if vouched && self.catalog.topic_of(envelope, &message).is_some() =>
            {
                message
            }
            _ => self.confirm_queued(position, found)?.1,
        };
        self.check_readable(message.topic, &self.catalog.topics[message.topic])?;
        Ok(message)
    }
}

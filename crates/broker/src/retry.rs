//! Messages that a consumer failed: back later through the group's retry topic, and after too many
//! attempts into its dead letters.

use std::borrow::Cow;

use apogee_store::message::{MAX_PROPERTIES_BYTES, Message, OffsetId, properties};
use apogee_store::{Content, Envelope, Hold, Millis, Placement, Position, QueueKey, QueueOffset, Record};

use crate::error::refuse;
use crate::{Broker, Draft, Refusal, Sent, Stop, names};

/// A first retry waits for this level, and each later one for the next.
const FIRST_RETRY_LEVEL: u64 = 3;

#[derive(Debug, Clone, Copy)]
pub struct SendBack<'a> {
    pub group: &'a str,
    pub position: Position,
    /// Above 0, the delay level to wait for. 0 leaves it to the broker. Below 0, do not retry.
    pub delay_level: i32,
    /// The client's own limit, which overrides the group's.
    pub max_retries: Option<u32>,
}

impl Broker {
    /// The message at a position that a client named. `found` is whatever the log had there, which
    /// could be bytes inside a body; only the broker's own state can vouch for it.
    fn confirm<'a>(
        &self,
        position: Position,
        found: Option<Record<'a>>,
    ) -> Result<(Envelope, Message<'a>), Stop> {
        if let Some(Record { span, content: Content::Message(envelope, message) }) = found {
            let genuine = if let Placement::Held { due } = envelope.placement {
                self.schedule.is_held(Hold { due, position })
            } else {
                let queue = QueueKey { topic: envelope.topic, queue: message.queue };
                let entries = self.index.entries(queue, QueueOffset(message.queue_offset))?;
                entries.first().is_some_and(|entry| entry.span() == span)
            };
            if genuine {
                return Ok((envelope, message));
            }
        }
        refuse!(
            NoMessage,
            "no message begins at log position {position}; use the position that came with the message"
        )
    }

    /// The message at `position`, for a client to look at. `found` is what the log has there.
    pub fn read<'a>(&self, position: Position, found: Option<Record<'a>>) -> Result<Message<'a>, Stop> {
        let (_, message) = self.confirm(position, found)?;
        if let Some(topic) = self.catalog.topics.get(message.topic) {
            self.check_readable(message.topic, topic)?;
        }
        Ok(message)
    }

    /// `found` is what the log has at the request's position.
    pub fn send_back(&mut self, request: SendBack, found: Option<Record>, now: Millis) -> Result<(), Stop> {
        let (envelope, message) = self.confirm(request.position, found)?;
        let config = self.use_group(request.group)?;
        let attempts = message.reconsume_times;
        let exhausted =
            request.delay_level < 0 || attempts >= request.max_retries.unwrap_or(config.max_retries);
        let level = match request.delay_level {
            chosen @ 1.. => chosen as u64,
            _ => FIRST_RETRY_LEVEL + u64::from(attempts),
        };

        let id = OffsetId::new(message.store_host, message.position);
        let mut properties = with_lasting_id(&message).into_owned();
        for (name, value) in [(properties::RETRY_TOPIC, message.topic), (properties::ORIGIN_ID, id.as_str())]
        {
            if properties::get(&properties, name).is_none() {
                properties::push(&mut properties, name, value);
            }
        }
        assert!(properties.len() <= MAX_PROPERTIES_BYTES, "every stored message leaves room for these");

        let mut draft = Draft {
            message: Message { reconsume_times: attempts.saturating_add(1), ..message },
            properties,
            tag_hash: envelope.tag_hash,
            due: Some(now + self.settings.delay_levels.delay_ms(level)),
        };
        self.retry_or_bury(request.group, exhausted, &mut draft, now)?;
        Ok(())
    }

    /// A client writes its own retry when a send-back fails, having raised the count itself.
    pub(crate) fn send_to_retry_topic(
        &mut self,
        group: &str,
        max_retries: Option<u32>,
        draft: &mut Draft,
        now: Millis,
    ) -> Result<Sent, Refusal> {
        let config = self.use_group(group)?;
        let exhausted = draft.message.reconsume_times > max_retries.unwrap_or(config.max_retries);
        self.retry_or_bury(group, exhausted, draft, now)
    }

    /// Permissions are not consulted: some clients drop a message whose retry is refused.
    fn retry_or_bury(
        &mut self,
        group: &str,
        exhausted: bool,
        draft: &mut Draft,
        now: Millis,
    ) -> Result<Sent, Refusal> {
        let name = if exhausted {
            draft.due = None;
            names::dead_letter_topic(group)
        } else {
            names::retry_topic(group)
        };
        let topic = self.topic_or_new(&name, 1, now)?;
        self.stage_drafts(&name, &topic, None, std::slice::from_ref(draft), now)
    }
}

/// The properties for a copy of `message`. The oldest producers give a message no id, so clients go
/// by its position; the copy has another position, and must carry the id that it was known by.
pub(crate) fn with_lasting_id<'a>(message: &Message<'a>) -> Cow<'a, str> {
    let mut properties = Cow::from(message.properties);
    if properties::get(&properties, properties::UNIQUE_ID).is_none() {
        let id = OffsetId::new(message.store_host, message.position);
        properties::push(properties.to_mut(), properties::UNIQUE_ID, id.as_str());
    }
    properties
}

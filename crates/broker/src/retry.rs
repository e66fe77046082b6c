//! Messages that a pulling consumer failed: back later through the group's retry topic, and after too
//! many attempts into its dead letters.

use std::borrow::Cow;

use apogee_store::message::{Message, OffsetId, properties};
use apogee_store::{Envelope, Millis, Position, QueueKey, Record};

use crate::{Broker, Cause, ConnectionId, Destination, Draft, Refusal, Sent, Stop, names};

/// A first retry waits for this level, and each later one for the next.
const FIRST_RETRY_LEVEL: u64 = 3;

#[derive(Debug, Clone, Copy)]
pub struct SendBack<'a> {
    pub connection: ConnectionId,
    pub group: &'a str,
    pub position: Position,
    /// Above 0, the delay level to wait for. 0 leaves it to the broker. Below 0, do not retry.
    pub delay_level: i32,
    /// The client's own limit, which overrides the group's.
    pub max_retries: Option<u32>,
}

impl Broker {
    /// `found` is what the log has at the request's position.
    pub fn send_back(&mut self, request: SendBack, found: Option<Record>, now: Millis) -> Result<(), Stop> {
        let (envelope, message) = self.confirm_queued(request.position, found)?;
        let (group, retries) = (request.group, message.reconsume_times);
        let config = self.use_group(group)?;
        let mut draft = Draft::copy_of(envelope, &message, retries.saturating_add(1));
        if request.delay_level < 0 || retries >= request.max_retries.unwrap_or(config.max_retries) {
            let client = self.members.reader(
                group,
                request.connection,
                QueueKey { topic: envelope.topic, queue: message.queue },
            );
            self.stage_dead_letter(group, &mut draft, Cause::Refused, client.as_deref(), now)?;
            return Ok(());
        }
        let level = match request.delay_level {
            chosen @ 1.. => chosen as u64,
            _ => FIRST_RETRY_LEVEL + u64::from(retries),
        };
        draft.due = Some(now + self.settings.delay_levels.delay_ms(level));
        self.stage_for_group(&names::retry_topic(group), &draft, now)?;
        Ok(())
    }

    /// A client writes its own retry when a send-back fails, having raised the count itself. An ordered
    /// consumer retries in place, and writes one only when it gives up.
    pub(crate) fn send_to_retry_topic(
        &mut self,
        group: &str,
        to: Destination,
        draft: &mut Draft,
        now: Millis,
    ) -> Result<Sent, Refusal> {
        let config = self.use_group(group)?;
        let limit = to.max_retries.unwrap_or(config.max_retries);
        let ordered = self.ordered_consumer(group, now).cloned();
        if ordered.is_none() && draft.message.reconsume_times <= limit {
            return self.stage_for_group(&names::retry_topic(group), draft, now);
        }
        // Java 4 does not count the last attempt of an ordered message.
        if draft.message.reconsume_times == limit {
            draft.message.reconsume_times = limit.saturating_add(1);
        }
        let client =
            self.members.consumer(group, to.connection).map(|member| member.client_id.clone()).or(ordered);
        self.stage_dead_letter(group, draft, Cause::Refused, client.as_deref(), now)
    }

    /// Permissions are not consulted: some clients drop a message whose retry is refused.
    pub(crate) fn stage_for_group(
        &mut self,
        name: &str,
        draft: &Draft,
        now: Millis,
    ) -> Result<Sent, Refusal> {
        let topic = self.topic_or_new(name, 1, now)?;
        self.stage_drafts(name, &topic, None, std::slice::from_ref(draft), now)
    }
}

impl<'a> Draft<'a> {
    /// A copy for one of a group's own topics, which remembers where the message began.
    pub(crate) fn copy_of(envelope: Envelope, message: &Message<'a>, reconsume_times: u32) -> Self {
        let id = OffsetId::new(message.store_host, message.position);
        let mut properties = with_lasting_id(message).into_owned();
        for (name, value) in [(properties::RETRY_TOPIC, message.topic), (properties::ORIGIN_ID, id.as_str())]
        {
            if properties::get(&properties, name).is_none() {
                properties::push_if_room(&mut properties, name, value);
            }
        }
        let message = Message { reconsume_times, ..*message };
        Self {
            message,
            properties,
            tag_hash: envelope.tag_hash,
            due: None,
            priority: None,
            awaits_reply: false,
        }
    }
}

/// The properties for a copy of `message`. The oldest producers give a message no id, so clients go
/// by its position; the copy has another position, and must carry the id that it was known by.
pub(crate) fn with_lasting_id<'a>(message: &Message<'a>) -> Cow<'a, str> {
    let mut properties = Cow::from(message.properties);
    if properties::get(&properties, properties::UNIQUE_ID).is_none() {
        let id = OffsetId::new(message.store_host, message.position);
        properties::push_if_room(properties.to_mut(), properties::UNIQUE_ID, id.as_str());
    }
    properties
}

//! Messages that a group has given up on, kept with their history in its `%DLQ%` topic.

use std::sync::Arc;

use apogee_store::message::properties;
use apogee_store::{Content, Millis, Position, QueueKey, QueueOffset, Record};

use crate::{Broker, Draft, Refusal, Sent, names};

const PREFIX: &str = "DLQ_";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Refused,
    TimedOut,
    FilterMismatch,
}

/// A message that the broker itself has decided to give up on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Burial {
    pub position: Position,
    pub(crate) group: Arc<str>,
    pub(crate) queue: QueueKey,
    pub(crate) offset: QueueOffset,
    pub(crate) cause: Cause,
    pub(crate) client: Option<Arc<str>>,
    pub(crate) deliveries: u32,
}

impl Broker {
    /// Does nothing if the message has been dealt with since. `record` is the one at its position.
    pub fn bury(&mut self, burial: &Burial, record: Record, now: Millis) -> Result<(), Refusal> {
        let Content::Message(envelope, message) = record.content else { panic!("a burial names no message") };
        let &Burial { ref group, queue, offset, cause, ref client, deliveries, .. } = burial;
        let stands = if cause == Cause::FilterMismatch {
            self.members
                .roster(group)
                .is_some_and(|roster| roster.buried_until.get(&queue).is_none_or(|&until| until <= offset))
        } else {
            let lease = self.leases(group, queue).and_then(|leases| leases.by_offset.get(&offset));
            lease.is_some_and(|lease| lease.deliveries == deliveries && lease.terms.until <= now)
        };
        if stands {
            let mut draft =
                Draft::copy_of(envelope, &message, message.reconsume_times.saturating_add(deliveries));
            // The dead letter and the end of its lease are in one batch, so no crash has only one.
            self.stage_dead_letter(group, &mut draft, cause, client.as_deref(), now)?;
            if cause == Cause::FilterMismatch {
                self.members.note_burial(group, queue, offset + 1);
            } else {
                self.end_lease(group, queue, offset);
            }
        }
        Ok(())
    }

    /// The draft's reconsume count is the number of deliveries that failed.
    pub(crate) fn stage_dead_letter(
        &mut self,
        group: &str,
        draft: &mut Draft,
        cause: Cause,
        client: Option<&str>,
        now: Millis,
    ) -> Result<Sent, Refusal> {
        let mut history = properties::without(&draft.properties, |name| name.starts_with(PREFIX));
        let attempts = draft.message.reconsume_times.to_string();
        let reason = match cause {
            Cause::Refused => "refused",
            Cause::TimedOut => "timed-out",
            Cause::FilterMismatch => "filter-mismatch",
        };
        let earlier = |name| properties::get(&draft.properties, name);
        for (name, value) in [
            ("REASON", Some(reason)),
            ("ATTEMPTS", Some(&*attempts)),
            ("ORIGIN_TOPIC", earlier(properties::RETRY_TOPIC)),
            ("ORIGIN_MESSAGE_ID", earlier(properties::UNIQUE_ID).or(earlier(properties::ORIGIN_ID))),
            ("LAST_CLIENT", client),
        ] {
            properties::push_if_room(&mut history, &format!("{PREFIX}{name}"), value.unwrap_or_default());
        }
        (draft.properties, draft.due) = (history, None);
        self.stage_for_group(&names::dead_letter_topic(group), draft, now)
    }
}

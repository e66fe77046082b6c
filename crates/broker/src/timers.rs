//! Delayed messages: when they are due, their release, and their recall.

use apogee_store::message::{Message, properties};
use apogee_store::{Content, Envelope, Hold, Millis, Placement, Record};

use crate::error::{quoted, refuse};
use crate::retry::with_lasting_id;
use crate::{Broker, Reason, Refusal, Settings, limits};

/// The properties that can delay a message, in order of precedence.
#[derive(Default)]
pub(crate) struct Delay<'a> {
    pub level: Option<&'a str>,
    pub seconds: Option<&'a str>,
    pub millis: Option<&'a str>,
    pub until: Option<&'a str>,
}

/// A property that must be a whole number. A negative one counts as 0.
pub(crate) fn number(name: &str, value: Option<&str>) -> Result<Option<u64>, Refusal> {
    let malformed =
        |value| Reason::BadMessage.because(format!("{name} is {}; use a whole number", quoted(value)));
    value
        .map(|value| value.parse::<i64>().map(|number| number.max(0) as u64).map_err(|_| malformed(value)))
        .transpose()
}

impl Delay<'_> {
    pub fn due(&self, settings: &Settings, now: Millis) -> Result<Option<Millis>, Refusal> {
        // `now` is rounded down, so a delay counts from the next millisecond, never to be early.
        let after = |delay_ms: u64| if delay_ms == 0 { now } else { now + delay_ms + 1 };
        let due = if let Some(level @ 1..) = number(properties::DELAY_LEVEL, self.level)? {
            after(settings.delay_levels.delay_ms(level))
        } else if let Some(seconds) = number(properties::TIMER_DELAY_SECONDS, self.seconds)? {
            after(seconds.saturating_mul(1000))
        } else if let Some(millis) = number(properties::TIMER_DELAY_MS, self.millis)? {
            after(millis)
        } else {
            number(properties::TIMER_DELIVER_AT_MS, self.until)?.map_or(now, Millis)
        };
        if due > after(limits::DELAY_MS) {
            refuse!(
                BadMessage,
                "the message is due in {} days; the most is 400",
                (due - now).div_ceil(86_400_000)
            );
        }
        Ok((due > now).then_some(due))
    }
}

impl Broker {
    /// Stages the held message in `record` for its queue, unless its topic has been deleted. Only then
    /// can retention have removed the record.
    pub fn release(&mut self, hold: Hold, record: Option<Record>, now: Millis) {
        let Some(record) = record else { return self.staging.batch.push_dropped(hold) };
        let Content::Message(envelope, message) = record.content else { panic!("a hold names no message") };
        assert_eq!(
            (record.span.position, envelope.placement),
            (hold.position, Placement::Held { due: hold.due })
        );
        let properties = &*with_lasting_id(&message);
        // The clock may have been set back since it was found due.
        self.stage_release(hold, envelope, Message { properties, ..message }, now.max(hold.due));
        self.meters.released.add(now, 1);
    }

    /// A leader that has rebuilt its indexes knows nothing of a deleted topic's timers, and will never end
    /// them. A follower that waited for that would keep the record of every later timer for ever.
    pub fn review_hold(&mut self, hold: Hold, record: Option<Record>) {
        let has_topic = matches!(record, Some(Record { content: Content::Message(envelope, message), .. })
            if self.catalog.topic_of(envelope, &message).is_some());
        if !has_topic {
            self.holds.give_up(hold);
        }
    }

    pub(crate) fn stage_release(&mut self, hold: Hold, envelope: Envelope, message: Message, now: Millis) {
        match self.catalog.topic_of(envelope, &message).map(|topic| topic.config.read_queues.max(1)) {
            // The topic may have fewer queues by now.
            Some(queues) => {
                let queue = if message.queue < queues { message.queue } else { message.queue % queues };
                self.stage_message(
                    Envelope { placement: Placement::Released(hold), ..envelope },
                    Message { queue, ..message },
                    now,
                );
            }
            None => self.staging.batch.push_dropped(hold),
        }
    }

    /// Cancels a delayed message. `found` is the held message at the hold's position, if the index vouches
    /// for one.
    pub fn recall(
        &mut self,
        topic: &str,
        hold: Hold,
        found: Option<Record>,
        now: Millis,
    ) -> Result<(), Refusal> {
        let is_the_timer = matches!(found, Some(Record { content: Content::Message(envelope, message), .. })
            if envelope.placement == Placement::Held { due: hold.due }
                && !crate::transactions::is_half(hold.due)
                && message.topic == topic
                && self.catalog.topic_of(envelope, &message).is_some());
        if !is_the_timer {
            refuse!(NoMessage, "the recall handle names no delayed message of topic {}", quoted(topic));
        }
        self.check_writable(topic, &self.catalog.topics[topic])?;
        if !self.holds.withdraw(hold, now) {
            refuse!(NoMessage, "the message is already due, so it is too late to recall it");
        }
        self.staging.batch.push_dropped(hold);
        Ok(())
    }
}

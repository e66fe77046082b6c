//! POP: the broker chooses the messages and leases them, so any member can read any queue.

use std::sync::Arc;

use apogee_store::{Millis, QueueKey, QueueOffset, Span};

use crate::catalog::Topic;
use crate::leases::{Lease, Terms, check_invisible_time};
use crate::scan::Wanted;
use crate::{Broker, Detour, Reading, WatchKey, limits};

#[derive(Debug, Clone)]
pub struct Pop {
    pub reading: Reading,
    /// Without one, any of the topic's.
    pub queue: Option<u32>,
    pub invisible_ms: u64,
    /// A queue gives nothing more until all that it gave is acknowledged.
    pub ordered: bool,
    pub attempt_id: Option<Arc<str>>,
    /// Where a group with no offset begins, if its subscription does not say.
    pub from_start: bool,
    /// What to call a client that has sent no heartbeat.
    pub address: Arc<str>,
    /// The broker's own bookmark across detours: the first queue, and how many are done.
    pub round: Option<(u32, u32)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Popped {
    pub spans: Vec<Span>,
    /// For each message, how often it was delivered before.
    pub retries: Vec<u32>,
    /// The time in their handles.
    pub granted_at: Millis,
    /// Messages that have never been handed out, in the queues that were tried.
    pub remaining: u64,
    /// What to wait for, if there was nothing and asking again now would not help.
    pub wait: Option<WatchKey>,
}

impl Broker {
    pub fn pop(&mut self, pop: &mut Pop, now: Millis) -> Result<Popped, Detour> {
        check_invisible_time(pop.invisible_ms)?;
        let mut popped = Popped { granted_at: now, ..Popped::default() };
        let topic = self.admit_reading(&pop.reading, pop.queue, now)?;
        let Some(topic) = topic.filter(|_| !self.must_hear_from_members(&pop.reading)) else {
            return Ok(Popped { wait: Some(WatchKey::Change), ..popped });
        };
        let count = if pop.queue.is_some() { 1 } else { topic.config.read_queues };
        let (first, done) = pop.round.take().unwrap_or_else(|| (self.staging.next_turn(), 0));
        let mut stopped_short = done > 0;
        for step in done..count {
            let in_turn =
                if topic.config.by_priority { count - 1 - step } else { (first % count + step) % count };
            match self.pop_queue(pop, &topic, pop.queue.unwrap_or(in_turn), &mut popped, now) {
                Ok(more) => stopped_short |= more,
                // What is leased must go out, and the next request can make the detour.
                Err(_) if !popped.spans.is_empty() => break,
                Err(detour) => {
                    pop.round = Some((first, step));
                    return Err(detour);
                }
            }
            // A lower priority must not overtake what is left of this one.
            if pop.reading.room_after(&popped.spans).is_none() || stopped_short && topic.config.by_priority {
                break;
            }
        }
        pop.reading.verdicts = None;
        self.meters.delivered.add(now, popped.spans.len());
        popped.wait = (popped.spans.is_empty() && !stopped_short).then_some(WatchKey::Topic(topic.id));
        Ok(popped)
    }

    /// Adds to `popped`, and says whether the queue has more that could be looked at now.
    fn pop_queue(
        &mut self,
        pop: &Pop,
        topic: &Topic,
        number: u32,
        popped: &mut Popped,
        now: Millis,
    ) -> Result<bool, Detour> {
        let Pop { reading, ordered, .. } = pop;
        let (group, queue) = (&*reading.group, topic.queue(number));
        let (stored, leases) = (self.index.offsets(queue), self.leases(group, queue));
        let known =
            leases.map(|leases| leases.next).max(self.committed_offset(group, &reading.topic, number));
        let first = || {
            if pop.from_start {
                stored.start
            } else {
                self.resume_offset(group, &reading.topic, number, now).unwrap_or(stored.end)
            }
        };
        let start = known.unwrap_or_else(first).clamp(stored.start, stored.end);
        let outstanding = leases.map_or(0, |leases| leases.by_offset.len());
        let Some(mut room) = reading.room_after(&popped.spans) else { return Ok(true) };

        let (again, is_delivery) = self.returning(pop, queue, now);
        let mut messages: Vec<_> = again
            .take_while(|(_, lease)| room.take(lease.span))
            .map(|(offset, lease)| (offset, lease.span))
            .collect();
        // One lease to a queue is little memory, and keeps the queue moving.
        let most = if self.state_has_room(0) { limits::LEASES_PER_QUEUE } else { 1 };
        room.messages = room.messages.min(most.saturating_sub(outstanding));
        let (mut next, mut more) = (start, false);
        if room.messages > 0 && !(*ordered && outstanding > 0) {
            match self.scan(reading, queue, start, room, *ordered) {
                Ok(Wanted { picks, next: reached, blocked }) => {
                    messages.extend(picks);
                    (next, more) = (reached, reached < stored.end && !blocked);
                }
                Err(detour) if messages.is_empty() => return Err(detour),
                Err(_) => more = true,
            }
        }
        popped.remaining += stored.end - next;
        if messages.is_empty() && known == Some(next) {
            return Ok(more);
        }

        let earlier = |offset| {
            leases.and_then(|leases| leases.by_offset.get(offset)).map_or(0, |lease| lease.deliveries)
        };
        popped.retries.extend(messages.iter().map(|(offset, _)| earlier(offset) - u32::from(!is_delivery)));
        popped.spans.extend(messages.iter().map(|&(_, span)| span));
        let member = self.members.consumer(group, reading.connection);
        let client = member.map_or(&pop.address, |member| &member.client_id).clone();
        let attempt_id = pop.attempt_id.clone().filter(|_| *ordered);
        let terms =
            Terms { granted_at: now, until: now + pop.invisible_ms, client, attempt_id, changed: false };
        self.lease(group, queue, next, messages, terms, is_delivery);
        Ok(more)
    }

    /// The leased messages that are due to go out again, and whether that counts as a delivery.
    fn returning(
        &self,
        pop: &Pop,
        queue: QueueKey,
        now: Millis,
    ) -> (Box<dyn Iterator<Item = (QueueOffset, &Lease)> + '_>, bool) {
        let group = &self.catalog.groups[&*pop.reading.group];
        let Some(leases) = group.leases.get(&queue) else { return (Box::new(std::iter::empty()), true) };
        let has_attempts = |(_, lease): &(_, &Lease)| lease.deliveries <= group.config.max_retries;
        if !pop.ordered {
            return (Box::new(leases.expired(Millis(0), now).filter(has_attempts)), true);
        }
        let mut out = leases.by_offset.values().filter(|lease| lease.terms.until > now).peekable();
        let in_order = leases.by_offset.iter().map(|(&offset, lease)| (offset, lease));
        if out.peek().is_none() {
            (Box::new(in_order.take_while(has_attempts)), true)
        } else if pop.attempt_id.is_some() && out.all(|lease| lease.terms.attempt_id == pop.attempt_id) {
            (Box::new(in_order), false)
        } else {
            (Box::new(std::iter::empty()), true)
        }
    }
}

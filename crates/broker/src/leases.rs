//! What POP consumers have taken from a queue and not yet acknowledged.
//!
//! A message is never copied to be retried. It stays where it is, under a lease, and is handed out
//! again once that runs out. It leaves the table only by an ack or into the dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use apogee_store::{Millis, QueueKey, QueueOffset, Span};
use serde::{Deserialize, Serialize};

use crate::catalog::Fact;
use crate::error::refuse;
use crate::schedule::Alarm;
use crate::{Broker, Burial, Cause, Errand, Refusal, WatchKey, limits};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Leases {
    /// Nothing from here on has been handed out.
    pub next: QueueOffset,
    pub by_offset: BTreeMap<QueueOffset, Lease>,
    by_expiry: BTreeSet<(Millis, QueueOffset)>,

    /// Leases that ran out before this have been looked at.
    #[serde(skip)]
    reviewed: Millis,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub span: Span,
    pub terms: Terms,
    pub deliveries: u32,
    /// A handle from before this is for an earlier life of the offset, which a reset ended.
    first_granted_at: Millis,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// The client quotes this, which shows whose turn it means.
    pub granted_at: Millis,
    pub until: Millis,
    pub client: Arc<str>,
    /// Lets an ordered consumer whose answer was lost ask for the same messages again.
    pub attempt_id: Option<Arc<str>>,
    /// The consumer changed the time, which is how it refuses a message.
    pub changed: bool,
}

impl Leases {
    pub fn from(next: QueueOffset) -> Self {
        Self { next, ..Self::default() }
    }

    pub fn grant(&mut self, messages: Vec<(QueueOffset, Span)>, terms: &Terms, is_delivery: bool) {
        for (offset, span) in messages {
            let fresh =
                || Lease { span, terms: terms.clone(), deliveries: 0, first_granted_at: terms.granted_at };
            let lease = self.by_offset.entry(offset).or_insert_with(fresh);
            if lease.deliveries > 0 {
                self.by_expiry.remove(&(lease.terms.until, offset));
                lease.terms = terms.clone();
            }
            lease.deliveries = (lease.deliveries + u32::from(is_delivery)).max(1);
            lease.first_granted_at = lease.first_granted_at.min(terms.granted_at);
            self.by_expiry.insert((terms.until, offset));
            self.reviewed = self.reviewed.min(terms.until);
        }
    }

    pub fn remove(&mut self, offsets: Range<QueueOffset>) {
        for (offset, lease) in self.by_offset.extract_if(offsets, |_, _| true) {
            self.by_expiry.remove(&(lease.terms.until, offset));
        }
    }

    /// The group's offset: all before it is done with.
    pub fn done_until(&self) -> QueueOffset {
        self.by_offset.first_key_value().map_or(self.next, |(&offset, _)| offset)
    }

    /// Those that ran out from `since` on, the longest expired first.
    pub fn expired(&self, since: Millis, now: Millis) -> impl Iterator<Item = (QueueOffset, &Lease)> {
        let expired =
            self.by_expiry.range((since, QueueOffset(0))..).take_while(move |&&(until, _)| until <= now);
        expired.map(|(_, offset)| (*offset, &self.by_offset[offset]))
    }
}

/// One delivery of one message, as its consumer names it.
#[derive(Debug, Clone, Copy)]
pub struct Handle<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub offset: QueueOffset,
    pub granted_at: Millis,
}

pub(crate) fn check_invisible_time(invisible_ms: u64) -> Result<(), Refusal> {
    if invisible_ms > limits::INVISIBLE_MS {
        refuse!(
            BadArgument,
            "an invisible time of {invisible_ms} ms is over the limit of {} days",
            limits::INVISIBLE_MS / 86_400_000
        );
    }
    Ok(())
}

impl Broker {
    pub(crate) fn leases(&self, group: &str, queue: QueueKey) -> Option<&Leases> {
        self.catalog.groups.get(group)?.leases.get(&queue)
    }

    /// Once this succeeds the message never returns, even if its lease had run out.
    pub fn ack(&mut self, handle: Handle) -> Result<(), Refusal> {
        let Handle { group, offset, .. } = handle;
        let queue = self.queue(handle.topic, handle.queue)?;
        let leases = self.leases(group, queue);
        match leases.and_then(|leases| leases.by_offset.get(&offset)) {
            Some(lease) if lease.first_granted_at <= handle.granted_at => {
                self.end_lease(group, queue, offset)
            }
            None if leases.map(|it| it.next).max(self.committed_offset(
                group,
                handle.topic,
                handle.queue,
            )) > Some(offset) => {}
            _ => refuse!(
                NoLease,
                "offset {offset} is not out on this handle; the group's offset was reset, and it will come again"
            ),
        }
        Ok(())
    }

    pub(crate) fn end_lease(&mut self, group: &str, queue: QueueKey, offset: QueueOffset) {
        self.decide(Fact::LeaseEnded { group: self.catalog.group_name(group), queue, offset });
        // An ordered consumer waits for the last lease to end, and a greedy one for room.
        let outstanding = self.leases(group, queue).map_or(0, |leases| leases.by_offset.len());
        if outstanding == 0 || outstanding == limits::LEASES_PER_QUEUE - 1 {
            self.wake(WatchKey::Topic(queue.topic));
        }
    }

    /// Makes the message return `invisible_ms` from now. The new handle's time is `now`.
    pub fn change_lease(&mut self, handle: Handle, invisible_ms: u64, now: Millis) -> Result<(), Refusal> {
        check_invisible_time(invisible_ms)?;
        let Handle { group, offset, .. } = handle;
        let queue = self.queue(handle.topic, handle.queue)?;
        let leases = self.leases(group, queue);
        let Some((lease, next)) = leases
            .and_then(|leases| Some((leases.by_offset.get(&offset)?, leases.next)))
            .filter(|(lease, _)| lease.terms.granted_at == handle.granted_at)
        else {
            refuse!(
                NoLease,
                "offset {offset} is not out on this handle; it was acknowledged, or has been delivered again"
            );
        };
        let terms =
            Terms { granted_at: now, until: now + invisible_ms, changed: true, ..lease.terms.clone() };
        self.lease(group, queue, next, vec![(offset, lease.span)], terms, false);
        Ok(())
    }

    pub(crate) fn lease(
        &mut self,
        group: &str,
        queue: QueueKey,
        next: QueueOffset,
        messages: Vec<(QueueOffset, Span)>,
        terms: Terms,
        is_delivery: bool,
    ) {
        let (group, until) = (self.catalog.group_name(group), terms.until);
        self.decide(Fact::Leased { group: group.clone(), queue, next, messages, terms, is_delivery });
        self.watch_leases(&group, queue, until);
    }

    /// A queue has one alarm, for its earliest lease. That outlasts the table, which comes and goes.
    fn watch_leases(&mut self, group: &Arc<str>, queue: QueueKey, at: Millis) {
        let set = self.catalog.group_mut(group).lease_alarms.entry(queue).or_insert(Millis(u64::MAX));
        if at < *set {
            self.alarms.cancel(std::mem::replace(set, at), Alarm::ExpireLeases(group.clone(), queue));
            self.alarms.set(at, Alarm::ExpireLeases(group.clone(), queue));
        }
    }

    /// Has all of the group's leases looked at again, after a restart or a change to its retry limit.
    pub(crate) fn review_leases(&mut self, group: &Arc<str>) {
        let tables = &mut self.catalog.group_mut(group).leases;
        tables.values_mut().for_each(|leases| leases.reviewed = Millis(0));
        for queue in Vec::from_iter(tables.keys().copied()) {
            self.watch_leases(group, queue, Millis(0));
        }
    }

    /// Wakes the consumers that may now have something, and gives the messages that are out of attempts.
    pub(crate) fn expire_leases(&mut self, name: &Arc<str>, queue: QueueKey, now: Millis) -> Vec<Errand> {
        let group = self.catalog.group_mut(name);
        group.lease_alarms.remove(&queue);
        let Some(leases) = group.leases.get_mut(&queue) else { return Vec::new() };
        let exhausted = leases
            .expired(leases.reviewed, now)
            .filter(|(_, lease)| lease.deliveries > group.config.max_retries);
        let bury = |(offset, lease): (_, &Lease)| {
            let cause = if lease.terms.changed { Cause::Refused } else { Cause::TimedOut };
            let client = Some(lease.terms.client.clone());
            Errand::Bury(Burial {
                group: name.clone(),
                queue,
                offset,
                position: lease.span.position,
                cause,
                client,
                deliveries: lease.deliveries,
            })
        };
        let burials = exhausted.map(bury).collect();

        leases.reviewed = now + 1;
        let any_expired = leases.expired(Millis(0), now).next().is_some();
        if let Some(&(until, _)) = leases.by_expiry.range((now + 1, QueueOffset(0))..).next() {
            self.watch_leases(name, queue, until);
        }
        if any_expired {
            self.wake(WatchKey::Topic(queue.topic));
        }
        burials
    }
}

//! How much of each file of the log is still needed, as of the latest checkpoint.
//!
//! It lets retention delete a file without reading it, and read only those that are worth thinning.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::base::{Base, Settled};
use super::database::Outcome;
use crate::log::Segments;
use crate::{Content, Hold, Millis, Placement, Position, QueueKey, QueueOffset, Record, Span, TopicId};

/// A record that is needed until a timer has surely ended: the held message, or what ended it early.
#[derive(Debug, Clone, Copy)]
pub struct Pin {
    pub span: Span,
    /// The pin goes if this is deleted.
    pub topic: TopicId,
    pub due: Millis,
}

impl Pin {
    pub fn of(record: &Record) -> Option<Self> {
        let (topic, hold) = timer_of(record)?;
        Some(Self { span: record.span, topic, due: hold.due })
    }
}

fn timer_of(record: &Record) -> Option<(TopicId, Hold)> {
    let (hold, _) = record.hold().filter(|(hold, _)| hold.due != Hold::UNDECIDED)?;
    Some((
        if let Content::Message(envelope, _) = record.content { envelope.topic } else { TopicId::NONE },
        hold,
    ))
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// By the start of the file that the records were in when they were counted.
    files: BTreeMap<Position, Usage>,
    /// Ascending.
    pub undecided: Vec<Span>,
    pub settled: Settled,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Usage {
    /// Bytes of messages that are in a queue. This is exact.
    queued: u64,
    /// Bytes by topic and by a time at which all of them are due.
    pinned: BTreeMap<(TopicId, Millis), u64>,
    /// Until then, or until one of its messages expires, the file is left as it was written.
    spared_until: Millis,
}

impl Usage {
    fn needed(&self) -> u64 {
        self.queued + self.pinned.values().sum::<u64>()
    }
}

/// Counts records under the file that they are in.
pub(super) struct Posting<'a> {
    pub ledger: &'a mut Ledger,
    pub segments: &'a Segments,
    pub spared_until: Millis,
}

impl Posting<'_> {
    /// The usage of the file that holds `position`, and that file's positions.
    fn file(&mut self, position: Position) -> (&mut Usage, Range<Position>) {
        let positions = self.segments.extent_at(position).positions();
        let fresh = || Usage { spared_until: self.spared_until, ..Usage::default() };
        (self.ledger.files.entry(positions.start).or_insert_with(fresh), positions)
    }

    /// Spans that ascend are counted quickest.
    pub fn add_queued(&mut self, spans: impl Iterator<Item = Span>) {
        let mut spans = spans.peekable();
        while let Some(first) = spans.peek() {
            let (usage, positions) = self.file(first.position);
            while let Some(span) = spans.next_if(|span| positions.contains(&span.position)) {
                usage.queued += u64::from(span.length);
            }
        }
    }

    /// `pending_from` is as in [`super::Snapshot`].
    pub fn add_pins(&mut self, pins: &[Pin], pending_from: Millis, now: Millis) {
        for pin in pins {
            // A quarter of the wait, so that a file has few distinct times however many timers it has.
            let step = ((pin.due - now) / 4).max(1024).next_power_of_two();
            let pinned = &mut self.file(pin.span.position).0.pinned;
            if pin.due >= pending_from {
                *pinned.entry((pin.topic, Millis(pin.due.0.next_multiple_of(step)))).or_default() +=
                    u64::from(pin.span.length);
            }
        }
    }

    pub fn remove_queued(&mut self, span: Span) -> Outcome<()> {
        let usage = self.ledger.files.range_mut(..=span.position).next_back().map(|(_, usage)| usage);
        let usage = usage.filter(|usage| usage.queued >= span.length.into()).ok_or("its counts disagree")?;
        (usage.queued, usage.spared_until) = (usage.queued - u64::from(span.length), Millis(0));
        Ok(())
    }
}

impl Ledger {
    pub(super) fn starting_from(settled: Settled) -> Self {
        Self { settled, ..Self::default() }
    }

    pub(super) fn unpin(&mut self, point: Position, pending_from: Millis, deleted: &[TopicId]) {
        self.settled.add(point, pending_from);
        for Usage { pinned, spared_until, .. } in self.files.values_mut() {
            if pinned.extract_if(.., |(topic, _), _| deleted.binary_search(topic).is_ok()).count() > 0 {
                *spared_until = Millis(0);
            }
            pinned.retain(|&(_, due), _| due >= pending_from);
        }
    }

    /// At least the bytes among `positions` that a [`Sieve`] would keep. They are whole files'.
    pub fn needed(&self, positions: Range<Position>) -> u64 {
        let place = |position| self.undecided.partition_point(|span| span.position < position);
        let undecided = self.undecided[place(positions.start)..place(positions.end)].iter();
        let undecided: u64 = undecided.map(|span| u64::from(span.length)).sum();
        undecided + self.files.range(positions).map(|(_, usage)| usage.needed()).sum::<u64>()
    }

    pub fn is_spared(&self, start: Position, now: Millis) -> bool {
        self.files.get(&start).is_some_and(|usage| now < usage.spared_until)
    }

    /// These positions have been thinned.
    pub(super) fn forget(&mut self, positions: Range<Position>) {
        self.files.extract_if(positions, |_, usage| usage.needed() == 0).for_each(drop);
    }
}

/// Tells, record by record, what the ledger has counted.
pub(crate) struct Sieve<'a> {
    pub ledger: &'a Ledger,
    pub base: &'a Base,
}

impl Sieve<'_> {
    pub fn keeps(&self, record: &Record) -> bool {
        let position = record.span.position;
        let is_pinned = timer_of(record).is_some_and(|(topic, hold)| {
            let times = (topic, hold.due)..=(topic, Hold::UNDECIDED);
            let usage = self.ledger.files.range(..=position).next_back();
            !self.ledger.settled.covers(hold)
                && usage.is_some_and(|(_, it)| it.pinned.range(times).next().is_some())
        });
        let Content::Message(envelope, message) = record.content else { return is_pinned };
        is_pinned
            || if let Placement::Held { .. } = envelope.placement {
                self.ledger.undecided.binary_search_by_key(&position, |span| span.position).is_ok()
            } else {
                let (queues, queue) =
                    (&self.base.queues, QueueKey { topic: envelope.topic, queue: message.queue });
                let place = queues.binary_search_by_key(&queue, |(queue, _)| *queue);
                place.is_ok_and(|place| queues[place].1.start <= QueueOffset(message.queue_offset))
            }
    }
}

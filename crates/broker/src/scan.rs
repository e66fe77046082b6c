//! What pulls and POPs share: who may read, and which of a queue's next messages they get.

use apogee_store::{IndexEntry, Millis, PageMiss, QueueKey, QueueOffset, Span};

use crate::catalog::{Subscription, Topic};
use crate::error::refuse;
use crate::{Asker, Broker, Burial, Cause, ConnectionId, Filter, Refusal, Role, limits};

/// Bounds the reading that one request does for a SQL92 filter.
const JUDGED_AT_ONCE: usize = 672;
/// Filters of this length in all take microseconds for a message.
const QUICK_FILTER_BYTES: usize = 2 << 10;
const BURIED_AT_ONCE: usize = 64;

#[derive(Debug, Clone)]
pub struct Reading {
    pub connection: ConnectionId,
    pub asker: Asker,
    pub group: String,
    pub topic: String,
    pub max_messages: usize,
    pub max_bytes: usize,
    /// Without one, the subscription's applies.
    pub filter: Option<Filter>,
    /// The answer to a [`Detour::Judge`].
    pub verdicts: Option<Verdicts>,
}

/// Why a pull or a POP has no answer yet. Unless it is refused: do this, and make the request again.
#[derive(Debug)]
pub enum Detour {
    Refused(Refusal),
    LoadPage(PageMiss),
    /// Show it the messages that it asks for, and put its verdicts in the request.
    Judge(Box<Inquiry>),
    /// Read each record, and hand it to [`Broker::bury`].
    Bury(Vec<Burial>),
}

impl From<Refusal> for Detour {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Wanted,
    /// Only another member of the group wants it, and that member will never be asked.
    Stray,
    Unwanted,
}

#[derive(Debug, Clone)]
pub struct Verdicts {
    queue: QueueKey,
    start: QueueOffset,
    each: Vec<Verdict>,
}

/// The reader's filter, and those of the other members where they differ.
#[derive(Debug)]
struct Audience {
    own: Filter,
    others: Vec<Filter>,
}

impl Audience {
    #[inline]
    fn verdict(&self, entry: &IndexEntry, properties: &str) -> Verdict {
        match |filter: &Filter| filter.admits(entry.tag_hash(), properties) {
            admits if admits(&self.own) => Verdict::Wanted,
            admits if self.others.iter().any(admits) => Verdict::Stray,
            _ => Verdict::Unwanted,
        }
    }
}

/// Messages that a filter must see for itself. That happens outside the broker, and its lock.
#[derive(Debug)]
pub struct Inquiry {
    audience: Audience,
    /// None is a hole.
    entries: Vec<IndexEntry>,
    /// Once this many more are wanted, the rest need not be read.
    enough: usize,
    pub verdicts: Verdicts,
}

impl Inquiry {
    /// Whether judging could take long enough to hold up whatever else its thread has to do.
    pub fn is_laborious(&self) -> bool {
        let Audience { own, others } = &self.audience;
        others.iter().chain([own]).map(|filter| filter.text().len()).sum::<usize>() > QUICK_FILTER_BYTES
    }

    /// The next messages to show, in order; none when it has seen enough.
    pub fn next_spans(&self) -> Vec<Span> {
        let count = if self.enough == 0 { 0 } else { self.enough.max(32) };
        self.entries[self.verdicts.each.len()..].iter().take(count).filter_map(IndexEntry::span).collect()
    }

    /// Says whether the reader wants the message.
    pub fn show(&mut self, properties: &str) -> bool {
        let verdict = self.audience.verdict(&self.entries[self.verdicts.each.len()], properties);
        self.enough = self.enough.saturating_sub((verdict == Verdict::Wanted).into());
        self.verdicts.each.push(verdict);
        verdict == Verdict::Wanted
    }
}

/// What an answer can still take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub messages: usize,
    bytes: usize,
    is_empty: bool,
}

impl Room {
    /// An answer's first message is taken whatever its size.
    pub fn take(&mut self, span: Span) -> bool {
        let fits = self.messages > 0 && (self.is_empty || span.length as usize <= self.bytes);
        let messages = if fits { self.messages - 1 } else { 0 };
        *self = Self { messages, bytes: self.bytes.saturating_sub(span.length as usize), is_empty: false };
        fits
    }
}

impl Reading {
    pub(crate) fn room_after(&self, spans: &[Span]) -> Option<Room> {
        let messages = self.max_messages.clamp(1, limits::MESSAGES_PER_PULL);
        let mut room = Room { messages, bytes: self.max_bytes.min(limits::BYTES_PER_PULL), is_empty: true };
        (spans.iter().all(|&span| room.take(span)) && room.messages > 0).then_some(room)
    }
}

pub(crate) struct Wanted {
    pub picks: Vec<(QueueOffset, Span)>,
    /// All before this is picked or passed over.
    pub next: QueueOffset,
    /// The message at `next` is a stray, and order forbids passing it.
    pub blocked: bool,
}

impl Broker {
    /// The topic, if the group may read it. `None` is one that does not exist yet and counts as empty.
    pub(crate) fn admit_reading(
        &mut self,
        reading: &Reading,
        queue: Option<u32>,
        now: Millis,
    ) -> Result<Option<Topic>, Refusal> {
        let Reading { group, topic: name, .. } = reading;
        let config = self.use_group(group)?;
        self.note_seen(group, now);
        if !config.may_consume {
            refuse!(Forbidden, "group {group} is paused; run `mqadmin updateSubGroup -g '{group}' -s true`");
        }
        let member = self.members.consumer(group, reading.connection);
        if !config.may_broadcast && member.is_some_and(|member| member.role == Role::Broadcast) {
            refuse!(
                Forbidden,
                "group {group} may not broadcast; run `mqadmin updateSubGroup -g '{group}' -d true`"
            );
        }
        self.note_activity(group, reading.connection);
        let Some(&topic) = self.catalog.topics.get(&**name) else {
            return self.promised(name, reading.asker).map(|_| None).ok_or_else(|| self.no_topic(name));
        };
        self.check_readable(name, &topic)?;
        let count = topic.config.read_queues;
        if let Some(queue) = queue.filter(|&queue| queue >= count) {
            refuse!(
                BadArgument,
                "topic {name} has {count} read queues, so no queue {queue}; refresh its route"
            );
        }
        Ok(Some(topic))
    }

    /// The request's own filter, or its member's, or the one that its group last had.
    pub(crate) fn filter_for<'a>(&'a self, reading: &'a Reading) -> Option<&'a Filter> {
        let Reading { group, topic, .. } = reading;
        let own = || self.members.consumer(group, reading.connection)?.filters.get(&**topic);
        reading.filter.as_ref().or_else(own).or_else(|| match self.catalog.subscription(group, topic)? {
            // Broadcasters may each want different tags, and the client drops what it does not want.
            Subscription { role: Role::Broadcast, filter: Filter::Tags { .. }, .. } => Some(&Filter::All),
            subscription => Some(&subscription.filter),
        })
    }

    /// Whether the members disagreed on the filter, and it is not yet known who wants what. Reading now
    /// could pass over a message that one of them is owed.
    pub(crate) fn must_hear_from_members(&self, reading: &Reading) -> bool {
        let Some(stored) =
            self.catalog.subscription(&reading.group, &reading.topic).filter(|it| it.contested)
        else {
            return false;
        };
        let is_stranger = || {
            reading.filter.is_none() && self.members.consumer(&reading.group, reading.connection).is_none()
        };
        match stored.role {
            Role::Broadcast => stored.filter.needs_properties() && is_stranger(),
            _ => self.awaits_members(&reading.group) || is_stranger(),
        }
    }

    pub(crate) fn scan(
        &self,
        reading: &Reading,
        queue: QueueKey,
        start: QueueOffset,
        mut room: Room,
        ordered: bool,
    ) -> Result<Wanted, Detour> {
        let roster = self.members.roster(&reading.group);
        let audience = Audience {
            own: self.filter_for(reading).cloned().unwrap_or_default(),
            others: roster.and_then(|it| it.rival_filters.get(&*reading.topic)).cloned().unwrap_or_default(),
        };
        let mut end = self.index.offsets(queue).end.min(start + limits::SCANNED_PER_PULL);
        let mut verdicts = None;
        if start < end && audience.others.iter().chain([&audience.own]).any(Filter::needs_properties) {
            let Some(known) = reading.verdicts.as_ref().filter(|it| (it.queue, it.start) == (queue, start))
            else {
                let entries = self.index.entries(queue, start).map_err(Detour::LoadPage)?;
                let holes = entries.iter().take_while(|entry| entry.span().is_none()).count() as u64;
                if holes > 0 {
                    return Ok(Wanted { picks: Vec::new(), next: start + holes, blocked: false });
                }
                let entries = entries
                    .iter()
                    .take(JUDGED_AT_ONCE)
                    .take_while(|it| it.span().is_some())
                    .copied()
                    .collect();
                let verdicts = Verdicts { queue, start, each: Vec::new() };
                return Err(Detour::Judge(Box::new(Inquiry {
                    audience,
                    entries,
                    enough: room.messages,
                    verdicts,
                })));
            };
            (end, verdicts) = (start + known.each.len() as u64, Some(&known.each));
        }

        let buried_until = roster.and_then(|it| it.buried_until.get(&queue)).copied().unwrap_or_default();
        let mut wanted = Wanted {
            picks: Vec::with_capacity(room.messages.min((end - start) as usize)),
            next: start,
            blocked: false,
        };
        let mut strays = Vec::new();
        'scan: while wanted.next < end && room.messages > 0 {
            let entries = match self.index.entries(queue, wanted.next) {
                Ok(entries) => entries,
                // What is in hand goes out now, and the next request waits for the disk.
                Err(_) if !wanted.picks.is_empty() => break,
                Err(miss) => return Err(Detour::LoadPage(miss)),
            };
            for entry in entries.iter().take((end - wanted.next) as usize) {
                let offset = wanted.next;
                let Some(span) = entry.span() else {
                    wanted.next = offset + 1;
                    continue;
                };
                match verdicts
                    .map_or_else(|| audience.verdict(entry, ""), |each| each[(offset - start) as usize])
                {
                    Verdict::Wanted if room.take(span) => wanted.picks.push((offset, span)),
                    Verdict::Wanted => break 'scan,
                    Verdict::Stray if offset < buried_until => {}
                    Verdict::Stray if ordered || strays.len() == BURIED_AT_ONCE => {
                        wanted.blocked = ordered;
                        break 'scan;
                    }
                    Verdict::Stray => strays.push((offset, span.position)),
                    Verdict::Unwanted => {}
                }
                wanted.next = offset + 1;
            }
        }
        if strays.is_empty() {
            return Ok(wanted);
        }
        let group = self.catalog.group_name(&reading.group);
        let client = self.members.consumer(&group, reading.connection).map(|member| member.client_id.clone());
        let burial = |(offset, position)| Burial {
            group: group.clone(),
            queue,
            offset,
            position,
            cause: Cause::FilterMismatch,
            client: client.clone(),
            deliveries: 0,
        };
        Err(Detour::Bury(strays.into_iter().map(burial).collect()))
    }
}

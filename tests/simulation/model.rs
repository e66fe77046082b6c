//! What the broker has promised, in the plainest form that will do. A broken promise is a panic.

use std::collections::{BTreeMap, BTreeSet};

use apogee_broker::{Decision, Retention};
use apogee_store::{Millis, Position};

pub const DAY_MS: u64 = 24 * 3_600_000;
pub const QUEUES: u32 = 2;
pub const TOPICS: [&str; 3] = ["a", "b", "c"];
/// One group pulls, commits offsets and sends back; the other pops.
pub const RETRIES: &str = "%RETRY%puller";
pub const REFUSED: &str = "%DLQ%puller";
pub const TIMED_OUT: &str = "%DLQ%popper";
pub const MOST_POPS: u32 = 3;

/// A value that is written now and acknowledged later. A crash may leave any from the last acknowledged on.
#[derive(Debug, Clone)]
pub struct Register<T> {
    possible: BTreeMap<u64, T>,
}

impl<T: Default> Default for Register<T> {
    fn default() -> Self {
        Self { possible: [(0, T::default())].into() }
    }
}

impl<T: Copy + PartialEq + std::fmt::Debug> Register<T> {
    /// `request` is higher than any before.
    pub fn write(&mut self, request: u64, value: T) {
        self.possible.insert(request, value);
    }

    pub fn acknowledge(&mut self, request: u64) {
        self.possible = self.possible.split_off(&request);
    }

    pub fn possible(&self) -> impl Iterator<Item = T> {
        self.possible.values().copied()
    }

    pub fn certain(&self) -> Option<T> {
        self.possible().next().filter(|_| self.possible.len() == 1)
    }

    pub fn recovered(&mut self, what: &str, value: T) {
        assert!(
            self.possible().any(|it| it == value),
            "{what} is {value:?} after a restart, not {:?}",
            self.possible
        );
        self.possible = [(0, value)].into();
    }
}

/// A message as a consumer sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stored {
    pub id: u64,
    pub attempt: u32,
    pub position: Position,
    pub stored_at: Millis,
    pub bytes: u64,
}

/// Something that may come to be in a topic, once.
#[derive(Debug, Clone, Default)]
pub struct Promise {
    pub not_before: Millis,
    /// It was sent straight to its queue, and so keeps its order there.
    pub is_direct: bool,
    pub may_come: bool,
    pub must_come: bool,
    pub has_come: bool,
}

#[derive(Debug, Default)]
pub struct Queue {
    /// By offset: all that has ever been seen there.
    pub messages: Vec<Stored>,
    /// Retention has rightly deleted all before this.
    pub expired_until: u64,
    last_direct: u64,
    pub pulled_until: Register<Option<u64>>,
    /// The popping group is known to read this queue.
    pub is_popped: bool,
    pub pops: BTreeMap<u64, Pops>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Pops {
    pub count: u32,
    pub may_be_acked: bool,
    pub is_acked: bool,
}

#[derive(Debug, Default)]
pub struct Topic {
    /// `None` while it does not exist.
    pub retention: Register<Option<Retention>>,
    pub queues: [Queue; QUEUES as usize],
    /// By id and attempt.
    pub promises: BTreeMap<(u64, u32), Promise>,
    /// By id, those whose send was acknowledged.
    pub timers: BTreeMap<u64, (Position, Millis)>,
    pub transactions: BTreeMap<u64, Transaction>,
}

#[derive(Debug, Clone, Copy)]
pub struct Transaction {
    pub position: Position,
    pub may_be_decided: bool,
    pub decision: Option<Decision>,
}

#[derive(Debug)]
pub struct Model {
    pub topics: BTreeMap<&'static str, Topic>,
    pub usual_age_ms: u64,
    pub puller_seen: Register<Millis>,
    pub popper_seen: Register<Millis>,
    pub sent_back: BTreeSet<(u64, u32)>,
}

impl Model {
    pub fn new(usual_age_ms: u64) -> Self {
        let topics =
            TOPICS.into_iter().chain([RETRIES, REFUSED, TIMED_OUT]).map(|name| (name, Topic::default()));
        let (puller_seen, popper_seen, sent_back) = Default::default();
        Self { topics: topics.collect(), usual_age_ms, puller_seen, popper_seen, sent_back }
    }

    pub fn topic(&mut self, name: &str) -> &mut Topic {
        self.topics.get_mut(name).unwrap()
    }

    pub fn queue(&mut self, name: &str, queue: u32) -> &mut Queue {
        &mut self.topic(name).queues[queue as usize]
    }

    pub fn promise(&mut self, name: &str, id: u64, attempt: u32) -> &mut Promise {
        self.topic(name).promises.entry((id, attempt)).or_default()
    }

    /// The message was found at this offset.
    pub fn observe(&mut self, name: &str, number: u32, offset: u64, message: Stored) {
        let Topic { queues, promises, .. } = self.topic(name);
        let (queue, place) = (&mut queues[number as usize], || format!("{name}/{number}/{offset}"));
        if let Some(known) = queue.messages.get(offset as usize) {
            return assert_eq!(*known, message, "{} changed its message", place());
        }
        assert_eq!(offset, queue.messages.len() as u64, "{} follows a gap", place());
        let promise = promises.get_mut(&(message.id, message.attempt)).filter(|promise| promise.may_come);
        let promise =
            promise.unwrap_or_else(|| panic!("{} has {message:?}, which must not be delivered", place()));
        assert!(!std::mem::replace(&mut promise.has_come, true), "{} delivers {message:?} again", place());
        assert!(message.stored_at >= promise.not_before, "{} delivers {message:?} early", place());
        if promise.is_direct {
            assert!(
                std::mem::replace(&mut queue.last_direct, message.id) < message.id,
                "{} is out of order",
                place()
            );
        }
        queue.messages.push(message);
    }

    /// It is acknowledged that this will never be delivered.
    pub fn forbid(&mut self, name: &str, id: u64, attempt: u32) {
        let promise = self.promise(name, id, attempt);
        assert!(!promise.has_come, "message {id} of {name} was delivered, and then cancelled");
        (promise.may_come, promise.must_come) = (false, false);
    }

    pub fn decided(&mut self, name: &str, id: u64, decision: Decision) {
        let earlier = self.topic(name).transactions.get_mut(&id).unwrap().decision.replace(decision);
        assert!(earlier.is_none_or(|earlier| earlier == decision), "transaction {id} was decided both ways");
        match decision {
            Decision::Commit => self.promise(name, id, 0).must_come = true,
            Decision::Rollback => self.forbid(name, id, 0),
        }
    }

    /// The topic's queues now start here. Gives the number of messages that this deleted.
    pub fn expired(
        &mut self,
        name: &str,
        starts: [u64; QUEUES as usize],
        now: Millis,
        disk_is_short: bool,
    ) -> u64 {
        let is_remembered = |seen: &Register<Millis>| seen.possible().all(|at| now - at < 14 * DAY_MS);
        let (puller_counts, popper_counts) =
            (is_remembered(&self.puller_seen), is_remembered(&self.popper_seen));
        let usual_age_ms = self.usual_age_ms.max(if name.starts_with("%DLQ%") { 30 * DAY_MS } else { 0 });
        let Topic { retention, queues, .. } = self.topic(name);
        let Retention { age_ms, bytes: most_bytes } =
            retention.possible().last().flatten().unwrap_or_default();

        let (mut count, mut newest) = (0, None);
        for (queue, start) in queues.iter_mut().zip(starts) {
            for offset in queue.expired_until..start {
                let (message, pops) = (queue.messages[offset as usize], queue.pops.get(&offset).copied());
                let is_unpulled =
                    queue.pulled_until.possible().all(|until| until.is_some_and(|until| until <= offset));
                let is_unpopped =
                    queue.is_popped && pops.is_none_or(|it| !it.may_be_acked && it.count < MOST_POPS);
                let is_wanted = is_unpulled && puller_counts || is_unpopped && popper_counts;
                let is_old = now - message.stored_at > age_ms.unwrap_or(usual_age_ms);
                if !is_old || is_wanted && !disk_is_short {
                    newest = newest.max(Some((message.position, is_old)));
                }
                count += 1;
            }
            queue.expired_until = queue.expired_until.max(start);
        }
        if let Some((position, is_old)) = newest {
            let messages = queues.iter().zip(starts).flat_map(|(queue, start)| {
                (0..)
                    .zip(&queue.messages)
                    .filter(move |(offset, message)| *offset >= start || message.position >= position)
            });
            let is_over_size =
                most_bytes.is_some_and(|most| messages.map(|(_, message)| message.bytes).sum::<u64>() > most);
            assert!(
                is_over_size,
                "{name} lost the message at {position}, which was {}",
                if is_old { "unread" } else { "young" }
            );
        }
        count
    }

    pub fn check_all_delivered(&self) {
        for (name, topic) in &self.topics {
            let lost = topic.promises.iter().find(|(_, promise)| promise.must_come && !promise.has_come);
            assert!(lost.is_none(), "{name} never got {lost:?}");
        }
    }
}

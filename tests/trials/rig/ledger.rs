//! What the broker has promised and shown, in 5 bytes for each message.

use std::collections::BTreeMap;
use std::sync::Arc;

use apogee_client::Acknowledgement;
use apogee_wire::message::Message;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::body::Stamp;

pub type Ledger = Arc<Mutex<Books>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Queue {
    pub topic: &'static str,
    pub id: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Timer,
    Transaction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It may appear, once.
    Possible,
    /// It was refused, or its transaction was never committed.
    Barred,
    /// Its offset is known.
    Placed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ack {
    Unsent,
    /// A crash may or may not have kept it.
    Sent,
    Confirmed,
}

#[derive(Default)]
pub struct Books {
    /// Of message `n`, at `n - 1`.
    fates: Vec<Fate>,
    pub queues: HashMap<Queue, Account>,
    /// Timers and committed transactions that were acknowledged, and have not been seen yet.
    pub owed: HashMap<u32, Kind>,
    /// Half messages whose decision has not been acknowledged.
    pub undecided: BTreeMap<u32, (Queue, Acknowledgement)>,
    pub counts: Counts,
}

/// How many of each were acknowledged.
#[derive(Debug, Default, Clone, Copy)]
pub struct Counts {
    pub messages: u64,
    pub timers: u64,
    pub commits: u64,
    pub rollbacks: u64,
    pub offsets: u64,
    pub acks: u64,
}

#[derive(Default)]
pub struct Account {
    /// The number at each offset, or 0 where that is not known.
    numbers: Vec<u32>,
    /// How far anyone has read, and the last number of each series up to there.
    read: u64,
    latest: BTreeMap<u32, u32>,
    pub audited: u64,
    /// The group's last acknowledged offset.
    pub committed: u64,
    /// By offset, for POP.
    acks: Vec<Ack>,
}

impl Account {
    /// The queue has been at least this long.
    pub fn end(&self) -> u64 {
        self.numbers.len() as u64
    }

    pub fn ack(&mut self, offset: u64) -> &mut Ack {
        slot(&mut self.acks, offset, Ack::Unsent)
    }
}

impl Books {
    pub fn account(&mut self, queue: Queue) -> &mut Account {
        self.queues.get_mut(&queue).expect("the topic was created through this ledger")
    }

    /// The number for a message that is about to be sent.
    pub fn issue(&mut self, kind: Kind) -> u32 {
        self.fates.push(if kind == Kind::Transaction { Fate::Barred } else { Fate::Possible });
        self.fates.len() as u32
    }

    pub fn acknowledged(&mut self, number: u32, kind: Kind, queue: Queue, answer: Acknowledgement) {
        match kind {
            Kind::Plain => {
                assert_eq!(answer.queue, queue.id, "message {number} went to another queue");
                self.place(number, queue, answer.offset);
                self.counts.messages += 1;
            }
            Kind::Timer => {
                self.owe(number, kind);
                self.counts.timers += 1;
            }
            Kind::Transaction => _ = self.undecided.insert(number, (queue, answer)),
        }
    }

    pub fn refused(&mut self, number: u32) {
        assert_ne!(*self.fate(number), Fate::Placed, "message {number} was delivered, and then refused");
        *self.fate(number) = Fate::Barred;
    }

    /// A commit is about to be sent, perhaps not for the first time.
    pub fn committing(&mut self, number: u32) {
        if *self.fate(number) == Fate::Barred {
            *self.fate(number) = Fate::Possible;
        }
    }

    pub fn decided(&mut self, number: u32) {
        self.undecided.remove(&number);
        if *self.fate(number) == Fate::Barred {
            self.counts.rollbacks += 1;
        } else {
            self.owe(number, Kind::Transaction);
            self.counts.commits += 1;
        }
    }

    /// What a reader was shown binds the broker just as an acknowledgement does.
    pub fn witness(&mut self, queue: Queue, message: &Message) {
        let offset = message.queue_offset;
        let Some(Stamp { number, series }) = Stamp::read(queue, message.body.bytes()) else {
            panic!("offset {offset} of {queue:?} has a body that was never sent there");
        };
        self.place(number, queue, offset);
        let account = self.account(queue);
        if offset == account.read {
            account.read += 1;
            let before = account.latest.insert(series, number).unwrap_or(0);
            assert!(series == 0 || before < number, "message {before} overtook {number} in {queue:?}");
        }
    }

    fn place(&mut self, number: u32, queue: Queue, offset: u64) {
        match std::mem::replace(slot(&mut self.account(queue).numbers, offset, 0), number) {
            0 => match std::mem::replace(self.fate(number), Fate::Placed) {
                Fate::Possible => _ = self.owed.remove(&number),
                Fate::Barred => {
                    panic!("message {number} was refused or not committed, yet is at {offset} of {queue:?}")
                }
                Fate::Placed => panic!("message {number} appears a second time, at {offset} of {queue:?}"),
            },
            known => assert_eq!(known, number, "offset {offset} of {queue:?} has had two messages"),
        }
    }

    fn owe(&mut self, number: u32, kind: Kind) {
        if *self.fate(number) != Fate::Placed {
            self.owed.insert(number, kind);
        }
    }

    fn fate(&mut self, number: u32) -> &mut Fate {
        &mut self.fates[number as usize - 1]
    }
}

fn slot<T: Clone>(slots: &mut Vec<T>, offset: u64, blank: T) -> &mut T {
    slots.resize(slots.len().max(offset as usize + 1), blank);
    &mut slots[offset as usize]
}

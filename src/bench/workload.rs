//! The standard workloads.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub about: &'static str,
    pub body_bytes: usize,
    /// Messages in each request.
    pub batch: u32,
    pub connections: usize,
    /// Requests that each connection keeps unanswered.
    pub in_flight: usize,
    pub topics: usize,
    /// In each topic.
    pub queues: u32,
    /// Messages a second. Without it, as many as the broker takes.
    pub rate: Option<u32>,
    pub extent: Extent,
    pub kind: Kind,
    pub reading: Reading,
    pub reader: Reader,
    /// Judged by its latency, not by its rate.
    pub is_about_latency: bool,
}

/// How much a round sends.
#[derive(Debug, Clone, Copy)]
pub enum Extent {
    Time(Duration),
    Messages(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// The delay is taken off the round's time and off each latency. If `together`, it counts from
    /// the round's start, so that all are due at once.
    Timer {
        delay: Duration,
        together: bool,
    },
    /// A half message, and then its commit.
    Transaction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    Pull,
    /// Pulls, under queue locks.
    Ordered,
    /// Pulls one message in ten. The rate is of messages passed.
    Tags,
    Sql,
    Pop,
    /// Not all of them, but random ones by key.
    Lookup,
}

impl Workload {
    pub fn delay(&self) -> Duration {
        if let Kind::Timer { delay, .. } = self.kind { delay } else { Duration::ZERO }
    }

    pub fn is_filtered(&self) -> bool {
        matches!(self.reader, Reader::Tags | Reader::Sql)
    }
}

/// When the messages are read, which decides what is timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// The sending is timed, and latency is from send to acknowledgement.
    Afterwards,
    /// Both are timed, and latency is from send to delivery.
    Alongside,
    /// The reading is timed, and latency is that of a pull. Every round reads the same messages.
    Backlog,
}

const SEND: Workload = Workload {
    name: "send",
    about: "1 KiB messages over 4 connections with 64 in flight each, to 16 queues",
    body_bytes: 1024,
    batch: 1,
    connections: 4,
    in_flight: 64,
    topics: 1,
    queues: 16,
    rate: None,
    extent: Extent::Time(Duration::from_secs(5)),
    kind: Kind::Plain,
    reading: Reading::Afterwards,
    reader: Reader::Pull,
    is_about_latency: false,
};

const THROUGH: Workload = Workload {
    name: "through",
    about: "send while long-polling every queue",
    reading: Reading::Alongside,
    ..SEND
};

const DRAIN: Workload = Workload {
    name: "drain",
    about: "read a million stored messages",
    extent: Extent::Messages(1_000_000),
    reading: Reading::Backlog,
    ..SEND
};

/// Filled in batches, which only saves time.
const BACKLOG: Workload = Workload { extent: Extent::Messages(320_000), batch: 32, in_flight: 8, ..DRAIN };

pub const WORKLOADS: [Workload; 17] = [
    SEND,
    Workload { name: "small", about: "128-byte messages", body_bytes: 128, ..SEND },
    Workload {
        name: "large",
        about: "64 KiB messages, 8 in flight each",
        body_bytes: 64 << 10,
        in_flight: 8,
        ..SEND
    },
    Workload {
        name: "batch",
        about: "32 messages a request, 8 in flight each",
        batch: 32,
        in_flight: 8,
        ..SEND
    },
    Workload {
        name: "connections",
        about: "500 connections, 1 in flight each",
        connections: 500,
        in_flight: 1,
        ..SEND
    },
    Workload { name: "queues", about: "100 topics of 100 queues", topics: 100, queues: 100, ..SEND },
    THROUGH,
    DRAIN,
    Workload {
        name: "lone",
        about: "one sender, one message at a time",
        connections: 1,
        in_flight: 1,
        is_about_latency: true,
        ..SEND
    },
    Workload {
        name: "latency",
        about: "from send to delivery at 5,000 messages a second",
        connections: 1,
        in_flight: 256,
        rate: Some(5000),
        reading: Reading::Alongside,
        is_about_latency: true,
        ..SEND
    },
    Workload {
        name: "timers",
        about: "as through, each message delayed by a second",
        kind: Kind::Timer { delay: Duration::from_secs(1), together: false },
        ..THROUGH
    },
    Workload {
        name: "transactions",
        about: "as through, each message a committed transaction",
        kind: Kind::Transaction,
        ..THROUGH
    },
    Workload {
        name: "pop",
        about: "POP a backlog, and acknowledge each message",
        reader: Reader::Pop,
        extent: Extent::Messages(200_000),
        ..BACKLOG
    },
    Workload {
        name: "ordered",
        about: "read a backlog under queue locks",
        reader: Reader::Ordered,
        ..BACKLOG
    },
    Workload {
        name: "tags",
        about: "pass over a backlog, taking one message in ten by tag",
        reader: Reader::Tags,
        ..BACKLOG
    },
    Workload { name: "sql", about: "the same with a SQL92 filter", reader: Reader::Sql, ..BACKLOG },
    Workload {
        name: "lookup",
        about: "find random messages of a backlog by key",
        reader: Reader::Lookup,
        is_about_latency: true,
        ..BACKLOG
    },
];

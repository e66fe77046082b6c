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
    pub reading: Reading,
    /// Judged by its latency, not by its rate.
    pub is_about_latency: bool,
}

/// How much a round sends.
#[derive(Debug, Clone, Copy)]
pub enum Extent {
    Time(Duration),
    Messages(u64),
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
    reading: Reading::Afterwards,
    is_about_latency: false,
};

pub const WORKLOADS: [Workload; 10] = [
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
    Workload {
        name: "through",
        about: "send while long-polling every queue",
        reading: Reading::Alongside,
        ..SEND
    },
    Workload {
        name: "drain",
        about: "read a million stored messages",
        extent: Extent::Messages(1_000_000),
        reading: Reading::Backlog,
        ..SEND
    },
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
];

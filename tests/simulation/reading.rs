//! Reading messages as a consumer would, and checking their bytes.

use apogee::engine::{ColdError, Engine};
use apogee_broker::{Asker, ConnectionId, Detour, Filter, Found, Pull, Reading, names};
use apogee_store::message::Message;
use apogee_store::{Millis, Position, QueueOffset, Span, StoreError, Wait};

use crate::model::Stored;

/// Says which message it is, and differs all along from every other's.
pub fn body(id: u64, words: usize) -> Vec<u8> {
    id.to_le_bytes().repeat(words)
}

pub fn reading(group: &str, topic: &str, max_messages: usize) -> Reading {
    Reading {
        connection: ConnectionId(1),
        asker: Asker::Patient,
        group: group.into(),
        topic: topic.into(),
        max_messages,
        max_bytes: usize::MAX,
        filter: Some(Filter::All),
        verdicts: None,
    }
}

/// Makes a pull or a POP, loading index pages for it.
pub fn with_detours<T>(engine: &Engine, mut ask: impl FnMut() -> Result<T, Detour>) -> Result<T, StoreError> {
    loop {
        match ask() {
            Ok(answer) => return Ok(answer),
            Err(Detour::LoadPage(miss)) => engine.load_page(miss)?,
            Err(other) => panic!("a plain read led to {other:?}"),
        }
    }
}

/// Each with its queue and offset.
pub fn load(engine: &Engine, spans: &[Span]) -> Result<Vec<(u32, u64, Stored)>, StoreError> {
    let mut loaded = Vec::new();
    engine.reader.visit(spans, Wait::Allowed, |mut record| {
        let message = Message::split(&mut record).unwrap();
        let (bytes, span) = (message.body.bytes(), spans[loaded.len()]);
        let id = u64::from_le_bytes(*bytes.first_chunk().unwrap());
        assert!(
            bytes == body(id, bytes.len() / 8) && span.position == Position(message.position),
            "a message is garbled"
        );
        let (attempt, stored_at) = (message.reconsume_times, Millis(message.stored_at_ms));
        let stored = Stored { id, attempt, position: span.position, stored_at, bytes: span.length.into() };
        loaded.push((message.queue, message.queue_offset, stored));
    })?;
    Ok(loaded)
}

/// All of a queue from `offset` on. The tools' group keeps nothing from retention.
pub fn read_queue(
    engine: &Engine,
    topic: &str,
    queue: u32,
    offset: u64,
) -> Result<Vec<(u64, Stored)>, StoreError> {
    let (stored, mut messages) = (engine.lock().queue_offsets(topic, queue), Vec::new());
    let mut offset = stored.start.max(QueueOffset(offset));
    while offset < stored.end {
        let mut pull = Pull {
            reading: reading(names::TOOLS_GROUP, topic, 256),
            queue,
            offset: Some(offset),
            commit: None,
        };
        let pulled = with_detours(engine, || engine.lock().pull(&mut pull, engine.now()))?;
        if let Found::Messages(spans) = &pulled.found {
            messages.extend(load(engine, spans)?.into_iter().map(|(_, offset, message)| (offset, message)));
        }
        assert!(pulled.next > offset, "{topic}/{queue} is stuck at {offset}");
        offset = pulled.next;
    }
    Ok(messages)
}

/// A refusal is an answer, and a failure of the store is none.
pub fn answer<T>(outcome: Result<T, ColdError>) -> Result<Option<T>, StoreError> {
    match outcome {
        Ok(answer) => Ok(Some(answer)),
        Err(ColdError::Refused(_)) => Ok(None),
        Err(ColdError::Store(error)) => Err(error),
    }
}

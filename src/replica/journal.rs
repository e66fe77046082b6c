//! The log, as Raft's storage. The commit log *is* the Raft log, so no byte is written twice.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use apogee_store::{
    Batch, Entry, EntryIndex, EntryKind, Lineage, Log, LogPoint, LogReader, Origin, Stamp, StoreError,
    StoreId,
};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::node::Node;
use super::types::{Form, Item, LogId, Payload, Types, Vote, decode_members, encode_members, id_before};

/// What one read, and so one append to another node, comes to. A single entry can be longer.
const READ_BYTES: usize = 4 << 20;

pub struct Journal {
    node: Arc<Node>,
    store: StoreId,
    state: Mutex<State>,
    /// Only jobs in the log's lane lock it.
    log: Mutex<Option<Log>>,
    appended: Notify,
    /// Entries before this are on disk.
    durable: watch::Sender<EntryIndex>,
}

struct State {
    /// Entries before this are not to be read, and may be thinned.
    first: EntryIndex,
    end: LogPoint,
    lineage: Lineage,
    reader: Arc<LogReader>,
    /// The last entries, which are not durable yet. Each append waits for the one before, so they are few.
    unwritten: VecDeque<Entry>,
    callbacks: Vec<IOFlushed<Types>>,
}

impl State {
    fn of(log: &Log, lineage: Lineage, first: EntryIndex) -> Self {
        let (unwritten, callbacks) = Default::default();
        Self { first, end: log.end(), lineage, reader: log.reader(), unwritten, callbacks }
    }

    fn in_memory(&self, index: EntryIndex) -> Option<Entry> {
        let place = self.unwritten.front().and_then(|first| index.0.checked_sub(first.start().index.0));
        place.map_or_else(
            || self.reader.recent_entry(index),
            |place| self.unwritten.get(place as usize).cloned(),
        )
    }
}

fn gather<E>(
    indexes: Range<EntryIndex>,
    mut get: impl FnMut(EntryIndex) -> Result<Option<Entry>, E>,
) -> Result<Vec<Entry>, E> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while let Some(index) = Some(indexes.start + entries.len() as u64).filter(|index| indexes.contains(index))
        && bytes < READ_BYTES
        && let Some(entry) = get(index)?
    {
        bytes += entry.bytes().len();
        entries.push(entry);
    }
    Ok(entries)
}

impl Journal {
    pub fn new(node: Arc<Node>, store: StoreId, log: Log, lineage: Lineage, first: EntryIndex) -> Arc<Self> {
        Arc::new(Self {
            node,
            store,
            state: Mutex::new(State::of(&log, lineage, first)),
            durable: watch::Sender::new(log.end().index),
            log: Mutex::new(Some(log)),
            appended: Notify::new(),
        })
    }

    /// Writes and syncs all that is appended, for ever.
    pub async fn write(self: Arc<Self>) -> io::Result<()> {
        loop {
            self.appended.notified().await;
            let (entries, callbacks) = {
                let mut state = self.state.lock();
                (Vec::from(state.unwritten.clone()), std::mem::take(&mut state.callbacks))
            };
            if let (count, Some(end)) = (entries.len(), entries.last().map(Entry::end)) {
                self.change(move |log| log.write(&entries).and_then(|()| log.syncer().sync(end.position)))
                    .await?;
                self.state.lock().unwritten.drain(..count);
                self.durable.send_replace(end.index);
            }
            callbacks.into_iter().for_each(|callback| callback.io_completed(Ok(())));
        }
    }

    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Log) -> Result<T, StoreError> + Send + 'static,
    ) -> io::Result<T> {
        let journal = self.clone();
        let job = move || change(journal.log.lock().as_mut().ok_or(StoreError::Poisoned)?);
        self.node.check(self.node.host.log.run(job).await)
    }

    pub async fn await_durable(&self, end: EntryIndex) -> io::Result<()> {
        let mut durable = self.durable.subscribe();
        self.node.unless_ended(async { drop(durable.wait_for(|&durable| durable >= end).await) }).await
    }

    async fn flush(&self) -> io::Result<()> {
        let end = self.state.lock().end.index;
        self.await_durable(end).await
    }

    /// Begins a new segment.
    pub async fn roll(self: &Arc<Self>) -> io::Result<()> {
        self.change(Log::roll).await
    }

    /// Returns once nothing more can be written.
    pub async fn close(self: &Arc<Self>) {
        // A failure is known already.
        let _ = self.flush().await;
        let journal = self.clone();
        self.node.host.log.run(move || drop(journal.log.lock().take())).await;
    }

    pub fn reopen(&self, log: Log, lineage: Lineage, first: EntryIndex) {
        *self.state.lock() = State::of(&log, lineage, first);
        self.durable.send_replace(log.end().index);
        *self.log.lock() = Some(log);
    }

    pub fn first(&self) -> EntryIndex {
        self.state.lock().first
    }

    pub fn has(&self, id: LogId) -> bool {
        let (state, end) = (self.state.lock(), EntryIndex(id.index + 1));
        end <= state.end.index && id_before(&state.lineage, end) == Some(id)
    }

    pub fn with_lineage<T>(&self, read: impl FnOnce(&Lineage) -> T) -> T {
        read(&self.state.lock().lineage)
    }

    /// The first few of these entries. One that is damaged stops the node, so it is never passed on.
    pub async fn entries(&self, indexes: Range<EntryIndex>) -> io::Result<Vec<Entry>> {
        let (reader, indexes) = {
            let state = self.state.lock();
            let recent = gather(indexes.clone(), |index| io::Result::Ok(state.in_memory(index)))?;
            if !recent.is_empty() {
                return Ok(recent);
            }
            let written = state.unwritten.front().map_or(state.end, Entry::start).index;
            (state.reader.clone(), indexes.start..indexes.end.min(written))
        };
        let read = move || gather(indexes, |index| reader.entry(index).map(Some));
        self.node.check(self.node.host.pool.run(read).await)
    }

    fn seal(&self, id: LogId, payload: Payload, start: LogPoint) -> Entry {
        let leader = self.node.id.number.into();
        let origin = Origin { term: id.leader_id.term, leader, time: (self.node.setup.clock)() };
        let stamp = |kind| Stamp { store: self.store, kind, origin, start };
        let mut batch = Batch::default();
        match payload {
            EntryPayload::Blank => batch.seal(&stamp(EntryKind::Blank)).entry,
            EntryPayload::Membership(membership) => {
                batch.push_members(&encode_members(&membership));
                batch.seal(&stamp(EntryKind::Membership)).entry
            }
            EntryPayload::Normal(proposal) => {
                let draft = &mut *proposal.0.lock();
                draft.sealed.insert(draft.batch.seal(&stamp(EntryKind::Batch))).entry.clone()
            }
        }
    }
}

impl RaftLogReader<Types> for Arc<Journal> {
    /// Raft uses this only to apply entries and to learn their terms and members.
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Item>> {
        let State { first, end, lineage, .. } = &*self.state.lock();
        let start = match range.start_bound() {
            Bound::Included(&start) | Bound::Excluded(&start) => start.max(first.0),
            Bound::Unbounded => first.0,
        };
        let indexes =
            (start..end.index.0).skip_while(|it| !range.contains(it)).take_while(|it| range.contains(it));
        let stub = |index| {
            let members = lineage.members_before(EntryIndex(index + 1)).filter(|(at, _)| at.0 == index);
            let id = id_before(lineage, EntryIndex(index + 1)).expect("there is one");
            Item { id, form: Form::Stub(members.map(|(_, members)| decode_members(members))) }
        };
        Ok(indexes.map(stub).collect())
    }

    /// Raft uses this only to send entries to other nodes.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Item>> {
        Ok(self.entries(EntryIndex(start)..EntryIndex(end)).await?.into_iter().map(Item::from).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.node.identity.lock().vote.map(Vote::from))
    }
}

impl RaftLogStorage<Types> for Arc<Journal> {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let State { first, end, lineage, .. } = &*self.state.lock();
        Ok(LogState {
            last_purged_log_id: id_before(lineage, *first),
            last_log_id: id_before(lineage, end.index),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.flush().await?;
        self.node.check(self.node.record(|identity| identity.vote = Some((*vote).into())).await)
    }

    async fn append<I>(&mut self, items: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Item, IntoIter: Send> + Send,
    {
        for Item { id, form } in items {
            let end = self.state.lock().end;
            let entry = match form {
                Form::Proposed(payload) => self.seal(id, payload, end),
                Form::Sealed(entry) => entry,
                Form::Stub(_) => unreachable!("a stub is never sent or proposed"),
            };
            assert_eq!((entry.start(), id.index), (end, end.index.0), "an entry does not continue the log");
            let mut state = self.state.lock();
            state.lineage.note(&entry);
            state.end = entry.end();
            state.unwritten.push_back(entry);
        }
        self.state.lock().callbacks.push(callback);
        self.appended.notify_one();
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.flush().await?;
        let index = EntryIndex(last.map_or(0, |last| last.index + 1));
        let end = self.change(move |log| log.truncate(index).map(|()| log.end())).await?;
        let mut state = self.state.lock();
        state.lineage.truncate(end.index);
        state.end = end;
        self.durable.send_replace(end.index);
        Ok(())
    }

    /// This deletes nothing, since the entries hold messages. It only lets retention thin them.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut state = self.state.lock();
        state.first = state.first.max(EntryIndex(last.index + 1));
        Ok(())
    }
}

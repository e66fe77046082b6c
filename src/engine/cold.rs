//! The broker's requests and errands that need the disk. Unless told otherwise, all of it can block.

use apogee_broker::{Broker, Burial, Inquiry, KeySearch, Refusal, Stop};
use apogee_store::message::Message;
use apogee_store::{PageMiss, Position, Record, StoreError, Wait};

use super::{Accepted, Engine};

/// Why such a request has no answer.
#[derive(Debug, thiserror::Error)]
pub enum ColdError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Engine {
    /// Makes a request of the broker, loading index pages for it as needed.
    pub fn ask_cold<T>(
        &self,
        mut request: impl FnMut(&mut Broker) -> Result<T, Stop>,
    ) -> Result<T, ColdError> {
        loop {
            let outcome = request(&mut self.lock());
            match outcome {
                Ok(answer) => return Ok(answer),
                Err(Stop::Refused(refusal)) => return Err(refusal.into()),
                Err(Stop::Cold(miss)) => self.load_page(miss)?,
            }
        }
    }

    pub fn load_page(&self, miss: PageMiss) -> Result<(), StoreError> {
        self.store.checkpoints.load_page(miss).inspect_err(|error| self.lose_index(error))
    }

    /// The engine cannot go on without its indexes. Opening the store again rebuilds them.
    fn lose_index(&self, error: &StoreError) {
        if let StoreError::Index { path, problem } = error {
            self.fail(StoreError::Index { path: path.clone(), problem: problem.clone() });
        }
    }

    /// The record that was at `position`, unless retention has removed it.
    pub fn surviving_record<'b>(
        &self,
        position: Position,
        buffer: &'b mut Vec<u8>,
    ) -> Result<Option<Record<'b>>, StoreError> {
        match self.reader.known_record(position, buffer) {
            Err(StoreError::Removed(_)) => Ok(None),
            record => record.map(Some),
        }
    }

    /// Shows the inquiry its messages. Gives `false` if that would take long and `wait` forbids it;
    /// another call then goes on from there.
    pub fn judge(
        &self,
        inquiry: &mut Inquiry,
        accepted: &mut Accepted,
        wait: Wait,
    ) -> Result<bool, StoreError> {
        if wait == Wait::Never && inquiry.is_laborious() {
            return Ok(false);
        }
        loop {
            let spans = inquiry.next_spans();
            let show = |record: &[u8]| {
                let message = Message::split(&mut &*record).expect("it is intact");
                if inquiry.show(message.properties) {
                    accepted.keep(Position(message.position), record);
                }
            };
            if spans.is_empty() || !self.reader.visit(&spans, wait, show)? {
                return Ok(spans.is_empty());
            }
        }
    }

    pub fn bury(&self, burial: &Burial, buffer: &mut Vec<u8>) -> Result<(), ColdError> {
        let Some(record) = self.surviving_record(burial.position, buffer)? else { return Ok(()) };
        Ok(self.lock().bury(burial, record, self.now())?)
    }

    /// Ascending.
    fn candidates(&self, search: &KeySearch) -> Result<Vec<Position>, StoreError> {
        let mut positions = self.lock().recent_candidates(search);
        // A checkpoint in between can make a position appear twice, but not vanish.
        let saved = self.store.checkpoints.find_key(search.hash, &search.times);
        positions.extend(saved.inspect_err(|error| self.lose_index(error))?);
        positions.sort_unstable();
        positions.dedup();
        Ok(positions)
    }

    /// Hands the matches before `before` to `take`, newest first, for as long as it wants more.
    /// Gives the position to go on from, if it stopped first.
    pub fn find(
        &self,
        search: &KeySearch,
        before: Position,
        mut take: impl FnMut(Message) -> bool,
    ) -> Result<Option<Position>, StoreError> {
        let mut buffer = Vec::new();
        for position in self.candidates(search)?.into_iter().rev().filter(|&position| position < before) {
            let found =
                self.surviving_record(position, &mut buffer)?.and_then(|record| search.matches(record));
            if found
                .filter(|message| self.lock().still_has(search, message))
                .is_some_and(|message| !take(message))
            {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// The message at a position that a client named.
    pub fn message<'b>(&self, position: Position, buffer: &'b mut Vec<u8>) -> Result<Message<'b>, ColdError> {
        let found = self.reader.record(position, buffer)?;
        let vouched = self.is_held(found)?;
        self.ask_cold(|broker| broker.read(position, found, vouched))
    }

    /// Whether what a client's position led to is truly a held message.
    pub fn is_held(&self, found: Option<Record>) -> Result<bool, StoreError> {
        let Some((record, search)) = found.zip(found.and_then(KeySearch::vouching_for)) else {
            return Ok(false);
        };
        Ok(self.candidates(&search)?.contains(&record.span.position))
    }
}

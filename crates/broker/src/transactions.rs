//! Transactions. A half message is a hold with no due time: a commit releases it, a rollback drops
//! it, and while it is undecided its producers are asked about it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use apogee_store::message::{Message, properties, sys_flag};
use apogee_store::{Content, Hold, Millis, Position, Record, Span};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{quoted, refuse};
use crate::schedule::Alarm;
use crate::{Broker, Event, Refusal, timers};

/// Enough to tell a late commit from a repeated one for as long as checks can be in flight.
const REMEMBERED_ROLLBACKS: usize = 65_536;

pub(crate) fn is_half(due: Millis) -> bool {
    due == Hold::UNDECIDED
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Commit,
    Rollback,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Transactions {
    open: BTreeMap<Position, Transaction>,
    rolled_back: BTreeSet<Position>,
    /// Those that are due a check and have no producer to ask, by group.
    #[serde(skip)]
    orphans: HashMap<Arc<str>, Vec<Position>>,
}

#[derive(Serialize, Deserialize)]
struct Transaction {
    /// Of the half message's record.
    length: u32,
    group: Arc<str>,
    check_at: Millis,
    /// Checks that reached a producer. A crash can forget the latest, which only allows more.
    checks: u32,
    /// Staged, and not yet committed.
    #[serde(skip)]
    decision: Option<Decision>,
}

impl Transactions {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_open(&self, position: Position) -> bool {
        self.open.contains_key(&position)
    }

    /// Of the half messages, ascending.
    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.open.iter().map(|(&position, it)| Span { position, length: it.length })
    }

    /// Its half message is lost.
    pub fn forget(&mut self, position: Position) {
        self.open.remove(&position);
    }

    fn may_have_forgotten(&self, position: Position) -> bool {
        self.rolled_back.len() == REMEMBERED_ROLLBACKS
            && self.rolled_back.first().is_some_and(|&first| position < first)
    }
}

impl Broker {
    pub(crate) fn open_transaction(&mut self, Span { position, length }: Span, half: &Message) {
        let property = |name| properties::get(half.properties, name);
        let asked =
            timers::number(properties::CHECK_AFTER_SECONDS, property(properties::CHECK_AFTER_SECONDS));
        let wait_ms =
            asked.ok().flatten().filter(|&seconds| seconds > 0).map(|seconds| seconds.saturating_mul(1000));
        let check_at = Millis(half.stored_at_ms) + wait_ms.unwrap_or(self.settings.first_check_ms);
        let group = property(properties::PRODUCER_GROUP).unwrap_or_default().into();
        self.transactions
            .open
            .insert(position, Transaction { length, group, check_at, checks: 0, decision: None });
        self.alarms.set(check_at, Alarm::CheckTransaction(position));
    }

    pub(crate) fn close_transaction(&mut self, position: Position, decision: Decision) {
        let closed = self.transactions.open.remove(&position).expect("the log decided a transaction twice");
        self.alarms.cancel(closed.check_at, Alarm::CheckTransaction(position));
        let rolled_back = &mut self.transactions.rolled_back;
        if decision == Decision::Rollback
            && rolled_back.insert(position)
            && rolled_back.len() > REMEMBERED_ROLLBACKS
        {
            rolled_back.pop_first();
        }
    }

    pub(crate) fn resume_transactions(&mut self) {
        for (&position, transaction) in &self.transactions.open {
            self.alarms.set(transaction.check_at, Alarm::CheckTransaction(position));
        }
    }

    /// The first decision is final. `found` is what the log has at `position`.
    pub fn end_transaction(
        &mut self,
        group: &str,
        position: Position,
        decision: Decision,
        found: Option<Record>,
        now: Millis,
    ) -> Result<(), Refusal> {
        let half = found.and_then(|record| match record.content {
            Content::Message(envelope, message)
                if message.sys_flag & sys_flag::TRANSACTION == sys_flag::PREPARED =>
            {
                Some((envelope, message))
            }
            _ => None,
        });
        let Some((envelope, half)) = half
            .filter(|(_, half)| properties::get(half.properties, properties::PRODUCER_GROUP) == Some(group))
        else {
            refuse!(
                NoMessage,
                "producer group {} has no transaction at log position {position}",
                quoted(group)
            );
        };
        let forgotten = self.transactions.may_have_forgotten(position);
        let earlier = match self.transactions.open.get_mut(&position) {
            Some(transaction) => transaction.decision.or_else(|| transaction.decision.replace(decision)),
            None if self.transactions.rolled_back.contains(&position) => Some(Decision::Rollback),
            None if forgotten => {
                refuse!(
                    NoMessage,
                    "the transaction at log position {position} was decided long ago, and that stands"
                )
            }
            None => Some(Decision::Commit),
        };

        let hold = Hold { due: Hold::UNDECIDED, position };
        match (earlier, decision) {
            (None, Decision::Rollback) => self.staging.batch.push_dropped(hold),
            (None, Decision::Commit) => {
                let properties =
                    &properties::without(half.properties, |name| name == properties::HALF_MESSAGE);
                let sys_flag = half.sys_flag & !sys_flag::TRANSACTION | sys_flag::COMMITTED;
                self.stage_release(hold, envelope, Message { properties, sys_flag, ..half }, now);
            }
            (Some(earlier), _) if earlier == decision => {}
            (Some(earlier), _) => {
                let (was, asked) = if earlier == Decision::Commit {
                    ("committed", "rollback")
                } else {
                    ("rolled back", "commit")
                };
                refuse!(
                    Forbidden,
                    "transaction {} of producer group {} was already {was}, so its {asked} is ignored; \
                     make the producer's check agree with its local transaction",
                    quoted(properties::get(half.properties, properties::UNIQUE_ID).unwrap_or_default()),
                    quoted(group)
                );
            }
        }
        Ok(())
    }

    pub(crate) fn check_transaction(&mut self, position: Position, now: Millis) {
        let Some(transaction) = self.transactions.open.get_mut(&position).filter(|it| it.decision.is_none())
        else {
            return;
        };
        if transaction.checks >= self.settings.max_checks {
            let (group, checks) = (&transaction.group, transaction.checks);
            tracing::warn!(
                "the transaction at log position {position} of producer group {group} is parked, undecided after {checks} \
                 checks; it is kept until a commit or a rollback arrives"
            );
        } else if let Some(connection) =
            self.producers.any_of(&transaction.group, transaction.checks as usize)
        {
            self.events.push(Event::CheckTransaction {
                connection,
                half: Span { position, length: transaction.length },
            });
            transaction.check_at = now + self.settings.check_interval_ms;
            self.alarms.set(transaction.check_at, Alarm::CheckTransaction(position));
        } else {
            self.transactions.orphans.entry(transaction.group.clone()).or_default().push(position);
        }
    }

    /// A check is about to be written to a producer. Says whether it is still wanted.
    pub fn count_check(&mut self, position: Position) -> bool {
        let undecided = self.transactions.open.get_mut(&position).filter(|it| it.decision.is_none());
        undecided.map(|transaction| transaction.checks += 1).is_some()
    }

    pub(crate) fn adopt_transactions(&mut self, group: &str, now: Millis) {
        for position in self.transactions.orphans.remove(group).unwrap_or_default() {
            self.check_transaction(position, now);
        }
    }

    pub fn undecided_transactions(&self) -> impl Iterator<Item = Position> {
        self.transactions.open.keys().copied()
    }

    /// The transactions that have had all their checks, with their producer groups.
    pub fn parked_transactions(&self) -> impl Iterator<Item = (Position, &str)> {
        let parked = self.transactions.open.iter().filter(|(_, it)| it.checks >= self.settings.max_checks);
        parked.map(|(&position, transaction)| (position, &*transaction.group))
    }
}

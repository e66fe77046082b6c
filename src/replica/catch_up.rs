//! Members that are behind: keeping entries for them, and copying the store when that is too late.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use apogee_store::{Base, EntryIndex, LogPoint, Position, Progress};
use openraft::Snapshot;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};

use super::channel::{self, garbled, within};
use super::host::Stream;
use super::member::Member;
use super::node::Node;
use super::types::{Ballot, Number, Vote, meta_before};

/// For the next excerpt. Until then, no other leader can go on with the copy.
const PATIENCE: Duration = Duration::from_secs(10);

/// The receiver's first words.
#[derive(Serialize, Deserialize)]
struct Wants {
    has: Progress,
    applied: Position,
}

#[derive(Serialize, Deserialize)]
enum Step {
    /// Its items are the payload.
    Excerpt { end: Option<LogPoint>, as_of: Position },
    /// The base is the payload. The answer is the receiver's vote.
    Install(Ballot),
}

/// The base may be later than the one that Raft asked for, which only brings the receiver further.
pub async fn send(node: &Arc<Node>, stream: &mut impl Stream, to: Number, vote: Vote) -> io::Result<Vote> {
    let (Wants { mut has, applied }, _) = channel::receive(stream).await?;
    let engine = node.post.engine().expect("a leader has an engine");
    let read_base = async || {
        let reader = engine.clone();
        node.check(node.host.pool.run(move || reader.base()).await)
    };
    let (mut base, mut next) = (read_base().await?, has.end.position);
    if applied < base.point.position {
        tracing::info!("copying the store to node {to}, from log position {next} of {}", base.point.position);
    }
    while applied < base.point.position && !has.fits(&base) {
        if has.end.position.max(has.as_of) > base.point.position {
            base = read_base().await?;
            if has.end.position.max(has.as_of) > base.point.position {
                return Err(io::Error::other("it has pieces that are newer than the checkpoint"));
            }
            continue;
        }
        let (reader, until) = (engine.clone(), base.point);
        let excerpt = node.check(node.host.pool.run(move || reader.excerpt(next, until)).await)?;
        // This engine may have been succeeded by one that has thinned the file since.
        let thinned_by =
            node.post.engine().filter(|_| excerpt.is_thinned).map(|engine| engine.saved().position);
        (next, has.as_of) = (excerpt.next, has.as_of.max(thinned_by.unwrap_or_default()));
        has.end = excerpt.end.unwrap_or(has.end);
        channel::send(stream, &Step::Excerpt { end: excerpt.end, as_of: has.as_of }, &[&excerpt.items])
            .await?;
    }
    if base.lineage.term_at(base.point.index) > vote.leader_id.term {
        return Err(io::Error::other("a later leader has been elected"));
    }
    let store = node.identity.lock().cluster.expect("a leader has a cluster").store;
    channel::call::<Ballot>(stream, &Step::Install(vote.into()), &[&base.encode(store)]).await.map(Vote::from)
}

pub async fn receive(member: &Member, stream: &mut impl Stream) -> io::Result<()> {
    let (node, mut intake) = (&member.node, member.intake.clone().lock_owned().await);
    let (engine, first) = (member.machine.engine(), member.machine.journal.first());
    let (saved, applied) = (engine.saved(), engine.applied().position);
    // The log must be whole up to where the pieces begin, and Raft may cut it back as far as the checkpoint.
    if intake.progress().is_some_and(|has| !(first..=saved.index).contains(&has.start.index)) {
        intake = node.check(node.host.pool.run(move || intake.discard().map(|()| intake)).await)?;
    }
    channel::send(stream, &Wants { has: intake.resume(saved), applied }, &[]).await?;
    let (vote, base) = loop {
        match within(PATIENCE, channel::receive(stream)).await? {
            (Step::Install(vote), base) => {
                break (vote, Base::decode(&base, member.store).map_err(|_| garbled())?);
            }
            (Step::Excerpt { end, as_of }, items) => {
                let add = move || intake.add(&items, end, as_of).map(|is_sound| is_sound.then_some(intake));
                intake = node.check(node.host.pool.run(add).await)?.ok_or_else(garbled)?;
            }
        }
    };
    if applied < base.point.position && !intake.progress().is_some_and(|has| has.fits(&base)) {
        return Err(garbled());
    }
    let snapshot =
        Snapshot { meta: meta_before(&base.lineage, base.point.index), snapshot: Some((intake, base)) };
    let answer = member.raft.install_full_snapshot(vote.into(), snapshot).await.map_err(io::Error::other)?;
    channel::send(stream, &Ballot::from(answer.vote), &[]).await
}

/// Has Raft give up the entries that retention wants to thin, unless a member will soon need them.
pub async fn release_entries(member: &Member) -> io::Result<()> {
    let (node, engine) = (&member.node, member.machine.engine());
    let Ok(mut intake) = member.intake.clone().try_lock_owned() else { return Ok(()) };
    let mut until = member.machine.wanted_until().min(engine.saved().index);
    match intake.progress() {
        Some(has) if has.end.position <= engine.applied().position => {
            return node.check(node.host.pool.run(move || intake.discard()).await);
        }
        Some(has) => until = until.min(has.start.index),
        None => {}
    }
    if !engine.lock().disk_is_short() {
        let awaited =
            node.presence.peers().into_values().filter(|it| it.heard_at.elapsed() < node.options.absence);
        until = awaited.map(|peer| peer.status.map_or(EntryIndex(0), |it| it.applied)).fold(until, Ord::min);
    }
    if until <= member.machine.journal.first() {
        return Ok(());
    }
    let (last, snapshot) = (until.0 - 1, member.raft.metrics().borrow_watched().snapshot);
    let trigger = member.raft.trigger();
    let is_covered = snapshot.is_some_and(|id| id.index >= last);
    if is_covered { trigger.purge_log(last).await } else { trigger.snapshot().await }
        .map_err(io::Error::other)
}

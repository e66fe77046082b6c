//! Moving bytes between a socket and its [`Session`].
//!
//! One read takes as many requests as have arrived, and one write carries all the answers that are
//! ready. When the session has no room, reading stops, and TCP slows the client down.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::{Ending, IDLE_TIMEOUT, REVIEW};
use super::inbox::Inbox;
use super::session::{Progress, Session};
use super::{Front, Link};
use crate::duty::{Origin, Tenure};

/// A node's death is known this soon after its connections have closed.
const NEWS: Duration = Duration::from_millis(100);

pub async fn attend(
    stream: &mut TcpStream,
    inbox: &mut Inbox,
    (front, origin): (&Arc<Front>, Origin),
    tenure: &Tenure,
    stop: &CancellationToken,
) -> Ending {
    let (engine, _counted) = (&tenure.engine, tenure.sessions.token());
    let (id, mailbox) = engine.connect();
    let mut session =
        Session::new(Link { front: front.clone(), engine: engine.clone(), id, origin }, mailbox);
    let (draining, relay) = (tenure.draining.child_token(), front.broker.replica.as_ref().zip(origin.via));
    let contact = relay.and_then(|(replica, via)| replica.contact(via)).unwrap_or_default();
    let serve = async {
        let conversation = converse(stream, inbox, &mut session, relay.is_some(), [stop, &draining]);
        let ending = contact.run_until_cancelled(conversation).await.unwrap_or(Ending::Silent);
        // It may be the relaying node that has gone, and not its client.
        if let Some((replica, via)) = relay.filter(|_| ending != Ending::Moving)
            && (replica.is_leaving(via) || timeout(NEWS, contact.cancelled()).await.is_ok())
        {
            engine.lock().lose_touch(id, engine.now());
        }
        ending
    };
    // Answers that wait for an engine that has ended would wait for ever.
    engine.ended.child_token().run_until_cancelled(serve).await.unwrap_or(Ending::Silent)
}

async fn converse(
    stream: &mut TcpStream,
    inbox: &mut Inbox,
    session: &mut Session,
    is_relayed: bool,
    [stop, draining]: [&CancellationToken; 2],
) -> Ending {
    // Once set, nothing more is read, and the connection ends when all that was read is answered.
    let mut ending = None;
    let (mut heard_at, mut review_at) = (Instant::now(), None);
    let mut timer = pin!(sleep_until(heard_at + IDLE_TIMEOUT));
    let (mut stopped, mut drained) = (pin!(stop.cancelled()), pin!(draining.cancelled()));
    loop {
        let progress = session.advance(&mut inbox.bytes);
        write(stream, session);
        match progress {
            Progress::Broken => ending = Some(Ending::Finished),
            Progress::Stalled if session.has_room() => {
                tokio::task::yield_now().await;
                continue;
            }
            _ => {}
        }
        if session.is_settled()
            && let Some(ending) = ending.take_if(|_| progress != Progress::Stalled)
        {
            return ending;
        }

        let (reading, writing) =
            (ending.is_none() && progress == Progress::Hungry, !session.unsent().is_empty());
        if !reading {
            inbox.leave_queue();
        }
        if review_at.is_none() && (inbox.holds_memory() || session.outbox.holds_memory()) {
            review_at = Some(Instant::now() + REVIEW);
        }
        let deadline = session.next_deadline().into_iter().chain(review_at).min();
        if let Some(deadline) = deadline.filter(|&deadline| deadline < timer.deadline()) {
            timer.as_mut().reset(deadline);
        }
        let (mut reader, writer) = stream.split();
        tokio::select! {
            biased;
            () = &mut stopped, if ending.is_none() => {
                inbox.read_last(&reader);
                ending = Some(Ending::Stopping);
            }
            () = &mut drained, if ending.is_none() => {
                session.stop_waiting();
                ending = Some(Ending::Moving);
            }
            () = &mut timer => {
                let now = Instant::now();
                // A client is not to blame for the time that the broker keeps it waiting.
                let is_held_up = !writing && (!reading || inbox.awaits_memory() || has_unread(stream));
                heard_at = if is_held_up { now } else { heard_at };
                if now >= heard_at + IDLE_TIMEOUT {
                    return Ending::Silent;
                }
                if review_at.take_if(|at| *at <= now).is_some() && (inbox.review() && !is_held_up) | session.outbox.review() {
                    session.complain("closing the connection: it holds memory that others wait for, and barely sends or reads");
                    return Ending::Silent;
                }
                session.expire(now);
                timer.as_mut().reset(heard_at + IDLE_TIMEOUT);
            }
            () = session.next_event() => {}
            _ = writer.writable(), if writing => {}
            read = inbox.read(&mut reader), if reading => match read {
                Ok(true) => heard_at = Instant::now(),
                // This is how a relay asks for the last answers before it goes to another node.
                Ok(false) if is_relayed => {
                    session.stop_waiting();
                    ending = Some(Ending::Finished);
                }
                Ok(false) | Err(_) => ending = Some(Ending::Finished),
            },
        }
    }
}

fn has_unread(stream: &TcpStream) -> bool {
    rustix::io::ioctl_fionread(stream).is_ok_and(|bytes| bytes > 0)
}

/// Writes what the socket takes without waiting.
fn write(stream: &TcpStream, session: &mut Session) {
    while !session.unsent().is_empty() {
        match stream.try_write(session.unsent()) {
            Ok(count) => session.outbox.sent(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            // The client is gone, but requests that it sent first may still be waiting to be read.
            Err(_) => session.outbox.sent(session.unsent().len()),
        }
    }
}

//! One task for each connection, moving bytes between its socket and its [`Session`].
//!
//! One read takes as many requests as have arrived, and one write carries all the answers that are
//! ready. When the session has no room, reading stops, and TCP slows the client down.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::session::{Progress, Session};
use super::{Front, Link, Port};

/// Four heartbeats.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long our last bytes get to reach a client before the socket is closed.
const FAREWELL: Duration = Duration::from_millis(100);

/// How often a connection that holds shared memory must show that it uses it.
const REVIEW: Duration = Duration::from_millis(500);

pub async fn serve(mut stream: TcpStream, port: Port, front: Arc<Front>, stop: CancellationToken) {
    let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return };
    // However the process ends, the client gets a reset. Java 4.9 fails its waiting pulls on that,
    // but after an orderly close it waits 30 s for them.
    if stream.set_nodelay(true).and_then(|()| stream.set_zero_linger()).is_err() {
        return;
    }
    let (id, mailbox) = front.engine.connect();
    let mut inbox = Inbox::new(front.budget.requests.clone());
    let mut session = Session::new(Link { front, id, local, peer }, port, mailbox);
    let ending = converse(&mut stream, &mut inbox, &mut session, &stop).await;
    drop((inbox, session));

    match ending {
        Ending::Silent => {}
        Ending::Stopping => tokio::time::sleep(FAREWELL).await,
        Ending::Finished => {
            // A reset could overtake the last answers, so wait for the client to close its side.
            let _ = stream.shutdown().await;
            let _ = timeout(FAREWELL, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            #[expect(deprecated, reason = "the warning is about lingering, and this turns it off")]
            let _ = stream.set_linger(None);
        }
    }
}

enum Ending {
    /// The client has sent all that it will, or all that can be understood.
    Finished,
    /// The server is stopping.
    Stopping,
    Silent,
}

async fn converse(
    stream: &mut TcpStream,
    inbox: &mut Inbox,
    session: &mut Session,
    stop: &CancellationToken,
) -> Ending {
    // Once set, nothing more is read, and the connection ends when all that was read is answered.
    let mut ending = None;
    let (mut heard_at, mut review_at) = (Instant::now(), None);
    let mut timer = pin!(sleep_until(heard_at + IDLE_TIMEOUT));
    let mut stopped = pin!(stop.cancelled());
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

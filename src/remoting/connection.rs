//! One task for each connection, moving bytes between its socket and its [`Session`].
//!
//! One read takes as many requests as have arrived, and one write carries all the answers that are
//! ready. When the session has no room, reading stops, and TCP slows the client down.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::session::{Progress, Session};
use super::{Front, Link, Port};

/// Four heartbeats.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long our last bytes get to reach a client before the socket is closed.
const FAREWELL: Duration = Duration::from_millis(100);

/// A connection's buffer starts small and doubles while reads fill it.
const FIRST_READ_BYTES: usize = 4 << 10;
const USUAL_READ_BYTES: usize = 256 << 10;

pub async fn serve(mut stream: TcpStream, port: Port, front: Arc<Front>, stop: CancellationToken) {
    let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return };
    // However the process ends, the client gets a reset. Java 4.9 fails its waiting pulls on that,
    // but after an orderly close it waits 30 s for them.
    if stream.set_nodelay(true).and_then(|()| stream.set_zero_linger()).is_err() {
        return;
    }
    let (id, mailbox) = front.engine.connect();
    let mut session = Session::new(Link { front, id, local, peer }, port, mailbox);
    let ending = converse(&mut stream, &mut session, &stop).await;
    drop(session);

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

async fn converse(stream: &mut TcpStream, session: &mut Session, stop: &CancellationToken) -> Ending {
    let mut input = Vec::with_capacity(FIRST_READ_BYTES);
    // Once set, nothing more is read, and the connection ends when all that was read is answered.
    let mut ending = None;
    let mut heard_at = Instant::now();
    let mut timer = pin!(sleep_until(heard_at + IDLE_TIMEOUT));
    let mut stopped = pin!(stop.cancelled());
    loop {
        let progress = session.advance(&mut input);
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
        if let Some(deadline) = session.next_deadline().filter(|&deadline| deadline < timer.deadline()) {
            timer.as_mut().reset(deadline);
        }

        let (reading, writing) =
            (ending.is_none() && progress == Progress::Hungry, !session.unsent().is_empty());
        make_room(&mut input);
        let (mut reader, writer) = stream.split();
        tokio::select! {
            biased;
            () = &mut stopped, if ending.is_none() => {
                // One-way sends that have arrived are owed a place, though not an answer.
                input.reserve(USUAL_READ_BYTES);
                let _ = reader.try_read_buf(&mut input);
                ending = Some(Ending::Stopping);
            }
            () = &mut timer => {
                let now = Instant::now();
                if now >= heard_at + IDLE_TIMEOUT {
                    return Ending::Silent;
                }
                session.expire(now);
                timer.as_mut().reset(heard_at + IDLE_TIMEOUT);
            }
            () = session.next_event() => {}
            _ = writer.writable(), if writing => {}
            read = reader.read_buf(&mut input), if reading => match read {
                Ok(0) | Err(_) => ending = Some(Ending::Finished),
                Ok(_) => {
                    heard_at = Instant::now();
                    if input.len() == input.capacity() && input.len() < USUAL_READ_BYTES {
                        input.reserve(input.len());
                    }
                }
            },
        }
    }
}

/// Leaves room to read into, and gives back the memory that a large frame took.
fn make_room(input: &mut Vec<u8>) {
    if input.is_empty() {
        input.shrink_to(USUAL_READ_BYTES);
    }
    input.reserve(FIRST_READ_BYTES / 4);
}

/// Writes what the socket takes without waiting.
fn write(stream: &TcpStream, session: &mut Session) {
    while !session.unsent().is_empty() {
        match stream.try_write(session.unsent()) {
            Ok(count) => session.sent(count),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            // The client is gone, but requests that it sent first may still be waiting to be read.
            Err(_) => session.sent(session.unsent().len()),
        }
    }
}

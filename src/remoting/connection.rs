//! One task for each connection to the broker. It outlasts a handover: the client is served here, relayed
//! to the leader or kept waiting, and goes from one to another between two requests.

use std::sync::Arc;
use std::time::Duration;

use apogee_wire::code::{request, response};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::reply::Failure;
use super::{Front, conversation, exchange, relay};
use crate::duty::{Duty, Origin};

/// Four heartbeats.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// How often a connection that holds shared memory must show that it uses it.
pub const REVIEW: Duration = Duration::from_millis(500);
/// How long our last bytes get to reach a client before the socket is closed.
const FAREWELL: Duration = Duration::from_millis(100);
/// Requests wait this long for a leader. Clients give up after 3 s, and should hear the cause first.
const ELECTION: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The client has sent all that it will, or all that can be understood.
    Finished,
    /// The server is stopping.
    Stopping,
    Silent,
    /// Every request that was taken in has its answer, and the rest is in the inbox.
    Moving,
}

/// `relayed` is given for a connection that another node has passed on.
pub async fn serve(
    mut stream: TcpStream,
    relayed: Option<Origin>,
    front: Arc<Front>,
    stop: CancellationToken,
) {
    let (Ok(local), Ok(peer), Ok(())) = (stream.local_addr(), stream.peer_addr(), prepare(&stream)) else {
        return;
    };
    let entrance = || crc32fast::hash(front.broker.address.host.as_deref().unwrap_or_default().as_bytes());
    let origin = relayed.unwrap_or_else(|| Origin {
        peer,
        local,
        entrance: entrance() ^ u32::from(front.broker.address.port),
        hops: 0,
        via: None,
    });
    let (mut inbox, mut duties) =
        (Inbox::new(front.budget.requests.clone()), front.broker.post.duty.subscribe());
    let mut ending = Ending::Moving;
    while ending == Ending::Moving {
        let duty = duties.borrow_and_update().clone();
        let moved = async {
            stop.run_until_cancelled(duties.changed()).await;
        };
        let (stream, inbox, client) = (&mut stream, &mut inbox, (&front, origin));
        // Only the usual case is kept in the task itself, which every connection pays for.
        ending = match duty {
            Duty::Serve(tenure) => conversation::attend(stream, inbox, client, &tenure, &stop).await,
            _ if stop.is_cancelled() => Ending::Stopping,
            Duty::Relay(leader) => Box::pin(relay::forward(stream, inbox, client, &leader, moved)).await,
            Duty::Wait(since) => Box::pin(stand_by(stream, inbox, client, since, moved)).await,
        };
    }
    drop(inbox);
    // A load balancer would hide the reset, and the sooner a client goes to another node, the less it sends
    // that nobody reads.
    let is_balanced = || front.broker.replica.as_ref().is_some_and(|replica| replica.shares_address());
    let ending = if ending == Ending::Stopping && is_balanced() { Ending::Finished } else { ending };
    close(stream, ending).await;
}

/// However the process ends, the client gets a reset. Java 4.9 fails its waiting pulls on that, but after
/// an orderly close it waits 30 s for them.
pub fn prepare(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true).and_then(|()| stream.set_zero_linger())
}

pub async fn close(mut stream: TcpStream, ending: Ending) {
    match ending {
        Ending::Silent => {}
        Ending::Stopping | Ending::Moving => tokio::time::sleep(FAREWELL).await,
        Ending::Finished => {
            // A reset could overtake the last answers, so wait for the client to close its side.
            let _ = stream.shutdown().await;
            let _ = timeout(FAREWELL, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            #[expect(deprecated, reason = "the warning is about lingering, and this turns it off")]
            let _ = stream.set_linger(None);
        }
    }
}

/// Keeps the client waiting through an election, and after that refuses its requests.
async fn stand_by(
    stream: &mut TcpStream,
    inbox: &mut Inbox,
    (front, origin): (&Arc<Front>, Origin),
    since: Instant,
    moved: impl Future<Output = ()>,
) -> Ending {
    let mut moved = std::pin::pin!(moved);
    tokio::select! {
        biased;
        () = &mut moved => return Ending::Moving,
        () = sleep_until(since + ELECTION) => {}
    }
    let replica = front.broker.replica.as_ref().expect("only a replica can be without a leader");
    let client = exchange::Client { peer: origin.peer, budget: &front.budget, complaints: &front.complaints };
    exchange::answer_each(stream, inbox, client, moved, |request| {
        Err(match request.header.code {
            // Some clients take an error for "no offset", or for "sent back".
            request::QUERY_GROUP_OFFSET | request::SEND_BACK => Failure::HangUp(replica.vacancy()),
            _ => Failure::Error(response::UNAVAILABLE, replica.vacancy()),
        })
    })
    .await
}

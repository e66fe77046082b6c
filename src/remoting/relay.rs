//! Passing a client's bytes to the leader and back, for a client whose route names another replica.
//!
//! Each client has its own connection to the leader, which treats it like any other. To change leaders
//! without failing a request, the relay stops between two frames, closes its sending side, and passes on the
//! answers until the old leader closes too.

use std::io;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use apogee_wire::Frame;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Front;
use super::connection::{Ending, IDLE_TIMEOUT};
use super::inbox::Inbox;
use crate::duty::{Leader, Origin};
use crate::replica::host::dial;

/// An old leader passes a client on to the new one. More than that is nodes pointing at each other.
const MOST_HOPS: u8 = 3;
const POLL: Duration = Duration::from_millis(50);
/// For the leader to take the client, and for the old one's last answers.
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn forward(
    client: &mut TcpStream,
    inbox: &mut Inbox,
    (front, origin): (&Arc<Front>, Origin),
    leader: &Leader,
    moved: impl Future<Output = ()>,
) -> Ending {
    let (replica, mut moved) = (front.broker.replica.as_ref().expect("only a replica relays"), pin!(moved));
    let connect = async || {
        let mut upstream = dial(&leader.address).await?;
        replica.introduce_client(&mut upstream, leader, origin).await.map(|()| upstream)
    };
    let insist = async {
        loop {
            if origin.hops < MOST_HOPS
                && let Ok(upstream) = connect().await
            {
                return upstream;
            }
            sleep(POLL).await;
        }
    };
    let mut upstream = tokio::select! {
        biased;
        () = &mut moved => return Ending::Moving,
        upstream = timeout(PATIENCE, insist) => match upstream {
            Ok(upstream) => upstream,
            Err(_) => {
                front.complaints.about(origin.peer, format_args!("node {}, the leader, does not take it", leader.number));
                return Ending::Silent;
            }
        },
    };

    let ((mut from_client, mut to_client), (mut from_leader, mut to_leader)) =
        (client.split(), upstream.split());
    let (leaving, ending) = (CancellationToken::new(), OnceLock::new());
    let requests = async {
        if let Ok(passed) = pass_requests(&mut from_client, inbox, &mut to_leader, &leaving).await {
            ending.get_or_init(|| passed);
            let _ = to_leader.shutdown().await;
            sleep(IDLE_TIMEOUT).await;
        } else {
            // The leader may have said why it closed the connection.
            sleep(POLL).await;
        }
    };
    let answers = async {
        if copy(&mut from_leader, &mut to_client).await.is_ok() {
            return ending.get().copied().unwrap_or(Ending::Finished);
        }
        // If it is the client that has gone, its last one-way requests are still owed a place.
        let _ = copy(&mut from_leader, &mut sink()).await;
        Ending::Silent
    };
    let departure = async {
        moved.await;
        leaving.cancel();
        let falls_silent = async {
            while replica.hears(leader.number) {
                sleep(POLL).await;
            }
        };
        let _ = timeout(PATIENCE, falls_silent).await;
    };
    tokio::select! {
        biased;
        ending = answers => ending,
        () = requests => Ending::Silent,
        () = departure => Ending::Silent,
    }
}

async fn pass_requests(
    client: &mut ReadHalf<'_>,
    inbox: &mut Inbox,
    leader: &mut WriteHalf<'_>,
    leaving: &CancellationToken,
) -> io::Result<Ending> {
    // Of the frame that has been passed in part.
    let mut remaining = 0;
    loop {
        let (mut count, is_leaving) = (0, leaving.is_cancelled());
        loop {
            let piece = remaining.min(inbox.bytes.len() - count);
            (count, remaining) = (count + piece, remaining - piece);
            match Frame::claimed_bytes(&inbox.bytes[count..]) {
                Some(frame) if remaining == 0 && !is_leaving => remaining = frame,
                _ => break,
            }
        }
        leader.write_all(&inbox.bytes[..count]).await?;
        inbox.bytes.drain(..count);
        if is_leaving && remaining == 0 {
            return Ok(Ending::Moving);
        }
        tokio::select! {
            biased;
            () = leaving.cancelled(), if !is_leaving => {}
            read = timeout(IDLE_TIMEOUT, inbox.read_piece(client)) => if !read?.unwrap_or(false) {
                return Ok(Ending::Finished);
            },
        }
    }
}

//! A connection whose requests are each answered at once, with no commit to wait for.

use std::net::SocketAddr;

use apogee_wire::code::response;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::budget::FREE_BYTES;
use super::connection::{Ending, IDLE_TIMEOUT, REVIEW};
use super::inbox::Inbox;
use super::reply::{Answer, Failure, ReplyTo};
use super::{Budget, Request};
use crate::complaints::Complaints;

pub struct Client<'a> {
    pub peer: SocketAddr,
    pub budget: &'a Budget,
    pub complaints: &'a Complaints,
}

/// Goes on until the client leaves, or `until` comes between two requests.
pub async fn answer_each(
    stream: &mut TcpStream,
    inbox: &mut Inbox,
    Client { peer, budget, complaints }: Client<'_>,
    until: impl Future<Output = ()>,
    mut handle: impl FnMut(&Request) -> Answer,
) -> Ending {
    let (mut until, (mut reader, mut writer)) = (std::pin::pin!(until), stream.split());
    let (mut heard_at, mut reviewed_at) = (Instant::now(), Instant::now());
    loop {
        let mut rest = &inbox.bytes[..];
        let (to, answer, is_last) = match Request::split(&mut rest) {
            Ok(Some(request)) if request.header.is_response() => {
                (ReplyTo(None), Ok(Default::default()), false)
            }
            Ok(Some(request)) => (ReplyTo::of(&request), handle(&request), false),
            Err(problem) => (ReplyTo(Some(0)), Err(Failure::Error(response::SYSTEM_ERROR, problem)), true),
            Ok(None) => {
                let may_hold_memory = inbox.holds_memory() || !inbox.bytes.is_empty();
                tokio::select! {
                    biased;
                    () = &mut until => return Ending::Moving,
                    () = sleep_until(heard_at + IDLE_TIMEOUT) => return Ending::Silent,
                    () = sleep_until(reviewed_at + REVIEW), if may_hold_memory => {
                        reviewed_at = Instant::now();
                        if inbox.review() {
                            return Ending::Silent;
                        }
                    }
                    read = inbox.read(&mut reader) => match read {
                        Ok(true) => heard_at = Instant::now(),
                        Ok(false) | Err(_) => return Ending::Finished,
                    },
                }
                continue;
            }
        };
        let handled = inbox.bytes.len() - rest.len();
        inbox.bytes.drain(..handled);
        if let Err(Failure::Error(_, text) | Failure::HangUp(text)) = &answer {
            complaints.about(peer, text);
        }
        let (is_last, mut out) = (is_last || matches!(answer, Err(Failure::HangUp(_))), Vec::new());
        to.write_quietly(answer, &mut out);

        let permit = (out.len() > FREE_BYTES).then(|| budget.answers.stock(out.len()).try_take(out.len()));
        if let Some(None) = permit {
            out = Vec::new();
            let text = "long answers under way fill their share of memory; try again";
            to.write_quietly(Err(Failure::Error(response::UNAVAILABLE, text.into())), &mut out);
        }
        match timeout(REVIEW * 20, writer.write_all(&out)).await {
            Ok(Ok(())) if is_last => return Ending::Finished,
            Ok(Ok(())) => {}
            _ => return Ending::Silent,
        }
    }
}

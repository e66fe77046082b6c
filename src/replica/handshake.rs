//! How every connection between peers begins. Each side shows that it speaks the same version and knows
//! the secret, and the one that was dialled checks that the caller belongs with it.

use std::io;
use std::time::Duration;

use apogee_store::FORMAT_VERSION;
use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use super::channel::{self, garbled, within};
use super::host::Stream;
use super::types::{NodeId, Number};
use crate::duty::Origin;

/// Releases that differ in this, or in the store's format, cannot run in one cluster.
const PROTOCOL_VERSION: u32 = 1;
const MARK: [u8; 6] = *b"apogee";
/// For a stranger's message.
const MOST_BYTES: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(2);

/// Empty on loopback, if the operator gives none.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub Vec<u8>);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Secret")
    }
}

/// Its layout must never change, so that any two releases can tell that they differ.
#[derive(Serialize, Deserialize)]
struct Greeting {
    mark: [u8; 6],
    versions: (u32, u8),
    release: String,
    challenge: [u8; 16],
}

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    /// An operator's command is from no node.
    pub caller: Option<Caller>,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub struct Caller {
    /// The names of its cluster and its broker.
    pub group: String,
    pub cluster: Option<u64>,
    /// The node that it expects at this address.
    pub callee: Number,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    /// Sends the node's status whenever that changes.
    Watch,
    /// With this node, and no other of its number.
    Raft(NodeId),
    /// The client's own bytes follow.
    Relay(Origin),
    Admin,
}

fn refusal(text: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, text.into())
}

/// Whether the other side answered and said no, which will not mend itself.
pub fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData)
}

async fn receive<T: DeserializeOwned>(stream: &mut impl Stream) -> io::Result<(T, bytes::Bytes)> {
    channel::receive_up_to(stream, MOST_BYTES).await
}

/// Gives our challenge and theirs.
async fn greet(stream: &mut impl Stream) -> io::Result<[[u8; 16]; 2]> {
    let (versions, release, mut challenge) =
        ((PROTOCOL_VERSION, FORMAT_VERSION), env!("CARGO_PKG_VERSION"), [0; 16]);
    getrandom::fill(&mut challenge).map_err(|error| io::Error::other(error.to_string()))?;
    channel::send(stream, &Greeting { mark: MARK, versions, release: release.into(), challenge }, &[])
        .await?;
    let (theirs, _) = receive::<Greeting>(stream).await?;
    match theirs {
        Greeting { mark, .. } if mark != MARK => Err(garbled()),
        Greeting { versions: (protocol, format), .. } if theirs.versions != versions => {
            Err(refusal(format!(
                "it runs Apogee {:?} (protocol {protocol}, format {format}), which cannot work with {release} \
             (protocol {PROTOCOL_VERSION}, format {FORMAT_VERSION}); run one release on all nodes",
                theirs.release
            )))
        }
        _ => Ok([challenge, theirs.challenge]),
    }
}

impl Secret {
    /// The role keeps one side's proof from serving as the other's.
    fn proof(&self, role: &str, challenges: [[u8; 16]; 2], introduction: &Introduction) -> Hmac<Sha256> {
        let signed = postcard::to_stdvec(&(role, challenges, introduction)).expect("it is in memory");
        Hmac::new_from_slice(&self.0).expect("a key can have any length").chain_update(signed)
    }
}

const WRONG_SECRET: &str =
    "the secrets differ; give every node, and `apogee cluster`, the same --peer-secret-file";

pub async fn introduce(
    stream: &mut impl Stream,
    secret: &Secret,
    introduction: Introduction,
) -> io::Result<()> {
    within(PATIENCE, async {
        let challenges = greet(stream).await?;
        let proof = secret.proof("caller", challenges, &introduction).finalize().into_bytes();
        channel::send(stream, &introduction, &[&proof]).await?;
        let (verdict, proof) = receive::<Result<(), String>>(stream).await?;
        verdict.map_err(|text| refusal(text.replace(char::is_control, " ")))?;
        secret
            .proof("callee", challenges, &introduction)
            .verify_slice(&proof)
            .map_err(|_| refusal(WRONG_SECRET))
    })
    .await
}

/// `judge` is asked only about a caller that knows the secret.
pub async fn answer(
    stream: &mut impl Stream,
    secret: &Secret,
    judge: impl FnOnce(&Introduction) -> Result<(), String>,
) -> io::Result<Purpose> {
    within(PATIENCE, async {
        let [ours, theirs] = greet(stream).await?;
        let (introduction, proof) = receive::<Introduction>(stream).await?;
        let proof_of = |role| secret.proof(role, [theirs, ours], &introduction);
        let verdict = proof_of("caller").verify_slice(&proof).map_err(|_| WRONG_SECRET.into());
        let verdict = verdict.and_then(|()| judge(&introduction));
        let proof = verdict.is_ok().then(|| proof_of("callee").finalize().into_bytes().to_vec());
        channel::send(stream, &verdict, &[&proof.unwrap_or_default()]).await?;
        verdict.map(|()| introduction.purpose).map_err(refusal)
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_release_that_cannot_be_worked_with_is_named() {
        let (mut ours, mut theirs) = tokio::io::duplex(MOST_BYTES);
        let (versions, release) = ((PROTOCOL_VERSION + 1, FORMAT_VERSION), "9.0.0".into());
        channel::send(&mut theirs, &Greeting { mark: MARK, versions, release, challenge: [0; 16] }, &[])
            .await
            .unwrap();
        let error = answer(&mut ours, &Secret::default(), |_| Ok(())).await.err().unwrap();
        assert!(is_refusal(&error) && error.to_string().contains(r#"it runs Apogee "9.0.0""#), "{error}");
    }

    #[tokio::test]
    async fn a_callee_must_know_the_secret_too() {
        let (mut ours, mut theirs) = tokio::io::duplex(MOST_BYTES);
        let (introduction, secret) =
            (Introduction { caller: None, purpose: Purpose::Admin }, Secret(b"secret".into()));
        let echo = async {
            greet(&mut theirs).await.unwrap();
            let (_, proof) = receive::<Introduction>(&mut theirs).await.unwrap();
            channel::send(&mut theirs, &Ok::<(), String>(()), &[&proof]).await.unwrap();
        };
        let (outcome, ()) = tokio::join!(introduce(&mut ours, &secret, introduction), echo);
        assert_eq!(outcome.unwrap_err().to_string(), WRONG_SECRET);
    }
}

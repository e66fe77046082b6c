//! Messages between peers: `u32 length of the head | u32 length of the payload | head | payload`.
//!
//! The head is in postcard. Entries and records are the payload, as they are on disk.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};

use super::host::Stream;

/// The longest is a base, which has the broker's whole state.
const MOST_BYTES: usize = 1 << 30;

pub async fn send(stream: &mut impl Stream, head: &impl Serialize, payload: &[&[u8]]) -> io::Result<()> {
    let head = postcard::to_stdvec(head).expect("it is in memory");
    let mut out = BufWriter::new(stream);
    out.write_u32(head.len() as u32).await?;
    out.write_u32(payload.iter().map(|part| part.len() as u32).sum()).await?;
    for part in [&head[..]].iter().chain(payload) {
        out.write_all(part).await?;
    }
    out.flush().await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut impl Stream) -> io::Result<(T, Bytes)> {
    receive_up_to(stream, MOST_BYTES).await
}

/// It reads no byte beyond the message, since a relayed client's may follow.
pub async fn receive_up_to<T: DeserializeOwned>(
    stream: &mut impl Stream,
    most: usize,
) -> io::Result<(T, Bytes)> {
    let lengths = stream.read_u64().await?;
    let (head, length) = ((lengths >> 32) as usize, (lengths >> 32) as usize + lengths as u32 as usize);
    if length > most {
        return Err(garbled());
    }
    let mut bytes = BytesMut::with_capacity(length).limit(length);
    while bytes.has_remaining_mut() {
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut payload = bytes.into_inner().freeze();
    let head = postcard::from_bytes(&payload.split_to(head)).map_err(|_| garbled())?;
    Ok((head, payload))
}

/// Sends a request and reads its answer.
pub async fn call<T: DeserializeOwned>(
    stream: &mut impl Stream,
    head: &impl Serialize,
    payload: &[&[u8]],
) -> io::Result<T> {
    send(stream, head, payload).await?;
    Ok(receive(stream).await?.0)
}

pub fn garbled() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "what it sent is not Apogee's protocol for peers; check the port",
    )
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

//! Whatever a client sends, it is told what is wrong, and the server goes on serving.

mod confined;
mod counts;
mod malformed;
mod names;
mod sizes;

use apogee_client::Connection;
use apogee_wire::{Frame, Header};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::outcome;

fn frame(encoding: u8, header: &[u8]) -> Vec<u8> {
    let length = header.len() as u32;
    [&(length + 4).to_be_bytes()[..], &(u32::from(encoding) << 24 | length).to_be_bytes(), header].concat()
}

/// The remark of the refusal with which the server ends a connection over these bytes.
async fn last_words(address: &str, bytes: &[u8]) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    stream.write_all(bytes).await.unwrap();
    stream.read_to_end(&mut reply).await.unwrap();
    let header = Header::parse(&Frame::split(&mut &reply[..]).unwrap().unwrap()).unwrap();
    assert_ne!(header.code, 0);
    header.remark().into()
}

/// The request that is queued must be refused with these words.
async fn expect_refusal(connection: &mut Connection, words: &str) {
    let (code, remark) = outcome(connection).await;
    assert!(code != 0 && remark.contains(words), "expected {words:?}, got code {code}: {remark}");
}

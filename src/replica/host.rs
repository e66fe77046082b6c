//! All that a replica needs of its machine, besides a disk and a clock. The simulation has its own.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::offload::{Lane, Offload, Pool};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub type Dialling = Pin<Box<dyn Future<Output = io::Result<Box<dyn Stream>>> + Send>>;

pub struct Host {
    /// Runs its jobs in order.
    pub log: Arc<dyn Offload>,
    pub pool: Arc<dyn Offload>,
    pub dial: Box<dyn Fn(String) -> Dialling + Send + Sync>,
}

impl Host {
    pub fn real() -> io::Result<Self> {
        let dial = |address: String| -> Dialling {
            Box::pin(async move { Ok(Box::new(dial(&address).await?) as _) })
        };
        Ok(Self { log: Arc::new(Lane::spawn("log")?), pool: Arc::new(Pool), dial: Box::new(dial) })
    }
}

pub async fn dial(address: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true).map(|()| stream)
}

use std::io;
use std::net::SocketAddr;

use apogee_wire::body::quote_integer_keys;
use apogee_wire::code::response;
use apogee_wire::{Frame, FrameWriter, Header};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Error;

const READ_BYTES: usize = 64 << 10;

pub struct Connection {
    stream: TcpStream,
    output: Vec<u8>,
    /// How much of `output` the socket has taken.
    sent: usize,
    input: BytesMut,
}

pub struct Response<'a> {
    pub header: Header<'a>,
    pub body: &'a [u8],
}

impl Response<'_> {
    /// Turns any code but success into an error.
    pub fn check(&self) -> Result<(), Error> {
        match self.header.code {
            response::OK => Ok(()),
            code => Err(Error::Refused { code, remark: self.header.remark().into() }),
        }
    }

    pub(crate) fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        self.check()?;
        Ok(serde_json::from_slice(&quote_integer_keys(self.body))?)
    }
}

impl Connection {
    pub async fn open(address: &str) -> Result<Self, Error> {
        let connected =
            TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        let stream = connected.map_err(|cause| Error::Connect { address: address.into(), cause })?;
        Ok(Self { stream, output: Vec::new(), sent: 0, input: BytesMut::new() })
    }

    pub fn local_address(&self) -> Result<SocketAddr, Error> {
        self.stream.local_addr().map_err(Error::Broken)
    }

    /// Queues a request. Its response will carry the same `opaque`.
    pub fn request(&mut self, code: i32, opaque: i32) -> FrameWriter<'_> {
        FrameWriter::request(&mut self.output, code, opaque)
    }

    /// The socket and the queued bytes that it has not taken, for playing a client that stalls.
    pub fn into_parts(mut self) -> (TcpStream, Vec<u8>) {
        (self.stream, self.output.split_off(self.sent))
    }

    /// Sends what is queued, and hands over every response that has arrived, waiting for at least one.
    /// Requests from the server are passed over. Dropping the future loses nothing.
    pub async fn exchange<E: From<Error>>(
        &mut self,
        mut take: impl FnMut(Response) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut answered = false;
        while !answered {
            self.transfer().await.map_err(Error::Broken)?;
            let mut rest = &self.input[..];
            let mut outcome = Ok(());
            while outcome.is_ok()
                && let Some(frame) = Frame::split(&mut rest).map_err(Error::from)?
            {
                let header = Header::parse(&frame).map_err(Error::from)?;
                if header.is_response() {
                    answered = true;
                    outcome = take(Response { header, body: frame.body });
                }
            }
            self.input.advance(self.input.len() - rest.len());
            outcome?;
        }
        Ok(())
    }

    /// Sends the one request that is queued, and reads its response with `read`.
    pub async fn response<T>(
        &mut self,
        mut read: impl FnMut(Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut answer = None;
        self.exchange(|response| read(response).map(|value| answer = Some(value))).await?;
        Ok(answer.expect("an exchange takes at least one response"))
    }

    /// Writes until something has been read. Doing both at once cannot deadlock on full buffers.
    async fn transfer(&mut self) -> io::Result<()> {
        let (mut reader, mut writer) = self.stream.split();
        self.input.reserve(READ_BYTES);
        loop {
            tokio::select! {
                biased;
                written = writer.write(&self.output[self.sent..]), if !self.output.is_empty() => {
                    self.sent += written?;
                    if self.sent == self.output.len() {
                        self.output.clear();
                        self.sent = 0;
                    }
                }
                read = reader.read_buf(&mut self.input) => {
                    return if read? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
                }
            }
        }
    }
}

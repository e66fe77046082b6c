//! TCP between simulated machines. As on a real network, a lost packet or a cut link delays bytes, and never
//! drops some from the middle of a stream.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;

#[derive(Default)]
pub struct Network {
    /// By machine. `None` refuses connections.
    pub listeners: Vec<Option<mpsc::UnboundedSender<Socket>>>,
    /// Nothing passes from the first to the second.
    pub cuts: BTreeSet<(usize, usize)>,
    /// Of a packet, in each tick.
    pub chance_of_delay: f64,
    pipes: Vec<Arc<Mutex<Pipe>>>,
}

#[derive(Default)]
struct Pipe {
    link: (usize, usize),
    travelling: VecDeque<u8>,
    arrived: VecDeque<u8>,
    /// In ticks.
    held_for: u32,
    is_closing: bool,
    is_closed: bool,
    reader: Option<Waker>,
}

pub struct Socket {
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
}

impl Network {
    pub fn connect(&mut self, from: usize, to: usize) -> io::Result<Socket> {
        let [there, back] =
            [(from, to), (to, from)].map(|link| Arc::new(Mutex::new(Pipe { link, ..Pipe::default() })));
        self.pipes.extend([there.clone(), back.clone()]);
        let accepted = Socket { incoming: there.clone(), outgoing: back.clone() };
        let is_taken = self.listeners[to].as_ref().is_some_and(|listener| listener.send(accepted).is_ok());
        let socket = Socket { incoming: back, outgoing: there };
        // Even a refusal has to get through.
        if is_taken || self.cuts.contains(&(to, from)) {
            Ok(socket)
        } else {
            Err(io::ErrorKind::ConnectionRefused.into())
        }
    }

    pub fn tick(&mut self) {
        self.pipes.retain(|shared| {
            let pipe = &mut *shared.lock();
            pipe.held_for = pipe.held_for.saturating_sub(1);
            let has_news = !pipe.travelling.is_empty() || pipe.is_closing;
            if has_news && pipe.held_for == 0 && !self.cuts.contains(&pipe.link) {
                let mut count = pipe.travelling.len();
                if fastrand::f64() < self.chance_of_delay {
                    (count, pipe.held_for) =
                        (fastrand::usize(..=count), fastrand::choice([2, 5, 40, 150]).unwrap());
                }
                pipe.arrived.extend(pipe.travelling.drain(..count));
                pipe.is_closed |= pipe.is_closing && pipe.travelling.is_empty();
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
            !pipe.is_closed && Arc::strong_count(shared) > 1
        });
    }

    /// Breaks one direction of one connection, and loses what is on its way.
    pub fn reset_any(&mut self) {
        if let Some(pipe) = fastrand::choice(&self.pipes) {
            let pipe = &mut *pipe.lock();
            (pipe.travelling, pipe.is_closing) = (VecDeque::new(), true);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let pipe = &mut *self.incoming.lock();
        if pipe.arrived.is_empty() && !pipe.is_closed {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = pipe.arrived.as_slices().0.len().min(buffer.remaining());
        buffer.put_slice(&pipe.arrived.as_slices().0[..count]);
        pipe.arrived.drain(..count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let is_reset = self.incoming.lock().is_closed;
        let pipe = &mut *self.outgoing.lock();
        if pipe.is_closing || is_reset {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        pipe.travelling.extend(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.outgoing.lock().is_closing = true;
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.outgoing.lock().is_closing = true;
    }
}

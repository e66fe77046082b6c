//! Bodies that follow from a number, so that none has to be remembered.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::FixedState;

use super::{MIB, Queue};

const STAMP_BYTES: usize = 8;
/// A body's noise starts at one of this many places, and is at most this long.
const SPAN: usize = MIB as usize;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; 2 * SPAN];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    noise
});

/// How a body begins. The rest depends on this, on the queue and on the length.
#[derive(Debug, Clone, Copy, Hash)]
pub struct Stamp {
    pub number: u32,
    /// Messages of one series must lie in a queue in the order of their numbers. 0 is no series.
    pub series: u32,
}

impl Stamp {
    pub fn write(self, queue: Queue, bytes: u64, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.number.to_be_bytes());
        out.extend_from_slice(&self.series.to_be_bytes());
        out.extend_from_slice(self.noise(queue, bytes as usize - STAMP_BYTES));
    }

    /// Nothing, unless this is a whole body that was written for `queue`.
    pub fn read(queue: Queue, body: &[u8]) -> Option<Self> {
        let (number, rest) = body.split_first_chunk()?;
        let (series, noise) = rest.split_first_chunk()?;
        let stamp = Self { number: u32::from_be_bytes(*number), series: u32::from_be_bytes(*series) };
        (noise == stamp.noise(queue, noise.len())).then_some(stamp)
    }

    fn noise(self, queue: Queue, bytes: usize) -> &'static [u8] {
        let start = FixedState::default().hash_one((self, queue, bytes)) as usize % SPAN;
        &NOISE[start..][..bytes]
    }
}

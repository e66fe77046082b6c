//! Messages whose content follows from their id, so that a reader can check every byte.

use std::time::{Duration, Instant};

use apogee_wire::message::properties;

/// A body begins with its id and the time that it was sent.
pub const STAMP_BYTES: usize = 16;
/// The rest is a slice of random bytes, which starts at one of this many places.
const STARTS: u64 = 1 << 18;

pub const RARE_TAG: &str = "TagB";

pub struct Bodies {
    random: Vec<u8>,
    filler_bytes: usize,
    epoch: Instant,
    /// Keeps the unique ids of two runs apart.
    salt: u64,
}

impl Bodies {
    pub fn new(body_bytes: usize) -> Self {
        let filler_bytes = body_bytes - STAMP_BYTES;
        let mut random = vec![0; STARTS as usize + filler_bytes];
        fastrand::fill(&mut random);
        Self { random, filler_bytes, epoch: Instant::now(), salt: fastrand::u64(..) }
    }

    fn filler(&self, id: u64) -> &[u8] {
        &self.random[(id.wrapping_mul(1031) % STARTS) as usize..][..self.filler_bytes]
    }

    pub fn write(&self, out: &mut Vec<u8>, id: u64, sent_at: Instant) {
        out.extend_from_slice(&id.to_le_bytes());
        out.extend_from_slice(&((sent_at - self.epoch).as_nanos() as u64).to_le_bytes());
        out.extend_from_slice(self.filler(id));
    }

    /// The id and the sending time, if `body` is exactly what was written for that id.
    pub fn verify(&self, body: &[u8]) -> Option<(u64, Instant)> {
        let (id, rest) = body.split_first_chunk()?;
        let (nanos, filler) = rest.split_first_chunk()?;
        let (id, sent_at) = (u64::from_le_bytes(*id), Duration::from_nanos(u64::from_le_bytes(*nanos)));
        (filler == self.filler(id)).then(|| (id, self.epoch + sent_at))
    }

    pub fn is_rare(id: u64) -> bool {
        id.is_multiple_of(10)
    }

    pub fn key(id: u64) -> String {
        format!("{id:012X}")
    }

    /// Replaces `out` with a key, a unique id and a tag, as the Java client would write them.
    pub fn properties(&self, out: &mut String, id: u64) {
        const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
        let number = u128::from(self.salt) << 64 | u128::from(id);
        let hex: [u8; 32] = std::array::from_fn(|place| DIGITS[(number >> (124 - 4 * place)) as usize & 0xF]);
        let hex = str::from_utf8(&hex).expect("hex digits are ASCII");
        out.clear();
        for (name, value) in [
            (properties::KEYS, &hex[20..]),
            (properties::UNIQUE_ID, hex),
            ("WAIT", "true"),
            (properties::TAGS, if Self::is_rare(id) { RARE_TAG } else { "TagA" }),
        ] {
            properties::push(out, name, value);
        }
    }
}

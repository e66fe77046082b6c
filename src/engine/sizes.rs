//! How big things may be, given the disk and the memory that there are.

use apogee_broker::Thresholds;

const MIB: u64 = 1 << 20;

/// All in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sizes {
    pub segment: u64,
    /// Of the log's end, kept in memory.
    pub tail: u64,
    /// The most that a restart replays, as a rule.
    pub checkpoint: u64,
    /// Of sends that are not committed yet. Others wait their turn.
    pub in_flight: u64,
    pub reserve: u64,
    pub free: Thresholds,
}

impl Sizes {
    /// The usual sizes hold from 8 GiB of disk and 1 GiB of memory up.
    pub fn new(capacity: u64, memory: u64, least_free: Option<u64>) -> Self {
        let segment = (capacity / 16).clamp(MIB, 256 * MIB);
        let reserve = (capacity / 8).min(64 * MIB);
        // Thinning a segment takes up to that much room, and must be possible when sends have stopped.
        let least = least_free.unwrap_or(segment);
        Self {
            segment,
            tail: (memory / 16).min(64 * MIB),
            checkpoint: 256 * MIB,
            // When the disk fills at a stroke, these are written from the log's half of the reserve.
            in_flight: (memory / 64).min(reserve / 4).max(MIB / 4),
            reserve,
            free: Thresholds { comfortable: least.saturating_add((capacity / 4).min(2048 * MIB)), least },
        }
    }

    /// A broker that has stored next to nothing takes next to no room.
    pub(super) fn reserve_after(&self, written: u64) -> u64 {
        self.reserve.min(MIB + written.saturating_mul(4).next_multiple_of(MIB))
    }
}

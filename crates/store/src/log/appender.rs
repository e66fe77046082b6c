//! Appending to the last segment in whole, aligned blocks, as direct I/O requires.

use std::io;
use std::sync::Arc;

use memmap2::MmapMut;

use super::segment::Segment;
use crate::disk::BLOCK_BYTES;

/// The size of a huge page. A buffer that is one goes to the device as a single piece, where
/// ordinary pages go as one piece each.
const BUFFER_BYTES: usize = 2 << 20;

/// A sync is much quicker when the write changed neither the file's size nor its block map. So a
/// small write that must grow the file grows it by this many zeros, which later writes replace.
const ZEROS_AHEAD_BYTES: usize = 256 << 10;
/// Above this, writing every byte twice costs more than growing the file.
const SMALL_WRITE_BYTES: usize = 32 << 10;

pub(super) struct Appender {
    pub segment: Arc<Segment>,
    /// Begins with the bytes of the last block, which is partly filled and gets written again.
    buffer: MmapMut,
    length: u64,
    file_size: u64,
}

impl Appender {
    /// Continues a segment whose file is exactly `length` bytes long.
    pub fn new(segment: Segment, length: u64, partial_block: &[u8]) -> io::Result<Self> {
        let mut buffer = MmapMut::map_anon(BUFFER_BYTES)?;
        // Only a hint: the buffer works without.
        #[cfg(target_os = "linux")]
        let _ = buffer.advise(memmap2::Advice::HugePage);
        buffer[..partial_block.len()].copy_from_slice(partial_block);
        Ok(Self { segment: Arc::new(segment), buffer, length, file_size: length })
    }

    /// Writes the parts one after another, with as few system calls as the buffer allows.
    pub fn append(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let is_small = parts.iter().map(|part| part.len()).sum::<usize>() <= SMALL_WRITE_BYTES;
        let mut filled = self.length as usize % BLOCK_BYTES;
        for mut part in parts.iter().copied() {
            while !part.is_empty() {
                if filled == BUFFER_BYTES {
                    filled = self.write(filled, false)?;
                }
                let piece = part.split_off(..part.len().min(BUFFER_BYTES - filled)).expect("it is no longer");
                self.buffer[filled..][..piece.len()].copy_from_slice(piece);
                filled += piece.len();
            }
        }
        self.write(filled, is_small).map(drop)
    }

    /// Writes the buffer up to `filled`, and gives how much of it must be written again next time.
    fn write(&mut self, filled: usize, is_small: bool) -> io::Result<usize> {
        let offset = self.length - self.length % BLOCK_BYTES as u64;
        let mut padded = filled.next_multiple_of(BLOCK_BYTES);
        if is_small && offset + padded as u64 > self.file_size {
            padded += ZEROS_AHEAD_BYTES;
        }
        self.buffer[filled..padded].fill(0);
        self.segment.file.write_at(&self.buffer[..padded], offset)?;

        self.buffer.copy_within(filled - filled % BLOCK_BYTES..filled, 0);
        self.length = offset + filled as u64;
        self.file_size = self.file_size.max(offset + padded as u64);
        Ok(filled % BLOCK_BYTES)
    }
}

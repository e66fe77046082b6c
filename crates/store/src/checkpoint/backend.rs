//! Puts the database on our [`File`], with a checksum after each page.
//!
//! The database checks its own checksums only when it repairs itself. Given a damaged page at any other
//! time, it can answer wrongly or panic. So it is never given one.

use std::io;
use std::sync::Arc;

use redb::{BackendError, StorageBackend};

use crate::disk::File;

const PAGE_BYTES: usize = 4096;
const CHECKSUM_BYTES: usize = 4;
const STORED_PAGE_BYTES: u64 = (PAGE_BYTES + CHECKSUM_BYTES) as u64;
/// Of the first page, only a header is used. It alone is written in place, so it shares one sector with
/// its checksum, and no crash can tear them apart.
const HEADER_BYTES: usize = 512 - CHECKSUM_BYTES;

pub(super) struct Backend(pub Arc<dyn File>);

impl std::fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Backend")
    }
}

/// Seeded so that a page holds in no other place, and so that zeros do not pass.
fn checksum(number: u64, page: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new_with_initial(number as u32);
    hasher.update(page);
    hasher.finalize().to_le_bytes()
}

/// The number of the first page that is meant, and the size of each.
fn pages(offset: u64, length: usize) -> io::Result<(u64, usize)> {
    match offset {
        0 if length <= HEADER_BYTES => Ok((0, HEADER_BYTES)),
        1.. if (offset as usize | length).is_multiple_of(PAGE_BYTES) => {
            Ok((offset / PAGE_BYTES as u64, PAGE_BYTES))
        }
        _ => Err(io::Error::other(format!("{length} bytes at {offset} are not whole pages"))),
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.size()? / STORED_PAGE_BYTES * PAGE_BYTES as u64)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_size(length.div_ceil(PAGE_BYTES as u64) * STORED_PAGE_BYTES)?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let (first, size) = pages(offset, out.len())?;
        let mut stored = vec![0; out.len().div_ceil(size) * (size + CHECKSUM_BYTES)];
        self.0.read_at(&mut stored, first * STORED_PAGE_BYTES)?;
        for ((number, stored), out) in
            (first..).zip(stored.chunks(size + CHECKSUM_BYTES)).zip(out.chunks_mut(size))
        {
            if checksum(number, &stored[..size]) != stored[size..] {
                return Err(io::Error::other(format!("page {number} fails its checksum")).into());
            }
            out.copy_from_slice(&stored[..out.len()]);
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        let (first, size) = pages(offset, bytes.len())?;
        let mut stored = Vec::with_capacity(bytes.len().div_ceil(size) * (size + CHECKSUM_BYTES));
        for (number, page) in (first..).zip(bytes.chunks(size)) {
            let start = stored.len();
            stored.extend_from_slice(page);
            stored.resize(start + size, 0);
            stored.extend(checksum(number, &stored[start..]));
        }
        Ok(self.0.write_at(&stored, first * STORED_PAGE_BYTES)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync()?)
    }
}

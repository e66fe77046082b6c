//! A file that keeps some records of a stretch of the log, under the positions that they had.
//!
//! ```text
//! position record position record ... | the first position and offset of each block | footer
//! ```

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::extent::Extent;
use super::record;
use super::segment::Segment;
use crate::disk::{self, Access, Disk, File};
use crate::{Position, StoreError, StoreId};

pub(crate) const DRAFT_NAME: &str = "thinning.new";
pub(super) const POSITION_BYTES: usize = size_of::<u64>();

/// Reading a record costs a block, and an open file costs 16 bytes of memory for each.
const BLOCK_BYTES: u64 = 32 << 10;
const WRITE_BYTES: usize = 1 << 20;
/// A sync of the log can get stuck behind one of the copy, so the copy's are kept short.
const SYNC_BYTES: u64 = 8 << 20;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned, Clone, Copy)]
#[repr(C)]
struct Block {
    first: U64,
    offset: U64,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Footer {
    store: U64,
    start: U64,
    end: U64,
    blocks: U32,
    /// CRC-32 of the blocks and of the fields above.
    checksum: U32,
}

impl Footer {
    fn new(store: StoreId, extent: Extent, blocks: &[Block]) -> Self {
        let Range { start, end } = extent.positions();
        let mut footer = Self {
            store: store.0.into(),
            start: start.0.into(),
            end: end.0.into(),
            blocks: (blocks.len() as u32).into(),
            checksum: 0.into(),
        };
        footer.checksum = crc32fast::hash(&[blocks.as_bytes(), footer.as_bytes()].concat()).into();
        footer
    }
}

pub(super) struct Directory {
    pub store: StoreId,
    blocks: Vec<Block>,
    /// The offset at which the records end.
    pub records_end: u64,
}

impl Directory {
    /// `None` if it is damaged.
    pub fn read(segment: &Segment) -> Result<Option<Self>, StoreError> {
        let mut footer = Footer::new(segment.store, segment.extent, &[]);
        let Some(footer_at) = segment.size()?.checked_sub(size_of::<Footer>() as u64) else {
            return Ok(None);
        };
        segment.read(footer.as_mut_bytes(), footer_at)?;
        let count = footer.blocks.get() as usize;
        let Some(records_end) = footer_at.checked_sub((count * size_of::<Block>()) as u64) else {
            return Ok(None);
        };
        let mut blocks = vec![Block { first: 0.into(), offset: 0.into() }; count];
        segment.read(blocks.as_mut_bytes(), records_end)?;
        let store = StoreId(footer.store.get());
        let intact = footer.as_bytes() == Footer::new(store, segment.extent, &blocks).as_bytes();
        Ok(intact.then_some(Self { store, blocks, records_end }))
    }

    /// The bytes in which a record at `position` would be.
    pub fn block(&self, position: Position) -> Range<u64> {
        let following = self.blocks.partition_point(|block| block.first <= position.0);
        let offset =
            |number: usize| self.blocks.get(number).map_or(self.records_end, |block| block.offset.get());
        following.checked_sub(1).map_or(0..0, |number| offset(number)..offset(following))
    }
}

pub(crate) fn push_item(out: &mut Vec<u8>, position: Position, record: &[u8]) {
    out.extend_from_slice(&position.0.to_le_bytes());
    out.extend_from_slice(record);
}

/// Takes an item off the front of `items`, if its record is intact.
pub(crate) fn split_item<'a>(items: &mut &'a [u8], store: StoreId) -> Option<(Position, &'a [u8])> {
    let (position, length) = claim(items)?;
    let record = &items.split_off(..POSITION_BYTES + length)?[POSITION_BYTES..];
    record::is_intact(record, store, position).then_some((position, record))
}

/// The position and the length that the item at the start of `bytes` claims for its record.
pub(super) fn claim(bytes: &[u8]) -> Option<(Position, usize)> {
    let (position, record) = bytes.split_first_chunk()?;
    Some((Position(u64::from_le_bytes(*position)), record::claimed_length(record)? as usize))
}

/// Takes the record at `wanted` off the front of `blocks`, with all that come before it.
pub(super) fn find<'a>(
    segment: &Segment,
    blocks: &mut &'a [u8],
    wanted: Position,
) -> Result<&'a [u8], StoreError> {
    while !blocks.is_empty() {
        // Each is checked, or damage could pass for a record that retention removed.
        let item = split_item(blocks, segment.store);
        match item.ok_or_else(|| segment.damaged(wanted, "a record fails its checksum"))? {
            (position, record) if position == wanted => return Ok(record),
            (position, _) if position > wanted => break,
            _ => {}
        }
    }
    Err(StoreError::Removed(wanted))
}

/// Writes a thinned file under a draft's name.
pub(crate) struct Thinner {
    path: PathBuf,
    file: Arc<dyn File>,
    blocks: Vec<Block>,
    unwritten: Vec<u8>,
    written: u64,
    synced: u64,
}

impl Thinner {
    pub fn new(disk: &dyn Disk, draft: &str) -> Result<Self, StoreError> {
        let path = disk.path(draft);
        let created = disk::remove_if_present(disk, draft).and_then(|()| disk.open(draft, Access::Create));
        let file = created.map_err(StoreError::io("create", || path.clone()))?;
        Ok(Self { path, file, blocks: Vec::new(), unwritten: Vec::new(), written: 0, synced: 0 })
    }

    pub fn discard(disk: &dyn Disk) -> Result<(), StoreError> {
        disk::remove_if_present(disk, DRAFT_NAME).map_err(StoreError::io("remove", || disk.path(DRAFT_NAME)))
    }

    /// Positions must ascend.
    pub fn keep(&mut self, position: Position, record: &[u8]) -> Result<(), StoreError> {
        let offset = self.written + self.unwritten.len() as u64;
        if self
            .blocks
            .last()
            .is_none_or(|last| offset + record.len() as u64 - last.offset.get() > BLOCK_BYTES)
        {
            self.blocks.push(Block { first: position.0.into(), offset: offset.into() });
        }
        push_item(&mut self.unwritten, position, record);
        if self.unwritten.len() >= WRITE_BYTES { self.write(SYNC_BYTES) } else { Ok(()) }
    }

    /// Makes the draft durable.
    pub fn finish(mut self, store: StoreId, extent: Extent) -> Result<(), StoreError> {
        self.unwritten.extend_from_slice(self.blocks.as_bytes());
        self.unwritten.extend_from_slice(Footer::new(store, extent, &self.blocks).as_bytes());
        self.write(0)
    }

    /// Durably gives a finished draft its name, in a directory that nothing else has open.
    pub fn publish(disk: &dyn Disk, extent: Extent) -> Result<(), StoreError> {
        let published = disk.rename(DRAFT_NAME, &extent.name()).and_then(|()| disk.sync_directory());
        published.map_err(StoreError::io("rename", || disk.path(DRAFT_NAME)))
    }

    fn write(&mut self, most_unsynced: u64) -> Result<(), StoreError> {
        let failed = |action| StoreError::io(action, || self.path.clone());
        self.file.write_at(&self.unwritten, self.written).map_err(failed("write"))?;
        self.written += self.unwritten.len() as u64;
        self.unwritten.clear();
        if self.written - self.synced > most_unsynced {
            self.file.sync().map_err(failed("sync"))?;
            self.synced = self.written;
        }
        Ok(())
    }
}

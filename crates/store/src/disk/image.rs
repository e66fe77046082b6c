//! One file of a [`super::MemoryDisk`]: what a reader sees of it, and what is on the device.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::BLOCK_BYTES;

/// The unit that a device writes whole or not at all.
const SECTOR_BYTES: usize = 512;
const BLOCK: u64 = BLOCK_BYTES as u64;

type Block = Arc<[u8; BLOCK_BYTES]>;

static ZEROS: LazyLock<Block> = LazyLock::new(|| Arc::new([0; BLOCK_BYTES]));

/// Sparse, and cheap to clone.
#[derive(Debug, Clone, Default)]
pub(super) struct Image {
    pub size: u64,
    blocks: BTreeMap<u64, Block>,
}

#[derive(Debug, Clone)]
pub(super) enum Change {
    Block(u64, Block),
    Size(u64),
}

/// The blocks that a range touches, each with the part of it that is meant.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let end = offset + length as u64;
    (offset / BLOCK..end.div_ceil(BLOCK)).map(move |number| {
        let start = number * BLOCK;
        (number, offset.saturating_sub(start) as usize..(end - start).min(BLOCK) as usize)
    })
}

impl Image {
    pub fn allocated(&self) -> u64 {
        self.blocks.len() as u64 * BLOCK
    }

    pub fn allocated_after(&self, change: &Change) -> u64 {
        let grows = matches!(change, Change::Block(number, _) if !self.blocks.contains_key(number));
        self.allocated() + if grows { BLOCK } else { 0 }
    }

    fn block(&self, number: u64) -> &Block {
        self.blocks.get(&number).unwrap_or(&ZEROS)
    }

    pub fn read(&self, mut buffer: &mut [u8], offset: u64) -> Option<()> {
        offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.size)?;
        for (number, part) in pieces(offset, buffer.len()) {
            buffer.split_off_mut(..part.len())?.copy_from_slice(&self.block(number)[part]);
        }
        Some(())
    }

    /// The changes that would write `bytes`.
    pub fn write(&self, mut bytes: &[u8], offset: u64) -> Vec<Change> {
        let mut changes = Vec::new();
        for (number, part) in pieces(offset, bytes.len()) {
            let (end, mut block) = (number * BLOCK + part.end as u64, self.block(number).clone());
            let piece = bytes.split_off(..part.len()).expect("the pieces add up");
            if block[part.clone()] != *piece {
                Arc::make_mut(&mut block)[part].copy_from_slice(piece);
            }
            changes.push(Change::Block(number, block));
            changes.extend((end > self.size).then_some(Change::Size(end)));
        }
        changes
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Block(number, block) => drop(self.blocks.insert(number, block)),
            Change::Size(size) if size < self.size => self.cut(size),
            Change::Size(size) => self.size = size,
        }
    }

    fn cut(&mut self, size: u64) {
        self.size = size;
        self.blocks.split_off(&size.div_ceil(BLOCK));
        if let Some(block) = self.blocks.get_mut(&(size / BLOCK)) {
            Arc::make_mut(block)[(size % BLOCK) as usize..].fill(0);
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Versions {
    pub visible: Image,
    pub durable: Image,
    unsynced: Vec<Change>,
}

impl Versions {
    pub fn change(&mut self, change: Change) {
        self.visible.apply(change.clone());
        self.unsynced.push(change);
    }

    pub fn write_all(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(change));
        self.durable.apply(Change::Size(self.visible.size));
    }

    /// Each unsynced sector and size reaches the device or not, so an earlier write can outlast a later.
    pub fn write_some(&mut self, random: &mut fastrand::Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        let chance = [0.0, 0.5, 0.95, 1.0][random.usize(..4)];
        for change in self.unsynced.drain(..) {
            match change {
                Change::Size(_) if random.f64() < chance => self.durable.apply(change),
                Change::Size(_) => {}
                Change::Block(number, new) => {
                    let mut block = self.durable.block(number).clone();
                    for sector in (0..BLOCK_BYTES).step_by(SECTOR_BYTES).map(|at| at..at + SECTOR_BYTES) {
                        if random.f64() < chance && block[sector.clone()] != new[sector.clone()] {
                            Arc::make_mut(&mut block)[sector.clone()].copy_from_slice(&new[sector]);
                        }
                    }
                    self.durable.apply(Change::Block(number, block));
                }
            }
        }
        self.durable.cut(self.durable.size);
    }
}

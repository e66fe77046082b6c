//! The database that holds the indexes. Nothing in it is the only copy, so any failure has one remedy:
//! discard the file.

use std::error::Error;

use redb::{ReadTransaction, ReadableDatabase, WriteTransaction};
use zerocopy::{FromBytes, Immutable, Unaligned};

use super::backend::Backend;
use crate::disk::{Access, Disk};

pub(crate) const NAME: &str = "index.redb";
const CACHE_BYTES: usize = 4 << 20;

pub(super) type Outcome<T> = Result<T, Box<dyn Error>>;

pub(super) struct Database(redb::Database);

impl Database {
    /// `thorough` checks every page, which takes as long as reading the file.
    pub fn open(disk: &dyn Disk, access: Access, thorough: bool) -> Outcome<Self> {
        let mut builder = redb::Database::builder();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(thorough);
        Ok(Self(builder.create_with_backend(Backend(disk.open(NAME, access)?))?))
    }

    pub fn read<T>(&self, read: impl FnOnce(&ReadTransaction) -> Outcome<T>) -> Outcome<T> {
        read(&self.0.begin_read()?)
    }

    /// All of `write` is durable when this succeeds.
    pub fn write(&self, write: impl FnOnce(&WriteTransaction) -> Outcome<()>) -> Outcome<()> {
        let mut transaction = self.0.begin_write()?;
        // Without this, opening after a crash reads the whole file.
        transaction.set_quick_repair(true);
        write(&transaction)?;
        Ok(transaction.commit()?)
    }
}

pub(super) fn decode<T: FromBytes + Immutable + Unaligned>(value: &[u8]) -> Outcome<&[T]> {
    <[T]>::ref_from_bytes(value).map_err(|_| "a value has the wrong length".into())
}

//! One open file of the log.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::entry::{Entry, HEADER_BYTES, Header};
use super::extent::Extent;
use super::thinned::Directory;
use crate::disk::{Access, Disk, File};
use crate::{Damage, Position, Span, StoreError, StoreId};

pub(crate) struct Segment {
    pub extent: Extent,
    pub file: Arc<dyn File>,
    pub store: StoreId,
    path: PathBuf,
    /// Of a thinned file, once it has been read.
    directory: OnceLock<Directory>,
    /// Shared by all files of an open log.
    pub(super) first_damage: Arc<OnceLock<Damage>>,
}

impl Segment {
    pub fn open(disk: &dyn Disk, store: StoreId, extent: Extent, access: Access) -> Result<Self, StoreError> {
        let (name, path) = (extent.name(), disk.path(&extent.name()));
        match disk.open(&name, access) {
            Ok(file) => Ok(Self {
                extent,
                file,
                store,
                path,
                directory: OnceLock::new(),
                first_damage: Arc::default(),
            }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let position = Some(extent.start.position);
                Err(StoreError::Damaged(Damage { path, position, problem: "the file is missing" }))
            }
            Err(cause) => Err(StoreError::Io { action: "open", path, cause }),
        }
    }

    /// The store that wrote the file, by the file's own word.
    pub fn author(&self) -> Result<Option<StoreId>, StoreError> {
        if self.extent.is_thinned {
            return Ok(Directory::read(self)?.map(|directory| directory.store));
        }
        Ok(self.any_header(self.extent.start.position)?.map(|header| header.store()))
    }

    /// Where `position` lies in a file that is not thinned.
    pub fn offset(&self, position: Position) -> u64 {
        position - self.extent.start.position
    }

    /// Whether [`Self::window`] would need no I/O.
    pub(super) fn is_ready(&self) -> bool {
        !self.extent.is_thinned || self.directory.get().is_some()
    }

    /// The bytes of the file to read for the record at `span`.
    pub(super) fn window(&self, span: Span) -> Result<Range<u64>, StoreError> {
        if self.extent.is_thinned {
            return Ok(self.directory()?.block(span.position));
        }
        Ok(self.offset(span.position)..self.offset(span.end()))
    }

    pub(super) fn directory(&self) -> Result<&Directory, StoreError> {
        if let Some(directory) = self.directory.get() {
            return Ok(directory);
        }
        let directory = Directory::read(self)?.filter(|directory| directory.store == self.store);
        let damaged = || self.damaged(self.extent.start.position, "the file's directory fails its checksum");
        directory.map(|directory| self.directory.get_or_init(|| directory)).ok_or_else(damaged)
    }

    pub fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(self.failed("measure"))
    }

    pub fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError {
        StoreError::io(action, || self.path.clone())
    }

    pub fn damage(&self, position: Position, problem: &'static str) -> Damage {
        let damage = Damage { path: self.path.clone(), position: Some(position), problem };
        self.first_damage.get_or_init(|| damage.clone());
        damage
    }

    pub fn damaged(&self, position: Position, problem: &'static str) -> StoreError {
        StoreError::Damaged(self.damage(position, problem))
    }

    /// Fills `buffer`, or gives `false` if the file ends first.
    pub(super) fn read(&self, buffer: &mut [u8], offset: u64) -> Result<bool, StoreError> {
        // The system refuses an offset that is not a signed integer, instead of reading nothing.
        if i64::try_from(offset.saturating_add(buffer.len() as u64)).is_err() {
            return Ok(false);
        }
        match self.file.read_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            result => result.map(|()| true).map_err(self.failed("read")),
        }
    }

    fn any_header(&self, position: Position) -> Result<Option<Header>, StoreError> {
        let mut bytes = [0; HEADER_BYTES];
        Ok(self.read(&mut bytes, self.offset(position))?.then(|| Header::verify(&bytes, position)).flatten())
    }

    /// The header at `position`, or `None` if no sound one is there.
    pub(super) fn header(&self, position: Position) -> Result<Option<Header>, StoreError> {
        Ok(self.any_header(position)?.filter(|header| header.store() == self.store))
    }

    /// The entry at `position`, or `None` if no sound one is there.
    pub(super) fn entry(&self, position: Position) -> Result<Option<Entry>, StoreError> {
        let Some(header) = self.header(position)? else { return Ok(None) };
        let mut bytes = vec![0; header.length()];
        Ok(self.read(&mut bytes, self.offset(position))?.then(|| Entry::verify(&header, bytes)).flatten())
    }
}

//! Reading big-endian fields from bytes that may end at any point.

/// Every method gives `None` when the bytes run out or a length is negative.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i8(&mut self) -> Option<i8> {
        self.array().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes preceded by their length, which `length` reads.
    pub fn sized<L: TryInto<usize>>(&mut self, length: fn(&mut Self) -> Option<L>) -> Option<&'a [u8]> {
        let length = length(self)?.try_into().ok()?;
        self.0.split_off(..length)
    }

    /// As [`Self::sized`], for UTF-8 text.
    pub fn text<L: TryInto<usize>>(&mut self, length: fn(&mut Self) -> Option<L>) -> Option<&'a str> {
        str::from_utf8(self.sized(length)?).ok()
    }
}

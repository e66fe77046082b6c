//! Lists with a limit. An entry takes many times its JSON in memory, so reading stops at the limit.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

/// The most of something that one request may list.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub most: usize,
    pub of: &'static str,
    pub fix: &'static str,
}

impl Limit {
    pub fn check(self, count: usize) -> Result<(), String> {
        let Self { most, of, fix } = self;
        if count > most { Err(format!("it has over {most} {of}; {fix}")) } else { Ok(()) }
    }

    /// Null is an empty list, as Go writes one.
    pub fn read<'de, D: Deserializer<'de>, T: Deserialize<'de>>(self, from: D) -> Result<Vec<T>, D::Error> {
        self.read_checking(from, |_| Ok(()))
    }

    /// As [`Self::read`], stopping at the first entry that `admit` objects to.
    pub fn read_checking<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        self,
        from: D,
        admit: impl FnMut(&T) -> Result<(), String>,
    ) -> Result<Vec<T>, D::Error> {
        from.deserialize_any(List { limit: self, admit, entries: PhantomData })
    }
}

struct List<T, F> {
    limit: Limit,
    admit: F,
    entries: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>, F: FnMut(&T) -> Result<(), String>> Visitor<'de> for List<T, F> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "a list of {}", self.limit.of)
    }

    fn visit_unit<E: Error>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<Vec<T>, A::Error> {
        let mut list = Vec::new();
        while let Some(entry) = entries.next_element()? {
            self.limit.check(list.len() + 1).and_then(|()| (self.admit)(&entry)).map_err(A::Error::custom)?;
            list.push(entry);
        }
        Ok(list)
    }
}

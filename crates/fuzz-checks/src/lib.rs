//! What must hold for any bytes that reach a decoder. `fuzz/` searches for bytes that break it, and
//! this crate's tests try damaged samples from a fixed seed.
//!
//! Each module is one [`Target`].

pub mod batch;
pub mod bodies;
pub mod frames;
pub mod headers;
pub mod log;
pub mod properties;
pub mod record;
pub mod selectors;

pub struct Target {
    /// As in `cargo fuzz run NAME`.
    pub name: &'static str,
    /// Panics if the input shows a fault.
    pub check: fn(&[u8]),
    /// Valid inputs, for a search to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($name:ident),*) => {
        &[$(Target { name: stringify!($name), check: $name::check, samples: $name::samples }),*]
    };
}

pub const TARGETS: &[Target] = targets![batch, bodies, frames, headers, log, properties, record, selectors];

/// The input as text that any length field has room for.
fn as_text(input: &[u8]) -> String {
    String::from_utf8_lossy(&input[..input.len().min(10_000)]).into()
}

/// A length that is less than `whole`, and that varies with the input.
fn cut(input: &[u8], whole: usize) -> usize {
    input.iter().rev().take(2).fold(0, |number, &byte| number << 8 | usize::from(byte)) % whole
}

//! Integers that must not be mistaken for one another.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }
        }

        /// The distance from `earlier`, or 0 if that is in fact later.
        impl Sub for $name {
            type Output = u64;

            fn sub(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

counter! {
    /// A byte's distance from the start of the log. Clients name a message by its record's position.
    Position
}
counter! {
    /// An entry's place among the log's entries, from 0.
    EntryIndex
}
counter! {
    /// A message's place in its queue, from 0.
    QueueOffset
}
counter! {
    /// Milliseconds since the Unix epoch.
    Millis
}

/// One incarnation of a topic. Ids are never used again, even when a name is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub u32);

impl TopicId {
    /// No topic has this id.
    pub const NONE: Self = Self(0);
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub topic: TopicId,
    pub queue: u32,
}

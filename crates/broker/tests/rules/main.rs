//! The broker's rules, on a disk in memory and a clock that the test moves.

mod delivery;
mod first_position;
mod groups;
mod rig;
mod scheduling;
mod topics;

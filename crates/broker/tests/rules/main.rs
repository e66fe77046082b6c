//! The broker's rules, on a disk in memory and a clock that the test moves.

mod administration;
mod delivery;
mod filters;
mod first_position;
mod groups;
mod mistakes;
mod ordering;
mod popping;
mod retention;
mod rig;
mod scheduling;
mod space;
mod topics;
mod transactions;

//! Long trials of the real binary, run by hand and one at a time:
//!
//! ```text
//! cargo test --release --test trials -- --ignored --nocapture --test-threads 1 <name>
//! ```
//!
//! Each asserts what must hold and prints what it measured. Times are never asserted.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TRIAL_SCALE` | Multiplies sizes, counts and durations. The default is 1.0 |
//! | `APOGEE_BIN` | The binary to try, in place of the one that Cargo built |
//! | `TMPDIR` | Where the data goes. It should be on a real disk, with 25 GB free |
#![cfg(target_os = "linux")]

#[expect(dead_code, reason = "the server tests use the rest")]
#[path = "../server/harness.rs"]
mod harness;
mod rig;

mod full_disk;
mod kills;
mod overload;
mod power_cuts;
mod restart;
mod soak;

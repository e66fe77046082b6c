//! Writes each target's samples into the fuzzer's corpus.

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    for target in apogee_fuzz_checks::TARGETS {
        let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/corpus").join(target.name);
        fs::create_dir_all(&corpus)?;
        for (number, sample) in (target.samples)().iter().enumerate() {
            fs::write(corpus.join(format!("sample-{number}")), sample)?;
        }
    }
    Ok(())
}

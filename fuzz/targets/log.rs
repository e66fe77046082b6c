#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| apogee_fuzz_checks::log::check(input));

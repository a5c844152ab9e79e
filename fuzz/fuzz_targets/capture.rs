#![no_main]

// The reader is the command's, which uses the rest of it.
#[allow(dead_code, unused_imports)]
#[path = "../../src/bin/labelcast/capture/mod.rs"]
mod capture;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    capture::fuzz::check(input);
});

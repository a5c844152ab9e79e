#![no_main]

#[path = "../../src/bin/labelcast/publish/lines.rs"]
mod lines;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    lines::fuzz::check(input);
});

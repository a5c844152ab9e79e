#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    labelcast::fuzz::websocket::check(input);
});

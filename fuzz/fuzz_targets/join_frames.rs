#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    standin::internals::fuzz::join_frames(input);
});

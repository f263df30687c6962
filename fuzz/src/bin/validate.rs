#![no_main]

libfuzzer_sys::fuzz_target!(|payload: &[u8]| berth_fuzz::validate(payload));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    berth_fuzz::mutate(data, size, max_size, seed, libfuzzer_sys::fuzzer_mutate)
});

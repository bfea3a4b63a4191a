//! The hash from which `H` and `~` take their values.
//!
//! It is a stored format: a change would move the slots of existing jobs.

/// Hashes `job_name` with FNV-1a, and returns output number `stream` of SplitMix64 with that seed.
pub fn compute_hash(job_name: &str, stream: u64) -> u64 {
    let seed = job_name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let state = seed.wrapping_add(stream.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let state = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let state = (state ^ (state >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    state ^ (state >> 31)
}

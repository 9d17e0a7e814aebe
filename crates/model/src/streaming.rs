//! A copy that goes around the processor's cache.
//!
//! An ordinary store first reads the line that it will overwrite. A streaming store does not,
//! and it leaves the simulation's own data in the cache.

/// `from` and `to` have one length.
#[cfg(target_arch = "x86_64")]
pub fn copy(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_loadu_si256, _mm256_stream_si256};

    const LINE: usize = 64;

    /// `to` begins on a line.
    #[target_feature(enable = "avx")]
    unsafe fn lines(from: &[[u8; LINE]], to: &mut [[u8; LINE]]) {
        for (from, to) in from.iter().zip(to) {
            let (from, to) = (from.as_ptr().cast::<__m256i>(), to.as_mut_ptr().cast::<__m256i>());
            // SAFETY: each line holds two vectors, and the caller has aligned `to`.
            unsafe {
                let halves = [_mm256_loadu_si256(from), _mm256_loadu_si256(from.add(1))];
                _mm256_stream_si256(to, halves[0]);
                _mm256_stream_si256(to.add(1), halves[1]);
            }
        }
        // Other threads may read the bytes only after this.
        _mm_sfence();
    }

    let head = to.as_ptr().align_offset(LINE);
    if head >= to.len() || !is_x86_feature_detected!("avx") {
        return to.copy_from_slice(from);
    }
    to[..head].copy_from_slice(&from[..head]);
    let ((from, from_tail), (to, to_tail)) = (from[head..].as_chunks(), to[head..].as_chunks_mut());
    to_tail.copy_from_slice(from_tail);
    // SAFETY: the processor has AVX, and `to` now begins on a line.
    unsafe { lines(from, to) };
}

#[cfg(not(target_arch = "x86_64"))]
pub fn copy(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

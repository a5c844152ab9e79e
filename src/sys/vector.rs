//! Vector instructions, each with a portable equivalent.
#![allow(unsafe_code)]

/// A bit for each of sixteen little-endian bytes that is `byte`.
#[inline(always)]
pub(crate) fn bytes_equal_to(chunk: u128, byte: u8) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: these touch no memory, and every x86-64 processor has SSE2.
    unsafe {
        use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set1_epi8};
        let equal = _mm_cmpeq_epi8(bytemuck::cast(chunk), _mm_set1_epi8(byte.cast_signed()));
        _mm_movemask_epi8(equal).cast_unsigned()
    }
    #[cfg(not(target_arch = "x86_64"))]
    portable_bytes_equal_to(chunk, byte)
}

/// The same for those that are no greater than `byte`, which must be ASCII.
#[inline(always)]
pub(crate) fn bytes_up_to(chunk: u128, byte: u8) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: these touch no memory, and every x86-64 processor has SSE2.
    unsafe {
        use std::arch::x86_64::{_mm_set1_epi8, _mm_subs_epu8};
        let excess = _mm_subs_epu8(bytemuck::cast(chunk), _mm_set1_epi8(byte.cast_signed()));
        bytes_equal_to(bytemuck::cast(excess), 0)
    }
    #[cfg(not(target_arch = "x86_64"))]
    portable_bytes_up_to(chunk, byte)
}

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_bytes_up_to(chunk: u128, byte: u8) -> u32 {
    const ONES: u128 = u128::from_ne_bytes([1; 16]);
    let carries = (chunk & (ONES * 0x7f)) + ONES * u128::from(0x7f - byte);
    portable_bytes_equal_to((carries | chunk) & (ONES * 0x80), 0)
}

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_bytes_equal_to(chunk: u128, byte: u8) -> u32 {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let half = |word: u64| {
        let zeroed = word ^ (ONES * u64::from(byte));
        // Sums of seven-bit values cannot carry into the next byte.
        let tops = !(((zeroed & (ONES * 0x7f)) + ONES * 0x7f) | zeroed);
        ((tops >> 7 & ONES).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
    };
    half(chunk as u64) | half((chunk >> 64) as u64) << 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_twins_find_exactly_the_bytes_in_question() {
        let mut random = fastrand::Rng::with_seed(1);
        for byte in (0..=u8::MAX).cycle().take(10_000) {
            let near = [byte, byte ^ 0x80, byte.wrapping_add(1), byte.wrapping_sub(1), 0, 0xff];
            let bytes = [(); 16].map(|()| random.choice(near).unwrap());
            let expected =
                bytes.iter().rev().fold(0, |bits, &it| bits << 1 | u32::from(it == byte));
            let chunk = u128::from_le_bytes(bytes);
            assert_eq!(bytes_equal_to(chunk, byte), expected, "{byte} in {bytes:?}");
            assert_eq!(portable_bytes_equal_to(chunk, byte), expected, "{byte} in {bytes:?}");
            let most = byte & 0x7f;
            let low = bytes.iter().rev().fold(0, |bits, &it| bits << 1 | u32::from(it <= most));
            assert_eq!([bytes_up_to(chunk, most), portable_bytes_up_to(chunk, most)], [low; 2]);
        }
    }
}

//! Asks a driver what `ethtool` would.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem;
use std::os::fd::AsRawFd;

use nix::net::if_::if_indextoname;
use socket2::{Domain, Socket, Type};

const GET_STRINGS: u32 = 0x1b;
const GET_FEATURES: u32 = 0x3a;
const GET_CHANNELS: u32 = 0x3c;
const FEATURE_NAMES: u32 = 4;
const NAME_WORDS: usize = 8;
/// A block has four words, with a bit in each for 32 features.
const BLOCK_WORDS: usize = 4;
const ACTIVE_WORD: usize = 2;

/// How many queues receive now, if the driver says.
pub(super) fn receive_queues(interface_index: u32) -> Option<u32> {
    // SAFETY: an `ethtool_channels` has nine words.
    let channels = unsafe { ask(interface_index, &[GET_CHANNELS], 9) }?;
    let (receiving, combined) = (channels[5], channels[8]);
    Some(receiving + combined).filter(|&queues| queues > 0)
}

/// The names of the features that are on. Their numbers differ between kernels.
pub(super) fn active_features(interface_index: u32) -> Option<Vec<String>> {
    // SAFETY: the kernel writes two words, with its count of blocks, and as many blocks as it is
    // asked for. It writes three words, and a name for each feature that those blocks can have.
    let (features, names) = unsafe {
        let blocks = ask(interface_index, &[GET_FEATURES, 0], 2)?[1];
        let (features, names) = (BLOCK_WORDS * blocks as usize, NAME_WORDS * 32 * blocks as usize);
        (
            ask(interface_index, &[GET_FEATURES, blocks], 2 + features)?,
            ask(interface_index, &[GET_STRINGS, FEATURE_NAMES], 3 + names)?,
        )
    };
    let is_active =
        |bit: usize| features[2 + bit / 32 * BLOCK_WORDS + ACTIVE_WORD] >> (bit % 32) & 1;
    let active = names[3..].chunks(NAME_WORDS).enumerate().filter(|&(bit, _)| is_active(bit) == 1);
    let names =
        active.filter_map(|(_, it)| CStr::from_bytes_until_nul(bytemuck::cast_slice(it)).ok());
    Some(names.map(|name| name.to_string_lossy().into_owned()).collect())
}

/// The answer is written over the `question`, which starts with its command.
///
/// # Safety
/// The kernel must read and write no more than so many `words` for it.
unsafe fn ask(interface_index: u32, question: &[u32], words: usize) -> Option<Vec<u32>> {
    let name = if_indextoname(interface_index).ok()?;
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).ok()?;
    let mut answer = question.to_vec();
    answer.resize(words, 0);
    // SAFETY: `ifreq` holds only integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (to, &from) in request.ifr_name.iter_mut().zip(name.as_bytes()) {
        *to = from as libc::c_char;
    }
    request.ifr_ifru.ifru_data = answer.as_mut_ptr().cast();
    // SAFETY: the request outlives the call, and the caller vouches for the answer's size.
    let result =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    (result == 0).then_some(answer)
}

#[cfg(test)]
mod tests {
    #[test]
    fn loopback_has_its_own_features_on_and_no_others() {
        let features = super::active_features(1).unwrap();
        let has = |name: &str| features.iter().any(|feature| feature == name);
        assert!(
            has("loopback") && has("vlan-challenged") && !has("rx-vlan-filter"),
            "{features:?}"
        );
    }
}

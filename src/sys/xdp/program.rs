//! The XDP program. It finds a frame's rule, stamps the frame, and redirects it to its queue's socket.
//!
//! A frame without a rule passes untouched. So does one that only the kernel can deliver, but that
//! is counted, so that the reader knows where among the redirected frames its datagram belongs.

use std::mem::offset_of;

use super::assembler::Operation::{Add, And, Or, ShiftLeft, Subtract};
use super::assembler::Register::{self, R0, R1, R2, R3, R6, R7, R8, R9, Stack};
use super::assembler::Size::{U8, U16, U32, U64};
use super::assembler::Test::{Above, AtLeast, Differs, Equal, HasAnyOf};
use super::assembler::{Assembler, Instruction, Label};
use super::bpf::Map;
use super::rule::{ETHERNET_BYTES, Key, Stamp, TAG_BYTES, TAGS_MAX, TAGS_SHIFT, TIME_SHIFT, Value};

const XDP_PASS: i32 = 2;
const XDP_REDIRECT: i32 = 4;

const MAP_LOOKUP_ELEM: i32 = 1;
const KTIME_GET_NS: i32 = 5;
const REDIRECT_MAP: i32 = 51;
const XDP_GET_BUFF_LEN: i32 = 188;

// The fields of an `xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const INGRESS_IFINDEX: i16 = 12;
const RX_QUEUE_INDEX: i16 = 16;

const CONTEXT: Register = R6;
const CURSOR: Register = R7;
/// The low bits of the stamp's head, and [`NEEDS_KERNEL`].
const NOTES: Register = R8;
const END: Register = R9;
/// It takes over from [`END`] once the frame has been parsed.
const COUNTS: Register = R9;

const NEEDS_KERNEL: i32 = 1 << TIME_SHIFT;
const EXTENSION_HEADERS_MAX: usize = 4;

// Places on the stack.
const KEY: i16 = -(size_of::<Key>() as i16);
const SOURCE: i16 = KEY - 16;
const SLOT: i16 = SOURCE - 4;
const STRIPPED_TAG: i16 = SLOT - 4;

pub(super) struct Parameters<'a> {
    /// From a [`Key`] to a [`Value`].
    pub rules: &'a Map,
    /// For each slot, the count of what was passed, and then one of what each queue redirected.
    pub counts: &'a Map,
    pub sockets: &'a Map,
    pub interface_index: u32,
    pub queues: u32,
    pub frame_bytes_max: u32,
    /// The kernel function that gives a tag which is no longer in the frame, if it is to be asked.
    pub tag_function: Option<i32>,
}

pub(super) fn assemble(parameters: &Parameters<'_>) -> Vec<Instruction> {
    let mut code = Assembler::default();
    let [pass, ipv6, udp] = [(); 3].map(|()| code.label());
    code.set(CONTEXT, R1);
    code.set(NOTES, 0);
    (STRIPPED_TAG..0).step_by(8).for_each(|offset| code.store(U64, Stack, offset, 0));
    if let Some(function) = parameters.tag_function {
        code.set(R1, CONTEXT);
        point_at(&mut code, R2, STRIPPED_TAG);
        point_at(&mut code, R3, STRIPPED_TAG + 2);
        code.call_kernel_function(function);
    }
    code.load(CURSOR, U32, CONTEXT, DATA);
    code.load(END, U32, CONTEXT, DATA_END);

    parse_ethernet(&mut code, pass);
    code.jump_if(R2, Equal, libc::ETH_P_IPV6, ipv6);
    code.jump_if(R2, Differs, libc::ETH_P_IP, pass);
    parse_ipv4(&mut code, pass);
    code.jump(udp);
    code.place(ipv6);
    parse_ipv6(&mut code, pass);
    code.place(udp);
    require(&mut code, 8, pass);
    code.load(R2, U16, CURSOR, 2);
    code.store(U16, Stack, key(offset_of!(Key, port)), R2);

    find_rule(&mut code, parameters, pass);
    redirect(&mut code, parameters);
    code.place(pass);
    code.exit(XDP_PASS);
    code.finish()
}

/// Leaves the cursor after the tags, and the packet's protocol in `R2`.
fn parse_ethernet(code: &mut Assembler, pass: Label) {
    let [in_frame, untagged] = [(); 2].map(|()| code.label());
    code.apply(CURSOR, Add, ETHERNET_BYTES as i32 - 2);
    code.set(R0, 0);
    code.load_be16(R2, Stack, STRIPPED_TAG);
    code.load(R3, U16, Stack, STRIPPED_TAG + 2);
    add_tag(code, pass, in_frame);
    code.place(in_frame);
    for _ in 0..TAGS_MAX {
        let [tagged, next] = [(); 2].map(|()| code.label());
        require(code, TAG_BYTES, pass);
        code.load_be16(R2, CURSOR, 0);
        code.jump_if(R2, Equal, libc::ETH_P_8021Q, tagged);
        code.jump_if(R2, Differs, libc::ETH_P_8021AD, untagged);
        code.place(tagged);
        code.load_be16(R3, CURSOR, 2);
        code.apply(CURSOR, Add, TAG_BYTES as i32);
        code.apply(NOTES, Add, 1 << TAGS_SHIFT);
        add_tag(code, pass, next);
        code.place(next);
    }
    code.place(untagged);
    code.store(U64, Stack, key(offset_of!(Key, tags)), R0);
    require(code, 2, pass);
    code.load_be16(R2, CURSOR, 0);
    code.apply(CURSOR, Add, 2);
}

/// Adds the protocol in `R2` and the id in `R3` to the tags in `R0`, unless there is no id.
fn add_tag(code: &mut Assembler, too_many: Label, done: Label) {
    code.apply(R3, And, 0x0fff);
    code.jump_if(R3, Equal, 0, done);
    // There is no room for a third.
    code.set(R1, -1);
    code.apply(R1, ShiftLeft, 32);
    code.jump_if(R0, HasAnyOf, R1, too_many);
    for part in [R2, R3] {
        code.apply(R0, ShiftLeft, 16);
        code.apply(R0, Or, part);
    }
}

/// Leaves the cursor at the UDP header. Only a datagram's first fragment has one.
fn parse_ipv4(code: &mut Assembler, pass: Label) {
    const MORE_FRAGMENTS: i32 = 0x2000;
    let [unusual, usual] = [(); 2].map(|()| code.label());
    require(code, 20, pass);
    code.load(R2, U8, CURSOR, 9);
    code.jump_if(R2, Differs, libc::IPPROTO_UDP, pass);
    copy(code, (CURSOR, 12), SOURCE, 4);
    copy(code, (CURSOR, 16), key(offset_of!(Key, destination)), 4);
    code.load_be16(R2, CURSOR, 6);
    code.jump_if(R2, HasAnyOf, MORE_FRAGMENTS - 1, pass);
    code.load(R3, U8, CURSOR, 0);
    code.jump_if(R2, HasAnyOf, MORE_FRAGMENTS, unusual);
    code.jump_if(R3, Equal, 0x45, usual);
    code.place(unusual);
    code.apply(NOTES, Or, NEEDS_KERNEL);
    code.place(usual);
    code.apply(R3, And, 0x0f);
    code.apply(R3, ShiftLeft, 2);
    code.apply(CURSOR, Add, R3);
}

/// As [`parse_ipv4`].
fn parse_ipv6(code: &mut Assembler, pass: Label) {
    let done = code.label();
    require(code, 40, pass);
    code.load(R2, U8, CURSOR, 0);
    code.apply(R2, And, 0xf0);
    code.jump_if(R2, Differs, 0x60, pass);
    code.store(U8, Stack, key(offset_of!(Key, is_ipv6)), 1);
    copy(code, (CURSOR, 8), SOURCE, 16);
    copy(code, (CURSOR, 24), key(offset_of!(Key, destination)), 16);
    code.load(R2, U8, CURSOR, 6);
    code.apply(CURSOR, Add, 40);
    for _ in 0..EXTENSION_HEADERS_MAX {
        let skip = code.label();
        code.jump_if(R2, Equal, libc::IPPROTO_UDP, done);
        code.apply(NOTES, Or, NEEDS_KERNEL);
        require(code, 8, pass);
        code.load(R3, U8, CURSOR, 1);
        for kind in [libc::IPPROTO_HOPOPTS, libc::IPPROTO_ROUTING, libc::IPPROTO_DSTOPTS] {
            code.jump_if(R2, Equal, kind, skip);
        }
        code.jump_if(R2, Differs, libc::IPPROTO_FRAGMENT, pass);
        code.load_be16(R3, CURSOR, 2);
        code.jump_if(R3, HasAnyOf, 0xfff8, pass);
        code.set(R3, 0);
        code.place(skip);
        code.load(R2, U8, CURSOR, 0);
        code.apply(R3, Add, 1);
        code.apply(R3, ShiftLeft, 3);
        code.apply(CURSOR, Add, R3);
    }
    code.jump_if(R2, Differs, libc::IPPROTO_UDP, pass);
    code.place(done);
}

/// Notes the slot and finds its counts. It leaves the cursor at the start of the frame.
fn find_rule(code: &mut Assembler, parameters: &Parameters<'_>, pass: Label) {
    let [found, for_this_host] = [(); 2].map(|()| code.label());
    look_up(code, parameters.rules, KEY);
    code.jump_if(R0, Differs, 0, found);
    copy(code, (Stack, SOURCE), key(offset_of!(Key, source)), 16);
    look_up(code, parameters.rules, KEY);
    code.jump_if(R0, Equal, 0, pass);
    code.place(found);

    code.load(CURSOR, U32, CONTEXT, DATA);
    code.load(END, U32, CONTEXT, DATA_END);
    require(code, ETHERNET_BYTES, pass);
    code.load(R2, U8, CURSOR, 0);
    code.jump_if(R2, HasAnyOf, 1, for_this_host);
    for (size, offset) in [(U32, 0), (U16, 4)] {
        code.load(R2, size, CURSOR, offset);
        code.load(R3, size, R0, offset_of!(Value, hardware_address) as i16 + offset);
        code.jump_if(R2, Differs, R3, pass);
    }
    code.place(for_this_host);

    code.load(R2, U16, R0, offset_of!(Value, slot) as i16);
    code.apply(NOTES, Or, R2);
    code.store(U32, Stack, SLOT, R2);
    look_up(code, parameters.counts, SLOT);
    code.jump_if(R0, Equal, 0, pass);
    code.set(COUNTS, R0);
}

/// Falls through if the kernel is to have the frame.
fn redirect(code: &mut Assembler, parameters: &Parameters<'_>) {
    let to_kernel = code.label();
    let load_queue = |code: &mut Assembler| {
        code.load(R2, U32, CONTEXT, RX_QUEUE_INDEX);
        code.jump_if(R2, AtLeast, parameters.queues.cast_signed(), to_kernel);
    };
    code.jump_if(NOTES, HasAnyOf, NEEDS_KERNEL, to_kernel);
    code.set(R1, CONTEXT);
    code.call(XDP_GET_BUFF_LEN);
    code.jump_if(R0, Above, parameters.frame_bytes_max.cast_signed(), to_kernel);
    // The kernel would drop these without a count: a frame in several buffers, before Linux 6.6,
    // and one from a device that the driver has handed the program on to.
    code.load(R2, U32, CONTEXT, DATA_END);
    code.apply(R2, Subtract, CURSOR);
    code.jump_if(R0, Differs, R2, to_kernel);
    code.load(R2, U32, CONTEXT, INGRESS_IFINDEX);
    code.jump_if(R2, Differs, parameters.interface_index.cast_signed(), to_kernel);
    code.set_map(R1, parameters.sockets);
    load_queue(code);
    code.set(R3, XDP_PASS);
    code.call(REDIRECT_MAP);
    code.jump_if(R0, Differs, XDP_REDIRECT, to_kernel);

    code.call(KTIME_GET_NS);
    load_queue(code);
    code.apply(R0, ShiftLeft, TIME_SHIFT);
    code.apply(R0, Or, NOTES);
    code.store(U64, CURSOR, offset_of!(Stamp, head) as i16, R0);
    code.load(R3, U32, COUNTS, 0);
    code.store(U16, CURSOR, offset_of!(Stamp, passed) as i16, R3);
    code.apply(R2, ShiftLeft, 2);
    code.apply(R2, Add, COUNTS);
    code.increment(R2, 4, R3);
    code.store(U32, CURSOR, offset_of!(Stamp, redirected) as i16, R3);
    code.exit(XDP_REDIRECT);

    code.place(to_kernel);
    code.increment(COUNTS, 0, R3);
}

/// Goes on only if the frame has so many bytes at the cursor. It uses `R1`.
fn require(code: &mut Assembler, bytes: usize, otherwise: Label) {
    code.set(R1, CURSOR);
    code.apply(R1, Add, bytes as i32);
    code.jump_if(R1, Above, END, otherwise);
}

/// Copies to the stack, through `R1`.
fn copy(code: &mut Assembler, (base, from): (Register, i16), to: i16, bytes: i16) {
    for offset in (0..bytes).step_by(4) {
        code.load(R1, U32, base, from + offset);
        code.store(U32, Stack, to + offset, R1);
    }
}

fn look_up(code: &mut Assembler, map: &Map, key_at: i16) {
    code.set_map(R1, map);
    point_at(code, R2, key_at);
    code.call(MAP_LOOKUP_ELEM);
}

fn point_at(code: &mut Assembler, target: Register, place: i16) {
    code.set(target, Stack);
    code.apply(target, Add, i32::from(place));
}

fn key(field: usize) -> i16 {
    KEY + field as i16
}

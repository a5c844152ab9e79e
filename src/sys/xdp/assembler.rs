//! Writes BPF instructions, so that the build needs no compiler for them.

use std::os::fd::{AsFd, AsRawFd};

use super::bpf::Map;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

/// A call takes its arguments from `R1` on, returns in `R0`, and keeps `R6` to `R9`.
#[derive(Clone, Copy)]
pub(super) enum Register {
    R0,
    R1,
    R2,
    R3,
    R6 = 6,
    R7,
    R8,
    R9,
    /// The end of the stack.
    Stack,
}

#[derive(Clone, Copy)]
pub(super) enum Size {
    U32 = 0x00,
    U16 = 0x08,
    U8 = 0x10,
    U64 = 0x18,
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Add = 0x00,
    Subtract = 0x10,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    Move = 0xb0,
}

/// The comparisons are unsigned.
#[derive(Clone, Copy)]
pub(super) enum Test {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    HasAnyOf = 0x40,
    Differs = 0x50,
}

/// A register or a constant.
#[derive(Clone, Copy)]
pub(super) struct Operand(Option<Register>, i32);

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self(Some(register), 0)
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Self {
        Self(None, constant)
    }
}

/// A place that jumps lead forward to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Label(usize);

const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_CONSTANT: u8 = 0x62;
const STORE: u8 = 0x63;
const ATOMIC: u8 = 0xc3;
const FETCH_ADD: i32 = 0x01;
const ARITHMETIC: u8 = 0x07;
const BIG_ENDIAN: u8 = 0xdc;
const JUMP: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const FROM_REGISTER: u8 = 0x08;
const PSEUDO_MAP_FD: u8 = 1;
const PSEUDO_KFUNC_CALL: u8 = 2;

#[derive(Default)]
pub(super) struct Assembler {
    instructions: Vec<Instruction>,
    /// The jumps whose labels have no place yet.
    jumps: Vec<(usize, Label)>,
    labels: usize,
}

impl Assembler {
    pub(super) fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    pub(super) fn place(&mut self, label: Label) {
        let here = self.instructions.len();
        for (at, _) in self.jumps.extract_if(.., |&mut (_, to)| to == label) {
            self.instructions[at].offset = (here - at - 1) as i16;
        }
    }

    pub(super) fn set(&mut self, target: Register, value: impl Into<Operand>) {
        self.apply(target, Operation::Move, value);
    }

    pub(super) fn set_map(&mut self, target: Register, map: &Map) {
        self.push(LOAD_WIDE, target as u8, PSEUDO_MAP_FD, 0, map.as_fd().as_raw_fd());
        self.push(0, 0, 0, 0, 0);
    }

    pub(super) fn apply(&mut self, target: Register, how: Operation, value: impl Into<Operand>) {
        self.push_with(ARITHMETIC | how as u8, target, value.into());
    }

    pub(super) fn load(&mut self, target: Register, size: Size, base: Register, offset: i16) {
        self.push(LOAD | size as u8, target as u8, base as u8, offset, 0);
    }

    /// Loads 16 bits in the network's order.
    pub(super) fn load_be16(&mut self, target: Register, base: Register, offset: i16) {
        self.load(target, Size::U16, base, offset);
        self.push(BIG_ENDIAN, target as u8, 0, 0, 16);
    }

    pub(super) fn store(
        &mut self,
        size: Size,
        base: Register,
        offset: i16,
        value: impl Into<Operand>,
    ) {
        let Operand(register, constant) = value.into();
        let code = if register.is_some() { STORE } else { STORE_CONSTANT };
        let source = register.map_or(0, |it| it as u8);
        self.push(code | size as u8, base as u8, source, offset, constant);
    }

    /// Adds one to 32 bits atomically, as a full barrier, and leaves what they were in `former`.
    pub(super) fn increment(&mut self, base: Register, offset: i16, former: Register) {
        self.set(former, 1);
        self.push(ATOMIC | Size::U32 as u8, base as u8, former as u8, offset, FETCH_ADD);
    }

    pub(super) fn jump(&mut self, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.push(JUMP, 0, 0, 0, 0);
    }

    pub(super) fn jump_if(
        &mut self,
        left: Register,
        test: Test,
        right: impl Into<Operand>,
        to: Label,
    ) {
        self.jumps.push((self.instructions.len(), to));
        self.push_with(JUMP | test as u8, left, right.into());
    }

    pub(super) fn call(&mut self, helper: i32) {
        self.push(CALL, 0, 0, 0, helper);
    }

    pub(super) fn call_kernel_function(&mut self, id: i32) {
        self.push(CALL, 0, PSEUDO_KFUNC_CALL, 0, id);
    }

    pub(super) fn exit(&mut self, verdict: i32) {
        self.set(Register::R0, verdict);
        self.push(EXIT, 0, 0, 0, 0);
    }

    pub(super) fn finish(self) -> Vec<Instruction> {
        assert!(self.jumps.is_empty(), "a label has no place");
        self.instructions
    }

    fn push_with(&mut self, code: u8, target: Register, Operand(register, constant): Operand) {
        let (from, source) = register.map_or((0, 0), |it| (FROM_REGISTER, it as u8));
        self.push(code | from, target as u8, source, 0, constant);
    }

    fn push(&mut self, code: u8, target: u8, source: u8, offset: i16, immediate: i32) {
        let (low, high) =
            if cfg!(target_endian = "little") { (target, source) } else { (source, target) };
        self.instructions.push(Instruction { code, registers: high << 4 | low, offset, immediate });
    }
}

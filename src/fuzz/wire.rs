//! The properties that all three NATS parsers share.

use std::fmt::Debug;

pub(super) type Parsed<T, E> = Result<Option<(T, usize)>, E>;

/// Reads operations up to the first error. Each must be incomplete until its last byte, whatever
/// follows it, and an error must not depend on how much has arrived.
///
/// `other_case` is the input with the case of each line's first word changed. It takes the general path where
/// the input takes a fast one, and must be cut in the same places.
pub(super) fn read_checked<'a, T: PartialEq + Debug, E: PartialEq + Debug>(
    input: &'a [u8],
    other_case: &'a [u8],
    parse: impl Fn(&'a [u8]) -> Parsed<T, E>,
) -> Vec<T> {
    let (mut operations, mut at) = (Vec::new(), 0);
    loop {
        let (rest, parsed) = (&input[at..], parse(&input[at..]));
        let length = length_of(&parsed).ok().flatten();
        // A link's binary frame has lengths whose bytes may be letters.
        if rest.first().is_some_and(u8::is_ascii_alphabetic) {
            assert_eq!(length_of(&parse(&other_case[at..])), length_of(&parsed));
        }
        for cut in cuts(length.unwrap_or(rest.len())) {
            let early = parse(&rest[..cut]);
            assert!(early == Ok(None) || early.is_err() && early == parsed, "{early:?} at {cut}");
        }
        let Some(length) = length else { return operations };
        assert_eq!(parse(&rest[..length]), parsed);
        operations.extend(parsed.into_iter().flatten().map(|(operation, _)| operation));
        at += length;
    }
}

fn length_of<T, E>(parsed: &Parsed<T, E>) -> Result<Option<usize>, &E> {
    parsed.as_ref().map(|found| found.as_ref().map(|(_, length)| *length))
}

/// The last few places, and a sample of the others that varies with the length.
pub(super) fn cuts(length: usize) -> impl Iterator<Item = usize> {
    (length % 3..length).step_by(1 + length / 6).chain(length.saturating_sub(3)..length)
}

pub(super) fn other_case(input: &[u8]) -> Vec<u8> {
    let mut changed = input.to_vec();
    for line in changed.split_mut(|&byte| byte == b'\n') {
        line.iter_mut()
            .take_while(|byte| byte.is_ascii_alphabetic())
            .for_each(|byte| *byte ^= 0x20);
    }
    changed
}

/// Reads what the engine wrote, which must be whole operations and nothing else.
pub(super) fn read_output<'a, T, E: Debug>(
    mut output: &'a [u8],
    parse: impl Fn(&'a [u8]) -> Parsed<T, E>,
) -> Vec<T> {
    let mut operations = Vec::new();
    while !output.is_empty() {
        let Ok(Some((operation, length))) = parse(output) else {
            panic!("{:?} in {}", parse(output).err(), output.escape_ascii())
        };
        operations.push(operation);
        output = &output[length..];
    }
    operations
}

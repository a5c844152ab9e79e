//! From the full pattern language to the subjects of a link. NATS subjects say less, and so must
//! match more.

use crate::label::{Pattern, Step, spell, subject_steps};
use crate::nats::jetstream::stays_off_leaves;
use crate::router::MATCH_PREFIX;

/// The narrowest single subject that matches every label that `steps` do.
pub(crate) fn widen(steps: &[Step]) -> Vec<u8> {
    let fixed = steps.iter().take_while(|step| !matches!(step, Step::Skip | Step::Rest)).count();
    let (head, tail) = steps.split_at(fixed);
    let mut tokens: Vec<&[u8]> = head.iter().map(token).collect();
    // After a `**`, all that is known of the segments is how few there can be.
    if let Some(stars) = tail.iter().filter(|step| **step != Step::Skip).count().checked_sub(1) {
        tokens.extend(std::iter::repeat_n(&b"*"[..], stars));
        tokens.push(b">");
    }
    tokens.join(&b'.')
}

/// The distinct subjects for a pattern's alternatives.
pub(crate) fn widen_all(alternatives: &[Vec<Step>]) -> Vec<Vec<u8>> {
    distinct(alternatives.iter().map(|steps| widen(steps)))
}

/// The same for another labelcast, which takes exact patterns under `$LC.match`.
pub(crate) fn spell_all(alternatives: &[Vec<Step>]) -> Vec<Vec<u8>> {
    distinct(alternatives.iter().map(|steps| {
        let wide = widen(steps);
        if subject_steps(&wide).as_ref() == Some(steps) || stays_off_leaves(&wide) {
            return wide;
        }
        let exact = [MATCH_PREFIX, &spell(steps)].concat();
        let is_one_field = !exact.iter().any(|&byte| byte <= b' ');
        if is_one_field && spelled_steps(&exact).as_ref() == Some(steps) { exact } else { wide }
    }))
}

/// What [`spell_all`] gives, with spaces between, or `>` if that would be over `bytes_max`.
pub(crate) fn spell_within(alternatives: &[Vec<Step>], bytes_max: usize) -> Vec<u8> {
    let subjects = spell_all(alternatives).join(&b' ');
    if subjects.len() <= bytes_max { subjects } else { b">".to_vec() }
}

/// Widens a subject under `$LC.match` that [`spell_all`] could have made. `None` for any other.
pub(crate) fn widen_spelled(subject: &[u8]) -> Option<Vec<u8>> {
    spelled_steps(subject).map(|steps| widen(&steps))
}

/// A subject of at most `bytes_max` that matches all that `subject` does.
pub(crate) fn shorten(subject: &[u8], bytes_max: usize) -> Vec<u8> {
    let mut short = Vec::new();
    for token in subject.split(|&byte| byte == b'.') {
        let token = if token.len() > bytes_max / 2 { b"*" } else { token };
        if short.len() + token.len() + ".>".len() > bytes_max {
            short.push(b'>');
            return short;
        }
        short.extend_from_slice(token);
        short.push(b'.');
    }
    short.pop();
    short
}

/// The subject with `>` in place of all from its first `*`.
pub(crate) fn cut_at_wildcard(subject: &[u8]) -> Vec<u8> {
    let tokens = || subject.split(|&byte| byte == b'.');
    match tokens().position(|token| token == b"*") {
        Some(count) => tokens().take(count).chain([&b">"[..]]).collect::<Vec<_>>().join(&b'.'),
        None => subject.to_vec(),
    }
}

fn spelled_steps(subject: &[u8]) -> Option<Vec<Step>> {
    let pattern = Pattern::parse(str::from_utf8(subject.strip_prefix(MATCH_PREFIX)?).ok()?).ok()?;
    if let [steps] = pattern.alternatives() { Some(steps.clone()) } else { None }
}

fn distinct(subjects: impl Iterator<Item = Vec<u8>>) -> Vec<Vec<u8>> {
    let mut subjects: Vec<_> = subjects.collect();
    subjects.sort_unstable();
    subjects.dedup();
    subjects
}

fn token(step: &Step) -> &[u8] {
    match step {
        Step::Literal(segment) if **segment != *b">" => segment,
        _ => b"*",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::label::includes;

    fn widened(text: &str) -> Vec<String> {
        let subjects = widen_all(Pattern::parse(text).unwrap().alternatives());
        subjects.into_iter().map(|subject| String::from_utf8(subject).unwrap()).collect()
    }

    #[test]
    fn only_what_a_subject_cannot_say_is_given_up() {
        for (pattern, subject) in [
            ("a.*.c", "a.*.c"),
            ("a.**", "a.>"),
            ("a.b?.c", "a.*.c"),
            ("a.**.z", "a.>"),
            ("**.alarm.chng", "*.>"),
            ("a.**.y.**", "a.*.>"),
            (r"\>.\*.a\*", "*.*.a*"),
            (r#"{"path":"a","method":"chng"}"#, "a.>"),
        ] {
            assert_eq!(widened(pattern), [subject], "{pattern}");
        }
        assert_eq!(widened(r#"{"path":"a","property":"a"}"#), ["a.*", "a.*.>"]);
    }

    #[test]
    fn a_long_subject_keeps_what_fits() {
        for (subject, short) in [
            ("a.longsegment.b", "a.*.b"),
            ("longersegment", "*"),
            ("ab.cd.ef.gh.ij", "ab.cd.ef.>"),
            ("ab.cd.efg.>", "ab.cd.>"),
        ] {
            assert_eq!(shorten(subject.as_bytes(), 10), short.as_bytes());
        }
        assert_eq!(cut_at_wildcard(b"a.b*.*.c.*"), b"a.b*.>");
    }

    #[test]
    fn widening_never_loses_a_label() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut join = |parts: &[&str]| {
            let picks = (0..random.usize(1..6)).map(|_| parts[random.usize(..parts.len())]);
            picks.collect::<Vec<_>>().join(".")
        };
        let mut matches = 0;
        for _ in 0..2000 {
            let pattern = Pattern::parse(&join(&["a", "b", "*", "**", "a*", r"\>"])).unwrap();
            let subject = subject_steps(&widen(&pattern.alternatives()[0])).expect("it is valid");
            for label in (0..30).map(|_| join(&["a", "b", "ab", ">"])) {
                let literals = label.split('.').map(|name| Step::Literal(name.as_bytes().into()));
                if pattern.matches(&label) {
                    assert!(includes(&subject, &literals.collect::<Vec<_>>()), "{pattern} {label}");
                    matches += 1;
                }
            }
        }
        assert!(matches > 3000, "{matches}");
    }
}

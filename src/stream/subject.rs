//! NATS subjects and names in settings and requests.

/// The most subjects of a stream, and filters of a consumer. Each is compared with every other.
pub(super) const LIST_MAX: usize = 1024;

/// What [`is_name`](crate::nats::jetstream::is_name) asks.
pub(super) const NAME_RULE: &str =
    "a name has 1 to 255 bytes, without white space, control characters or any of . * > / \\";

/// Whether one could subscribe to it.
pub(super) fn is_valid(subject: &str) -> bool {
    !subject.bytes().any(|byte| byte == b' ' || byte.is_ascii_control())
        && subject.rsplit('.').enumerate().all(|(from_end, token)| match token {
            "" => false,
            ">" => from_end == 0,
            _ => true,
        })
}

/// Whether it is the server's own, so that nothing which a client directs may be sent there.
pub(super) fn is_reserved(subject: &[u8]) -> bool {
    subject.starts_with(b"$JS.") || crate::router::is_control(subject)
}

/// Whether an answer can go to this return address.
pub(super) fn is_answerable(address: &[u8]) -> bool {
    let (reply, _) = crate::router::Requester::split(address);
    !crate::label::has_empty_segment(reply) && !is_reserved(reply)
}

/// Whether some label matches both. Unlike the router's test it allocates nothing, which counts
/// when a list is compared with itself.
pub(super) fn overlap(a: &str, b: &str) -> bool {
    let (mut a, mut b) = (a.split('.'), b.split('.'));
    loop {
        match (a.next(), b.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

/// The first two of a list that overlap.
pub(super) fn overlapping(subjects: &[String]) -> Option<(&str, &str)> {
    subjects.iter().enumerate().find_map(|(index, later)| {
        let earlier = subjects[..index].iter().find(|earlier| overlap(earlier, later))?;
        Some((earlier.as_str(), later.as_str()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::label::{may_overlap, subject_steps};

    #[test]
    fn validity_and_overlap_agree_with_the_router() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut subject = || {
            let token = |_| random.choice(["a", "b", "a*", "*", "*", ">", ""]).unwrap();
            let tokens = [(); 4].map(token);
            tokens[..random.usize(1..=4)].join(".")
        };
        for _ in 0..20_000 {
            let (a, b) = (subject(), subject());
            let steps = [&a, &b].map(|subject| subject_steps(subject.as_bytes()));
            assert_eq!(is_valid(&a), steps[0].is_some(), "{a}");
            if let [Some(steps_a), Some(steps_b)] = steps {
                assert_eq!(overlap(&a, &b), may_overlap(&steps_a, &steps_b), "{a} and {b}");
            }
        }
    }
}

//! How the labels of two patterns relate. Both answers err on one side, where globs meet.

use super::step::Step;

/// Whether some label may match both. `false` is certain.
pub(crate) fn may_overlap(a: &[Step], b: &[Step]) -> bool {
    align(a, b, true, |a, b| match (a, b) {
        (Step::Literal(segment), other) | (other, Step::Literal(segment)) => other.accepts(segment),
        _ => true,
    })
}

/// Whether `wide` matches every label that `narrow` does. `true` is certain.
pub(crate) fn includes(wide: &[Step], narrow: &[Step]) -> bool {
    align(wide, narrow, false, |wide, narrow| match narrow {
        Step::Literal(segment) => wide.accepts(segment),
        _ => *wide == Step::Any || wide == narrow,
    })
}

/// Whether the steps can be paired off to the end of both, each pair passing `fits`. A `**` of `a`
/// may take any steps of `b`; one of `b` does likewise only if the test `is_symmetric`.
fn align(a: &[Step], b: &[Step], is_symmetric: bool, fits: impl Fn(&Step, &Step) -> bool) -> bool {
    // Most pairs differ before either has a `**`, and that takes no table to see.
    let is_single = |step: &Step| !matches!(step, Step::Skip | Step::Rest);
    if a.iter().zip(b).take_while(|(a, b)| is_single(a) && is_single(b)).any(|(a, b)| !fits(a, b)) {
        return false;
    }
    let (a, b) = (spell_out(a), spell_out(b));
    // For the present `i`: whether `a[..i]` and `b[..j]` can be paired off, for each `j`.
    let mut reached = vec![false; b.len() + 1];
    reached[0] = true;
    for step in a.iter().map(Some).chain([None]) {
        let is_skip = step == Some(&&Step::Skip);
        let mut next = vec![false; b.len() + 1];
        for j in 0..=b.len() {
            if !reached[j] {
                continue;
            }
            let other_skips = is_symmetric && b.get(j) == Some(&&Step::Skip);
            next[j] |= is_skip || other_skips;
            match (step, b.get(j)) {
                (_, Some(_)) if is_skip || other_skips => reached[j + 1] = true,
                (Some(step), Some(other)) if **other != Step::Skip => {
                    next[j + 1] = fits(step, other)
                }
                _ => {}
            }
        }
        if step.is_some() {
            reached = next;
        }
    }
    reached[b.len()]
}

/// Writes a last `**` as one segment and then any number.
fn spell_out(steps: &[Step]) -> Vec<&Step> {
    match steps {
        [head @ .., Step::Rest] => head.iter().chain([&Step::Any, &Step::Skip]).collect(),
        _ => steps.iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::label::Pattern;

    fn sequences(parts: &[&str], length_max: usize) -> Vec<String> {
        let first: Vec<String> = parts.iter().map(|&part| part.to_owned()).collect();
        let longer = |texts: &Vec<String>| {
            Some(
                texts
                    .iter()
                    .flat_map(|text| parts.iter().map(move |part| format!("{text}.{part}")))
                    .collect(),
            )
        };
        std::iter::successors(Some(first), longer).take(length_max).flatten().collect()
    }

    #[test]
    fn overlap_is_exact_without_globs_and_inclusion_is_never_wrong() {
        let labels = sequences(&["a", "b", "c"], 5);
        let with_labels = |text: String| {
            let pattern = Pattern::parse(&text).unwrap();
            (labels.iter().map(|label| pattern.matches(label)).collect::<Vec<_>>(), pattern)
        };
        let patterns: Vec<_> =
            sequences(&["a", "b", "*", "**"], 3).into_iter().map(with_labels).collect();
        for ((in_a, a), (in_b, b)) in
            patterns.iter().flat_map(|a| patterns.iter().map(move |b| (a, b)))
        {
            let (steps_a, steps_b) = (&a.alternatives()[0], &b.alternatives()[0]);
            let both = || in_a.iter().zip(in_b);
            assert_eq!(may_overlap(steps_a, steps_b), both().any(|(&a, &b)| a && b), "{a} and {b}");
            assert!(!includes(steps_a, steps_b) || both().all(|(&a, &b)| a || !b), "{a} over {b}");
        }
    }

    #[test]
    fn inclusion_knows_the_usual_cases() {
        for (wide, narrow) in [
            ("a.>", "a.*.b"),
            ("a.>", "a.b.**"),
            ("a.*", "a.x*"),
            ("**.z", "a.**.z"),
            ("a.x*", "a.xy"),
        ] {
            let [wide, narrow] = [wide, narrow].map(|text| Pattern::parse(text).unwrap());
            assert!(
                includes(&wide.alternatives()[0], &narrow.alternatives()[0]),
                "{wide} over {narrow}"
            );
        }
    }
}

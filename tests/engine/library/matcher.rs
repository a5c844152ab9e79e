//! The matcher on its own, against the definition of a pattern.

use fastrand::Rng;
use labelcast::Matcher;

const SEGMENTS: [&str; 5] = ["a", "b", "ab", "ba", "a-rather-long-segment-ending-in-b"];
const GLOBS: [&str; 8] = ["*", "**", "**", "a*", "*b", "?", "[!a]*", "a*g*b"];

fn model(pattern: &[&str], label: &[&str]) -> bool {
    match (pattern, label) {
        ([], _) => label.is_empty(),
        (["**"], _) => !label.is_empty(),
        (["**", rest @ ..], _) => (0..=label.len()).any(|skipped| model(rest, &label[skipped..])),
        ([glob, rest @ ..], [segment, later @ ..]) => takes(glob, segment) && model(rest, later),
        (_, []) => false,
    }
}

fn takes(glob: &str, segment: &str) -> bool {
    match glob {
        "*" => true,
        "a*" => segment.starts_with('a'),
        "*b" => segment.ends_with('b'),
        "?" => segment.len() == 1,
        "[!a]*" => !segment.starts_with('a'),
        "a*g*b" => segment.starts_with('a') && segment.contains('g') && segment.ends_with('b'),
        literal => literal == segment,
    }
}

fn draw(random: &mut Rng, choices: &[&'static str]) -> Vec<&'static str> {
    (0..random.usize(1..6)).map(|_| choices[random.usize(..choices.len())]).collect()
}

#[test]
fn it_agrees_with_the_model_while_patterns_come_and_go() {
    let choices = [&SEGMENTS[..], &GLOBS].concat();
    for seed in 0..10 {
        let (mut random, mut matcher, mut live) =
            (Rng::with_seed(seed), Matcher::new(), Vec::new());
        for id in 0..600 {
            // The matcher fills up, and then empties.
            if live.is_empty() || random.u32(..600) > id {
                let pattern = draw(&mut random, &choices);
                let key = matcher.insert(pattern.join(".").parse().unwrap(), id).unwrap();
                live.push((id, pattern, key));
            } else {
                let (id, _, key) = live.remove(random.usize(..live.len()));
                assert_eq!([matcher.remove(key), matcher.remove(key)], [Some(id), None]);
            }
            assert_eq!(matcher.len(), live.len());

            let label = draw(&mut random, &SEGMENTS);
            let mut found: Vec<u32> =
                matcher.matches(&label.join(".")).into_iter().copied().collect();
            found.sort_unstable();
            let expected = live.iter().filter(|(_, pattern, _)| model(pattern, &label));
            assert_eq!(
                found,
                expected.map(|entry| entry.0).collect::<Vec<_>>(),
                "seed {seed}: {label:?}"
            );
        }
    }
}

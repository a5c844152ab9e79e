//! The trie against a list of patterns, each matched by the book.

use std::collections::{BTreeSet, VecDeque};

use super::*;
use crate::label::Pattern;

const SEGMENTS: [&str; 7] =
    ["a", "b", "ab", "ba", "eight888", "sixteen-of-bytes", "sixteen-of-bytes-and-more"];
const WILDCARDS: [&str; 11] =
    ["*", "*", "**", "**", "a*", "*a", "?", "[ab]?", "*ght*", "s*-of-*s", "*e*e*"];

type Model = Vec<(Pattern, u32)>;

fn random_label(random: &mut fastrand::Rng) -> String {
    let segments = (0..random.usize(1..=5)).map(|_| random.choice(SEGMENTS).unwrap());
    segments.collect::<Vec<_>>().join(".")
}

fn random_pattern(random: &mut fastrand::Rng) -> Pattern {
    if random.u8(..10) == 0 {
        let [path, property] =
            [(); 2].map(|()| random.choice(["", "a", "a/b", "b/a", "a/a"]).unwrap());
        return format!(r#"{{"path":"{path}","property":"{property}"}}"#).parse().unwrap();
    }
    let segment = |random: &mut fastrand::Rng| match random.u8(..3) {
        0 => random.choice(WILDCARDS).unwrap(),
        _ => random.choice(SEGMENTS).unwrap(),
    };
    let segments: Vec<_> = (0..random.usize(1..=4)).map(|_| segment(random)).collect();
    segments.join(".").parse().unwrap()
}

fn matches(trie: &Trie, labels: &[String]) -> Vec<BTreeSet<u32>> {
    let (mut walk, mut values, mut all) = (Walk::default(), Vec::new(), Vec::new());
    for batch in labels.chunks(LABELS_MAX) {
        walk.run(trie, batch, |label| label.as_bytes());
        for index in 0..batch.len() {
            walk.collect(trie, index, &mut values);
            all.push(values.iter().copied().collect());
        }
    }
    all
}

fn assert_agrees(trie: &Trie, model: &Model, labels: &[String], seed: u64) {
    for (label, found) in labels.iter().zip(matches(trie, labels)) {
        let expected = model.iter().filter(|entry| entry.0.matches(label)).map(|entry| entry.1);
        assert_eq!(found, expected.collect(), "label {label}, seed {seed}");
    }
}

#[test]
fn every_live_version_agrees_with_the_model_under_random_changes() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut builder, mut model) = (Builder::new(), Model::new());
        let empty_bytes = builder.bytes();
        let mut versions: VecDeque<(Trie, Model, Garbage)> = VecDeque::new();
        for round in 0..40 {
            for _ in 0..random.usize(1..16) {
                let removals_in_ten = if round < 25 { 3 } else { 8 };
                if !model.is_empty() && random.u8(..10) < removals_in_ten {
                    let (pattern, value) = model.swap_remove(random.usize(..model.len()));
                    builder.remove(pattern.alternatives(), value);
                } else {
                    let (pattern, value) = (random_pattern(&mut random), random.u32(..60));
                    builder.insert(pattern.alternatives(), value).unwrap();
                    model.push((pattern, value));
                }
            }
            let garbage = builder.seal();
            versions.push_back((builder.trie(), model.clone(), garbage));
            let labels: Vec<_> = (0..12).map(|_| random_label(&mut random)).collect();
            versions.iter().for_each(|(trie, model, _)| assert_agrees(trie, model, &labels, seed));
            if versions.len() == 3 {
                versions.pop_front();
                builder.recycle(std::mem::take(&mut versions[0].2));
            }
        }
        model.iter().for_each(|(pattern, value)| builder.remove(pattern.alternatives(), *value));
        assert_eq!(builder.bytes(), empty_bytes, "seed {seed} leaks");
    }
}

#[test]
fn a_trie_that_shrinks_keeps_its_patterns_and_its_older_versions() {
    let storm: Vec<Pattern> = (0..30_000).map(|it| format!("s.{it}").parse().unwrap()).collect();
    let deep = crate::label::subject_steps(format!("{}z", "*.".repeat(50_000)).as_bytes());
    for seed in 0..3 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut builder, deep) = (Builder::new(), [deep.clone().unwrap()]);
        let empty_bytes = builder.bytes();
        let mut model: Model = (0..600).map(|it| (random_pattern(&mut random), it)).collect();
        model.extend((600..1200).map(|value| ("a.b".parse().unwrap(), value)));
        model.iter().for_each(|(it, value)| builder.insert(it.alternatives(), *value).unwrap());
        builder.insert(&deep, 0).unwrap();
        storm.iter().for_each(|pattern| builder.insert(pattern.alternatives(), 0).unwrap());
        builder.seal();
        storm.iter().for_each(|pattern| builder.remove(pattern.alternatives(), 0));
        let (garbage, old) = (builder.seal(), builder.trie());

        builder.shrink();
        assert!(!Arc::ptr_eq(&old.words, &builder.trie().words));
        builder.recycle(garbage);
        let mut labels: Vec<_> = (0..200).map(|_| random_label(&mut random)).collect();
        labels.push("a.b".into());
        assert_agrees(&old, &model, &labels, seed);
        for value in 1200..1400 {
            model.push((random_pattern(&mut random), value));
            builder.insert(model[model.len() - 1].0.alternatives(), value).unwrap();
        }
        assert_agrees(&builder.trie(), &model, &labels, seed);
        model.iter().for_each(|(pattern, value)| builder.remove(pattern.alternatives(), *value));
        builder.remove(&deep, 0);
        assert_eq!(builder.bytes(), empty_bytes, "seed {seed} leaks");
    }
}

#[test]
fn wide_nodes_grow_and_shrink() {
    const COUNT: u32 = 20_000;
    let mut random = fastrand::Rng::with_seed(7);
    let mut builder = Builder::new();
    let empty_bytes = builder.bytes();
    let labels: Vec<String> = (0..COUNT).map(|number| format!("md.s{number}.q")).collect();
    let own = |number: u32| labels[number as usize].parse::<Pattern>().unwrap();
    let shared: Pattern = "all".parse().unwrap();
    for number in 0..COUNT {
        builder.insert(own(number).alternatives(), number).unwrap();
        builder.insert(shared.alternatives(), number).unwrap();
    }
    builder.seal();
    let full = builder.trie();

    let mut left: Vec<u32> = (0..COUNT).collect();
    random.shuffle(&mut left);
    for keep in [COUNT as usize / 2, 200, 3, 1, 0] {
        for number in left.split_off(keep) {
            builder.remove(own(number).alternatives(), number);
            builder.remove(shared.alternatives(), number);
        }
        let expected: BTreeSet<u32> = left.iter().copied().collect();
        for (number, found) in (0..).zip(matches(&builder.trie(), &labels)) {
            assert_eq!(found, expected.get(&number).into_iter().copied().collect());
        }
        assert_eq!(matches(&builder.trie(), &["all".into()]), [expected]);
        assert!(
            builder.bytes() <= empty_bytes + keep * 1024,
            "{} bytes for {keep}",
            builder.bytes()
        );
    }
    assert!((0..).zip(matches(&full, &labels)).all(|(number, found)| found == [number].into()));
}

#[test]
fn a_change_to_a_very_wide_table_copies_little() {
    let mut arena = arena::Arena::new();
    let hash_of = |value: u32| value.wrapping_mul(0x9e37_79b9);
    let insert = |arena: &mut arena::Arena, table: table::Table, value| {
        table.insert(arena, hash_of(value), value, |_, value| hash_of(value))
    };
    let table = (0..200_000).fold(table::Table::EMPTY, |all, value| insert(&mut arena, all, value));
    let (_, words) = (arena.seal(), Arc::clone(arena.words()));
    let changed = insert(&mut arena, table, 200_000);
    assert!(arena.seal().words() < 500);
    assert_eq!([table, changed].map(|table| table.len(arena.words())), [200_000, 200_001]);

    _ = (200_001..400_000).fold(changed, |all, value| insert(&mut arena, all, value));
    assert!(Arc::ptr_eq(&words, arena.words()), "the array was copied");
}

#[test]
fn values_with_equal_hashes_are_all_found() {
    let mut arena = arena::Arena::new();
    let hash_of = |value: u32| (value / 3).wrapping_mul(0x9e37_79b9);
    let mut table = table::Table::EMPTY;
    for value in 0..900 {
        table = table.insert(&mut arena, hash_of(value), value, |_, value| hash_of(value));
    }
    for value in (0..900).step_by(3) {
        table = table.remove(&mut arena, hash_of(value), value);
        let mut found = BTreeSet::new();
        table.candidates(arena.words(), hash_of(value), |other| _ = found.insert(other));
        assert_eq!(found, [value + 1, value + 2].into());
    }
}

#[test]
fn crowded_buckets_agree_with_the_model() {
    let mut random = fastrand::Rng::with_seed(3);
    // Half of them share few buckets and few tags, and now and then the whole hash.
    let masks = [0xfe00_0163, u32::MAX].into_iter().cycle().take(600);
    let hashes: Vec<u32> = masks.map(|mask| random.u32(..) & mask).collect();
    let hash_of = |value: u32| hashes[value as usize];
    let (mut arena, mut table) = (arena::Arena::new(), table::Table::EMPTY);
    let (mut model, mut guesses) = (BTreeSet::new(), 0);
    for _ in 0..6000 {
        let value = random.u32(..600);
        table = match model.insert(value) {
            true => table.insert(&mut arena, hash_of(value), value, |_, value| hash_of(value)),
            false => table.remove(&mut arena, hash_of(value), model.take(&value).unwrap()),
        };
        let (words, hash) = (arena.words(), hash_of(random.u32(..600)));
        let expected: Vec<_> = model.iter().copied().filter(|&it| hash_of(it) == hash).collect();
        let mut found = Vec::new();
        table.collect(words, &mut found);
        found.sort_unstable();
        assert!(found.iter().eq(&model));
        if model.len() > 1 {
            found.clear();
            table.candidates(words, hash, |value| found.push(value));
            found.sort_unstable();
            assert_eq!(found, expected);
            let guess = table::Bucket::at(words, table.home(words, hash)).guess(hash);
            if let Some((value, is_found)) = guess {
                assert_eq!(Vec::from_iter(is_found.then_some(value)), expected);
                guesses += 1;
            }
        }
    }
    assert!((100..5000).contains(&guesses), "{guesses} guesses");
}

#[test]
fn keys_of_every_length_differ_in_every_byte() {
    for len in 1..=50 {
        let key = "k".repeat(len);
        let mut builder = Builder::new();
        for (text, value) in [key.clone(), format!("*.{key}.z"), "other".into()].iter().zip(0..) {
            builder.insert(text.parse::<Pattern>().unwrap().alternatives(), value).unwrap();
        }
        let changed = (0..len).map(|at| format!("{}x{}", &key[..at], &key[at + 1..]));
        let others = changed.chain([format!("{key}k"), format!("{key}\0"), key[1..].to_owned()]);
        let labels: Vec<_> = (others.chain([key.clone()]))
            .flat_map(|segment| [format!("a.{segment}.z"), segment])
            .collect();
        let mut expected = vec![BTreeSet::new(); labels.len() - 2];
        expected.extend([[1].into(), [0].into()]);
        assert_eq!(matches(&builder.trie(), &labels), expected, "{len} bytes");
    }
}

#[test]
fn a_sample_fits_in_its_count_and_one_page() {
    const COUNT: usize = 32;
    let patterns = ["a.b", "a.*", "*.b"].map(|text| text.parse::<Pattern>().unwrap());
    let (mut builder, mut walk, mut longest) = (Builder::new(), Walk::default(), 0);
    let mut sample = Vec::with_capacity(COUNT + PAGE_VALUES_MAX);
    for value in 0..3000 {
        builder.insert(patterns[value as usize % 3].alternatives(), value).unwrap();
        let trie = builder.trie();
        walk.run(&trie, &["a.b"], |label| label.as_bytes());
        sample.clear();
        walk.sample(&trie, 0, COUNT, &mut sample);
        longest = longest.max(sample.len());
    }
    assert!(longest > COUNT);
    assert_eq!(sample.capacity(), COUNT + PAGE_VALUES_MAX);
}

#[test]
fn several_double_stars_are_not_exponential() {
    let mut builder = Builder::new();
    let pattern: Pattern = format!("{}b", "**.a.".repeat(8)).parse().unwrap();
    builder.insert(pattern.alternatives(), 1).unwrap();
    let labels = ["a", "b"].map(|last| format!("{}{last}", "a.".repeat(2000)));
    assert_eq!(matches(&builder.trie(), &labels), [[].into(), [1].into()]);
}

#[test]
fn globs_are_limited_only_where_they_differ_in_wildcards_alone() {
    let mut builder = Builder::new();
    let mut insert = |text: String, value| {
        builder.insert(text.parse::<Pattern>().unwrap().alternatives(), value)
    };
    for value in 0..256 {
        insert(format!("x.*-[a{value}]-*"), value).unwrap();
    }
    assert_eq!(insert("x.*-[b]-*".into(), 256), Err(MatcherFull::Globs));
    assert_eq!(insert("x.*-[a255]-*.more".into(), 257), Ok(()));
    for value in 1000..3000 {
        for glob in [format!("{value}-*"), format!("*-{value}"), format!("*-{value}-*")] {
            insert(format!("x.{glob}"), value).unwrap();
        }
    }
    let found = matches(&builder.trie(), &["x.1234-1007-2999".into()]);
    assert_eq!(found, [[1007, 1234, 2999].into()]);
}

#[test]
fn globs_that_lack_a_labels_text_cost_it_no_work() {
    let long = "s".repeat(40);
    let shapes = ["*Q#*", "s0*Q#*", "s0*#x", "*00*Q#*1", "?#?Q*", &format!("{long}Q#*")];
    let labels = ["md.s0001231.trade".to_owned(), format!("md.{long}Q.trade")];
    for shape in shapes {
        let work = [250, 2500].map(|count| {
            let (mut builder, mut walk) = (Builder::new(), Walk::default());
            for value in 0..count {
                let text = format!("md.{}.trade", shape.replace('#', &format!("{value}y")));
                builder.insert(text.parse::<Pattern>().unwrap().alternatives(), value).unwrap();
            }
            walk.run(&builder.trie(), &labels, |label| label.as_bytes());
            assert!(!walk.matched(0) && !walk.matched(1));
            walk.glob_work()
        });
        assert!(work[0] == work[1] && work[0] <= 4, "{shape}: {work:?}");
    }
}

#[test]
fn literal_text_of_every_length_is_found_at_either_end_and_inside() {
    let (mut builder, text) = (Builder::new(), "k".repeat(50));
    for len in 1..=50 {
        let key = &text[..len];
        for (glob, first) in
            [(format!("{key}*"), 0), (format!("*{key}"), 100), (format!("*{key}*"), 200)]
        {
            builder
                .insert(glob.parse::<Pattern>().unwrap().alternatives(), first + len as u32)
                .unwrap();
        }
    }
    for len in 1..=50 {
        let key = &text[..len as usize];
        let up_to_len =
            |firsts: &[u32]| firsts.iter().flat_map(|first| first + 1..=first + len).collect();
        let labels = [format!("{key}x"), format!("x{key}"), format!("x{key}x")];
        let expected: [BTreeSet<u32>; 3] = [&[0, 200][..], &[100, 200], &[200]].map(up_to_len);
        assert_eq!(matches(&builder.trie(), &labels), expected, "{len} bytes");
    }
}

#[test]
fn a_glob_of_many_infixes_is_not_exponential() {
    let (mut builder, mut walk) = (Builder::new(), Walk::default());
    let pattern: Pattern = format!("{}*", "*a".repeat(30)).parse().unwrap();
    builder.insert(pattern.alternatives(), 1).unwrap();
    walk.run(&builder.trie(), &["a".repeat(1000)], |label| label.as_bytes());
    assert_eq!((walk.sole_value(0), walk.glob_work()), (Some(1), 18));
}

#[test]
fn every_version_finds_exactly_the_globs_that_match_and_each_once() {
    const LONG: &str = "abababababababababababababababababababab";
    const TEXTS: [&str; 8] = ["a", "a", "b", "b", "ab", "c", "aabbaabba", LONG];
    let glob = |random: &mut fastrand::Rng| {
        let piece = |random: &mut fastrand::Rng| match random.bool() {
            true => random.choice(["*", "*", "*", "?", "[ab]", "[!a]", r"\a"]).unwrap(),
            false => random.choice(TEXTS).unwrap(),
        };
        let mut pieces: Vec<_> = (0..random.usize(1..9)).map(|_| piece(random)).collect();
        pieces.dedup_by(|a, b| *a == "*" && *b == "*");
        pieces.concat().parse::<Pattern>().unwrap()
    };
    let (mut walk, mut found, mut hits) = (Walk::default(), Vec::new(), 0);
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut builder, mut model) = (Builder::new(), Model::new());
        let (empty_bytes, mut versions) = (builder.bytes(), Vec::new());
        for round in 0..4 {
            for value in round * 200..(round + 1) * 200 {
                model.push((glob(&mut random), value));
                builder.insert(model[model.len() - 1].0.alternatives(), value).unwrap();
                if random.bool() {
                    let (pattern, value) = model.swap_remove(random.usize(..model.len()));
                    builder.remove(pattern.alternatives(), value);
                }
            }
            builder.seal();
            versions.push((builder.trie(), model.clone()));
        }
        for (trie, model) in versions.iter().cycle().take(200) {
            let pieces = random.usize(1..7);
            let label: String = (0..pieces).map(|_| random.choice(TEXTS).unwrap()).collect();
            walk.run(trie, &[&label], |label| label.as_bytes());
            walk.collect(trie, 0, &mut found);
            let matching = model.iter().filter(|entry| entry.0.matches(&label));
            let expected: BTreeSet<_> = matching.map(|entry| entry.1).collect();
            found.sort_unstable();
            assert!(found.iter().eq(&expected), "label {label}, seed {seed}");
            hits += found.len();
        }
        model.iter().for_each(|(pattern, value)| builder.remove(pattern.alternatives(), *value));
        assert_eq!(builder.bytes(), empty_bytes, "seed {seed} leaks");
    }
    assert!(hits > 10_000, "{hits} matches");
}

fn cached_matches(
    (walk, cache): (&mut Walk, &mut MatchCache),
    trie: &Trie,
    batch: &[String],
) -> Vec<BTreeSet<u32>> {
    walk.run_cached((trie, cache), batch, |label| label.as_bytes());
    let values_of = |index| {
        let mut values = Vec::new();
        walk.collect(trie, index, &mut values);
        assert_eq!(walk.matched(index), !values.is_empty());
        assert!(walk.sole_value(index).is_none_or(|value| values == [value]));
        values.into_iter().collect()
    };
    (0..batch.len()).map(values_of).collect()
}

#[test]
fn cached_matches_agree_with_the_model_under_random_changes() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut builder, mut model) = (Builder::new(), Model::new());
        let (mut walk, mut cache) = (Walk::default(), MatchCache::new());
        let labels: Vec<_> = (0..10 << (seed % 4)).map(|_| random_label(&mut random)).collect();
        let mut published = (builder.trie(), model.clone());
        for _ in 0..150 {
            builder.seal();
            if random.u8(..40) == 0 {
                // The next few changes then have the stamps of the last few.
                builder.version += cache::STAMPS - random.u64(..8);
            }
            for _ in 0..random.usize(..3) {
                // Only labels with one value or none are cached, so the patterns are few.
                if random.usize(..12) < model.len() {
                    let (pattern, value) = model.swap_remove(random.usize(..model.len()));
                    builder.remove(pattern.alternatives(), value);
                } else {
                    let pattern = match random.bool() {
                        true => random.choice(&labels).unwrap().parse().unwrap(),
                        false => random_pattern(&mut random),
                    };
                    let value = random.u32(..60);
                    builder.insert(pattern.alternatives(), value).unwrap();
                    model.push((pattern, value));
                }
            }
            // A producer may still hold the version before these changes.
            if random.bool() {
                published = (builder.trie(), model.clone());
            }
            let batch = (0..random.usize(..=LABELS_MAX)).map(|_| random.choice(&labels).unwrap());
            let (batch, (trie, model)) = (batch.cloned().collect::<Vec<_>>(), &published);
            let found = cached_matches((&mut walk, &mut cache), trie, &batch);
            for (label, found) in batch.iter().zip(found) {
                let expected = model.iter().filter(|it| it.0.matches(label)).map(|it| it.1);
                assert_eq!(found, expected.collect(), "label {label}, seed {seed}");
            }
        }
    }
}

#[test]
fn the_cache_tells_apart_labels_that_differ_in_one_byte_or_in_length() {
    for length in 1..=50 {
        let mut builder = Builder::new();
        let changed_at = |at: usize| format!("{}b{}", "a".repeat(at), "a".repeat(length - 1 - at));
        let mut labels: Vec<_> = (0..length).map(changed_at).collect();
        labels.extend([length, length + 1].map(|length| "a".repeat(length)));
        for (value, label) in (0..).zip(&labels) {
            builder.insert(label.parse::<Pattern>().unwrap().alternatives(), value).unwrap();
        }
        let (trie, mut walk) = (builder.trie(), Walk::default());
        let (expected, mut cache) = (matches(&trie, &labels), MatchCache::new());
        for _ in 0..2 {
            assert_eq!(cached_matches((&mut walk, &mut cache), &trie, &labels), expected);
        }
    }
}

#[test]
fn a_label_is_walked_once_for_each_version() {
    let mut builder = Builder::new();
    let (label, mut cache) = (["md.AAPL.trade".to_owned()], MatchCache::new());
    builder.insert("fx.EUR".parse::<Pattern>().unwrap().alternatives(), 0).unwrap();
    for (value, subject) in (1..).zip(["md.AAPL.trade", "md.IBM.trade"]) {
        builder.insert(subject.parse::<Pattern>().unwrap().alternatives(), value).unwrap();
        let walks = [(); 2].map(|()| {
            let mut walk = Walk::default();
            cached_matches((&mut walk, &mut cache), &builder.trie(), &label);
            walk.has_walked()
        });
        assert_eq!(walks, [true, false]);
    }
}

#[test]
fn the_cache_grows_for_labels_that_recur_and_rests_for_those_that_do_not() {
    let trie = Builder::new().trie();
    let cache_after = |labels: usize, look_ups: usize| {
        let (mut walk, mut cache) = (Walk::default(), MatchCache::new());
        for first in (0..look_ups).step_by(LABELS_MAX) {
            let batch: [_; LABELS_MAX] = std::array::from_fn(|it| ((first + it) % labels) as u32);
            walk.run_cached((&trie, &mut cache), &batch, bytemuck::bytes_of);
            if cache.is_resting() {
                break;
            }
        }
        (cache.used_bytes() >> 10, cache.is_resting())
    };
    assert!(matches!(cache_after(4, 10_000), (4..=16, false)));
    assert!(matches!(cache_after(1000, 100_000), (64..=512, false)));
    assert_eq!(cache_after(usize::MAX, 4 << 20), (8 << 10, true));
}

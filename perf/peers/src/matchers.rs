//! `labelcast::Matcher` beside other crates' tries, on one core.
//!
//! Each gets the same patterns, and the same labels as unsplit text, in its own syntax. Each
//! pattern matches one label, so every answer that is timed is also checked.

use std::time::{Duration, Instant};
use std::{str, thread};

use anyhow::{Result, anyhow, ensure};
use arcstr::ArcStr;
use fastrand::Rng;
use labelcast::Matcher;
use labelcast::tooling::load::labels::Labels;
use labelcast::tooling::load::workload::{Preset, Workload};
use labelcast_perf::metric::Unit;
use labelcast_perf::placement::place_this_thread;
use mqtt_topic_engine::topic_matcher::{Len, TopicMatcherNode};
use mqtt_topic_engine::{CacheStrategy, TopicPath, TopicPatternPath};
use zenoh_keyexpr::keyexpr_tree::{IKeyExprTree, IKeyExprTreeMut, IKeyExprTreeNode, KeBoxTree};
use zenoh_keyexpr::{OwnedKeyExpr, keyexpr};

use crate::table::{Metric, Section};

/// Whose labels, and how many patterns.
const CASES: [(Preset, u32); 4] = [
    (Preset::Select, 1_000),
    (Preset::Select, 100_000),
    (Preset::Select, 1_000_000),
    (Preset::Mixed, 100_000),
];
/// Labels to which no pattern answers. They are checked, but not timed.
const STRANGERS: u32 = 8;
/// The labels that are matched, round and round. Enough that no cache holds their answers.
const DRAWS: usize = 1 << 18;
const BATCH: usize = 64;

const MATCH: Metric = Metric("Time to match a label", Unit::Nanoseconds);
const INSERT: Metric = Metric("Time to parse and add a pattern", Unit::Nanoseconds);
const BATCHED: &str = "labelcast, 64 at a time";

type Ours = Matcher<u32>;
type Matchit = matchit::Router<u32>;
type Mqtt = TopicMatcherNode<Slot>;
type Zenoh = KeBoxTree<u32>;

pub fn compare(core: usize, runs: u32, length: Duration) -> Result<Section> {
    let placed = || {
        place_this_thread(core, false)?;
        let sides = vec![Ours::NAME, BATCHED, Matchit::NAME, Mqtt::NAME, Zenoh::NAME];
        let mut section = Section::new("Matchers", sides, runs);
        for (preset, count) in CASES {
            let case = Case::new(preset, count, length)?;
            for _ in 0..runs {
                case.run::<Ours>(&[(Ours::NAME, 1), (BATCHED, BATCH)], &mut section)?;
                case.run::<Matchit>(&[(Matchit::NAME, 1)], &mut section)?;
                case.run::<Mqtt>(&[(Mqtt::NAME, 1)], &mut section)?;
                case.run::<Zenoh>(&[(Zenoh::NAME, 1)], &mut section)?;
            }
        }
        section.note("all", Matchit::NAME, "a URL router, which stops at the first match");
        Ok(section)
    };
    thread::scope(|scope| scope.spawn(placed).join()).expect("no trie panics")
}

/// Patterns and labels come in NATS's syntax.
trait Trie: Default {
    const NAME: &str;
    type Label;

    fn pattern(pattern: &str) -> String;
    fn label(label: &str) -> Result<Self::Label>;
    fn add(&mut self, pattern: &str, number: u32) -> Result<()>;
    /// Visits each match with its label's index and its pattern's number.
    fn find(&self, labels: &[Self::Label], visit: impl FnMut(usize, u32)) -> Result<()>;
}

impl Trie for Ours {
    const NAME: &str = "labelcast";
    type Label = String;

    fn pattern(pattern: &str) -> String {
        pattern.to_owned()
    }

    fn label(label: &str) -> Result<String> {
        Ok(label.to_owned())
    }

    fn add(&mut self, pattern: &str, number: u32) -> Result<()> {
        Ok(self.insert(pattern.parse()?, number).map(drop)?)
    }

    fn find(&self, labels: &[String], mut visit: impl FnMut(usize, u32)) -> Result<()> {
        self.for_each_match(labels, |index, number| visit(index, *number));
        Ok(())
    }
}

impl Trie for Matchit {
    const NAME: &str = "matchit";
    type Label = String;

    fn pattern(pattern: &str) -> String {
        pattern.replace('.', "/").replace('*', "{any}").replace('>', "{*rest}")
    }

    fn label(label: &str) -> Result<String> {
        Ok(Self::pattern(label))
    }

    fn add(&mut self, pattern: &str, number: u32) -> Result<()> {
        Ok(self.insert(pattern, number)?)
    }

    fn find(&self, labels: &[String], mut visit: impl FnMut(usize, u32)) -> Result<()> {
        for (index, label) in labels.iter().enumerate() {
            self.at(label).into_iter().for_each(|found| visit(index, *found.value));
        }
        Ok(())
    }
}

/// The cheapest value that mqtt-topic-engine can hold.
#[derive(Default)]
struct Slot(Option<u32>);

impl Len for Slot {
    fn len(&self) -> usize {
        self.0.iter().len()
    }
}

impl Trie for Mqtt {
    const NAME: &str = "mqtt-topic-engine";
    type Label = ArcStr;

    fn pattern(pattern: &str) -> String {
        pattern.replace('.', "/").replace('*', "+").replace('>', "#")
    }

    fn label(label: &str) -> Result<ArcStr> {
        Ok(Self::pattern(label).into())
    }

    fn add(&mut self, pattern: &str, number: u32) -> Result<()> {
        let path = TopicPatternPath::new_from_string(pattern, CacheStrategy::NoCache)?;
        self.get_or_create_subscription_table(&path).0 = Some(number);
        Ok(())
    }

    fn find(&self, labels: &[ArcStr], mut visit: impl FnMut(usize, u32)) -> Result<()> {
        for (index, label) in labels.iter().enumerate() {
            let slots = self.find_by_path(&TopicPath::new(label.clone())?);
            slots.iter().filter_map(|slot| slot.0).for_each(|number| visit(index, number));
        }
        Ok(())
    }
}

impl Trie for Zenoh {
    const NAME: &str = "zenoh-keyexpr";
    type Label = OwnedKeyExpr;

    fn pattern(pattern: &str) -> String {
        pattern.replace('.', "/").replace('>', "**")
    }

    fn label(label: &str) -> Result<OwnedKeyExpr> {
        OwnedKeyExpr::new(Self::pattern(label)).map_err(|error| anyhow!(error))
    }

    fn add(&mut self, pattern: &str, number: u32) -> Result<()> {
        self.insert(keyexpr::new(pattern).map_err(|error| anyhow!(error))?, number);
        Ok(())
    }

    fn find(&self, labels: &[OwnedKeyExpr], mut visit: impl FnMut(usize, u32)) -> Result<()> {
        for (index, label) in labels.iter().enumerate() {
            let numbers = self.intersecting_nodes(label).filter_map(|node| node.weight());
            numbers.for_each(|number| visit(index, *number));
        }
        Ok(())
    }
}

struct Case {
    name: String,
    labels: Labels,
    /// Each matches the label of its own number.
    patterns: Vec<String>,
    draws: Vec<u32>,
    length: Duration,
}

impl Case {
    fn new(preset: Preset, count: u32, length: Duration) -> Result<Self> {
        let workload = Workload { labels: count + STRANGERS, ..preset.workload() };
        let (labels, mut rng) = (Labels::new(&workload), Rng::with_seed(workload.seed));
        let patterns = (0..count).map(|number| String::from_utf8(labels.pattern(number, &mut rng)));
        let patterns = patterns.collect::<Result<_, _>>()?;
        let draws = (0..DRAWS).map(|_| rng.u32(..count)).collect();
        let style = if preset == Preset::Mixed { " uneven" } else { "" };
        Ok(Self { name: format!("{count}{style} patterns"), labels, patterns, draws, length })
    }

    /// Fills a trie, and times it as each of `sides`, which have a name and a batch size.
    fn run<T: Trie>(&self, sides: &[(&'static str, usize)], section: &mut Section) -> Result<()> {
        let patterns: Vec<String> = self.patterns.iter().map(|text| T::pattern(text)).collect();
        let (mut trie, start) = (T::default(), Instant::now());
        (0..).zip(&patterns).try_for_each(|(number, pattern)| trie.add(pattern, number))?;
        let each_ns = start.elapsed().as_nanos() as f64 / patterns.len() as f64;
        section.record(INSERT, &self.name, T::NAME, each_ns);

        let label = |number| T::label(str::from_utf8(self.labels.get(number))?);
        let first_stranger = patterns.len() as u32;
        let strangers = (first_stranger..first_stranger + STRANGERS).map(label);
        let mut answered = false;
        trie.find(&strangers.collect::<Result<Vec<_>>>()?, |_, _| answered = true)?;
        ensure!(!answered, "{} matched a label that no pattern fits", T::NAME);

        let labels = self.draws.iter().copied().map(label).collect::<Result<Vec<_>>>()?;
        for &(side, batch) in sides {
            section.record(MATCH, &self.name, side, self.time(&trie, &labels, batch)?);
        }
        Ok(())
    }

    /// Nanoseconds for each label, when they are given `batch` at a time.
    fn time<T: Trie>(&self, trie: &T, labels: &[T::Label], batch: usize) -> Result<f64> {
        let mut batches = labels.chunks(batch).zip(self.draws.chunks(batch)).cycle();
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < self.length {
            // The clock is read seldom if the trie is fast, and often if it is slow.
            for (labels, numbers) in batches.by_ref().take(count / batch / 16 + 1) {
                let (mut matches, mut right) = (0, 0u64);
                trie.find(labels, |index, number| {
                    matches += 1;
                    right |= u64::from(number == numbers[index]) << index;
                })?;
                let is_exact = matches == batch && right.count_ones() as usize == batch;
                ensure!(is_exact, "{} gave a wrong answer among labels {numbers:?}", T::NAME);
                count += batch;
            }
        }
        Ok(start.elapsed().as_nanos() as f64 / count as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers with the number of the next pattern.
    #[derive(Default)]
    struct OffByOne(Ours);

    impl Trie for OffByOne {
        const NAME: &str = "off by one";
        type Label = String;

        fn pattern(pattern: &str) -> String {
            Ours::pattern(pattern)
        }

        fn label(label: &str) -> Result<String> {
            Ours::label(label)
        }

        fn add(&mut self, pattern: &str, number: u32) -> Result<()> {
            self.0.add(pattern, number + 1)
        }

        fn find(&self, labels: &[String], visit: impl FnMut(usize, u32)) -> Result<()> {
            self.0.find(labels, visit)
        }
    }

    #[test]
    fn a_wrong_answer_is_not_timed() {
        let case = Case::new(Preset::Mixed, 100, Duration::from_secs(60)).unwrap();
        let outcome = case.run::<OffByOne>(&[("", BATCH)], &mut Section::new("", vec![], 1));
        assert!(outcome.unwrap_err().to_string().starts_with("off by one gave a wrong answer"));
    }
}

//! The names that choose what to run.

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use labelcast::tooling::load::workload::Preset;

use crate::scenario::Scenario;
use crate::sweep::Sweep;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Choice {
    Live(Preset),
    Sweep(Sweep),
    Scenario(Scenario),
    AllLive,
    AllScale,
    AllStreams,
}

static ALL: LazyLock<Vec<Choice>> = LazyLock::new(|| {
    let live = Preset::value_variants().iter().copied().map(Choice::Live);
    let sweeps = Sweep::value_variants().iter().copied().map(Choice::Sweep);
    let scenarios = Scenario::value_variants().iter().copied().map(Choice::Scenario);
    let groups = [Choice::AllLive, Choice::AllScale, Choice::AllStreams];
    live.chain(sweeps).chain(scenarios).chain(groups).collect()
});

impl ValueEnum for Choice {
    fn value_variants<'a>() -> &'a [Self] {
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let group = |name, help| Some(PossibleValue::new(name).help(help));
        match self {
            Self::Live(preset) => preset.to_possible_value(),
            Self::Sweep(sweep) => sweep.to_possible_value(),
            Self::Scenario(scenario) => scenario.to_possible_value(),
            Self::AllLive => group("live", "Every workload from select to stalled"),
            Self::AllScale => group("scale", "Every workload from subscriptions to storm"),
            Self::AllStreams => group("streams", "Every workload with a store"),
        }
    }
}

/// As it is typed.
pub fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("it is not hidden").get_name().to_owned()
}

/// The workloads that these names stand for, in the order of declaration and once each.
pub fn expand(named: &[Choice]) -> Vec<Choice> {
    let has = |choice| named.is_empty() || named.contains(&choice);
    let is_chosen = |&choice: &Choice| match choice {
        Choice::Live(Preset::Calm) if has(Choice::Live(Preset::Stalled)) => true,
        Choice::Live(_) => has(choice) || has(Choice::AllLive),
        Choice::Sweep(Sweep::Xdp) => has(choice),
        Choice::Sweep(_)
        | Choice::Scenario(Scenario::Iex | Scenario::Subscribe | Scenario::Storm) => {
            has(choice) || has(Choice::AllScale)
        }
        Choice::Scenario(Scenario::Resume | Scenario::ResumeCrowd | Scenario::Positions) => {
            has(choice)
        }
        Choice::Scenario(Scenario::Crowd | Scenario::Careless | Scenario::Leaf) => has(choice),
        Choice::Scenario(Scenario::Last | Scenario::LastCrowd | Scenario::Ring) => has(choice),
        Choice::Scenario(Scenario::Itch | Scenario::Pitch | Scenario::PitchFull) => has(choice),
        Choice::Scenario(_) => has(choice) || has(Choice::AllStreams),
        Choice::AllLive | Choice::AllScale | Choice::AllStreams => false,
    };
    ALL.iter().copied().filter(is_chosen).collect()
}

//! A record of the patterns that begin and end, for what must tell other servers of them.

use super::interest::Interest;
use super::target::TargetKind;
use crate::label::Step;

/// A pattern has entered the trie or left it. Each beginning has one equal end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InterestChange {
    /// It matches the labels that any of these does.
    pub(crate) alternatives: Vec<Vec<Step>>,
    pub(crate) queue_group: Option<Box<[u8]>>,
    /// Whose pattern it is.
    pub(crate) kind: TargetKind,
    pub(crate) begins: bool,
}

/// It records nothing until it is opened.
#[derive(Default)]
pub(super) struct Journal(Option<Vec<InterestChange>>);

impl Journal {
    pub(super) fn open(&mut self) {
        self.0.get_or_insert_default();
    }

    pub(super) fn take(&mut self) -> Vec<InterestChange> {
        self.0.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn record(
        &mut self,
        begins: bool,
        interest: impl FnOnce() -> Interest,
        queue_group: Option<&[u8]>,
        kind: TargetKind,
    ) {
        if let Some(changes) = &mut self.0
            && let Interest::Labels(alternatives) = interest()
        {
            changes.push(InterestChange {
                alternatives,
                queue_group: queue_group.map(Into::into),
                kind,
                begins,
            });
        }
    }
}

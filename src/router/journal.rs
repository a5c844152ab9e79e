//! A record of the patterns that begin and end, for what must tell other servers of them.

use super::interest::Interest;
use super::target::Address;
use crate::label::Step;

/// A pattern has entered the trie or left it. Each beginning has one equal end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InterestChange {
    /// It matches the labels that any of these does.
    pub(crate) alternatives: Vec<Vec<Step>>,
    pub(crate) queue_group: Option<Box<[u8]>>,
    pub(crate) holder: Holder,
    pub(crate) begins: bool,
}

/// Whose pattern it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    /// A NATS client, or the library's subscriber.
    Client,
    /// One of the store's taps.
    Recorder,
    /// The server at the far end of a route or a leaf link.
    Link,
}

impl Holder {
    fn at(address: Address) -> Self {
        match address {
            _ if address.has(Address::LINK) => Self::Link,
            _ if address.is_recorder() => Self::Recorder,
            _ => Self::Client,
        }
    }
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
        address: Address,
    ) {
        if let Some(changes) = &mut self.0
            && let Interest::Labels(alternatives) = interest()
        {
            changes.push(InterestChange {
                alternatives,
                queue_group: queue_group.map(Into::into),
                holder: Holder::at(address),
                begins,
            });
        }
    }
}

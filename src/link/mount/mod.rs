//! What a mount asks of its sub-broker.

mod ledger;
mod probe;
mod requests;
mod spelling;

pub(crate) use ledger::{Ledger, Text};
pub(crate) use probe::Probe;
pub(crate) use requests::Requests;
pub(crate) use spelling::{as_match_subject, as_pattern, as_subject};

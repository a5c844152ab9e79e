//! What a client asks the server to do with it when it is slow.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Drop,
    Conflate,
    Disconnect,
}

impl Policy {
    /// A client chooses the policy by subscribing to this, and gets its loss notices there.
    pub fn subject(self) -> Option<&'static str> {
        match self {
            Self::Drop => Some("$LC.loss"),
            Self::Conflate => Some("$LC.loss.conflate"),
            Self::Disconnect => None,
        }
    }
}

//! What the store may send on a user's behalf, and to whom.

use super::Context;
use crate::router::{Permissions, Requester, Router, Rules};

/// `None` for a user with permissions whom this server does not have, or has with other ones.
pub(super) fn permissions(context: &Context, requester: Requester<'_>) -> Option<Permissions> {
    if !requester.is_restricted() {
        return Some(Permissions::default());
    }
    // What an administrator set up outlives the administrator's account.
    find(context, requester).or_else(|| requester.was_unrestricted().then(Permissions::default))
}

/// How a consumer remembers the requester that made it.
pub(super) fn owner(context: &Context, requester: Requester<'_>) -> String {
    let user = find(context, requester).and_then(|permissions| permissions.user);
    requester.to_owner(user.as_deref().map(|user| Requester(user.as_bytes())))
}

fn find(context: &Context, requester: Requester<'_>) -> Option<Permissions> {
    let permissions = context.security.load().access.permissions_of(&requester.name())?;
    let user = Requester(permissions.user.as_deref()?.as_bytes());
    requester.is(user).then_some(permissions)
}

/// A return address, and what its requester may do.
pub(super) struct Destination<'a> {
    pub(super) subject: &'a [u8],
    requester: Requester<'a>,
    permissions: Option<Permissions>,
}

impl<'a> Destination<'a> {
    pub(super) fn of(context: &Context, address: &'a [u8]) -> Self {
        let (subject, requester) = Requester::split(address);
        Self { subject, requester, permissions: permissions(context, requester) }
    }

    /// Where this server does not know the requester, the requester's own server decides.
    pub(super) fn may_see(&self, stored: &[u8], router: &mut Router) -> bool {
        let rules = self.permissions.as_ref().map(|permissions| &permissions.subscribe);
        stored.is_empty() || rules.is_none_or(|rules| permits(rules.as_deref(), stored, router))
    }

    /// The one user whose subscriptions get a message, or nothing if the requester could have
    /// published it to all. A delivery is `shown` under its stored label, so that counts too.
    pub(super) fn recipient(&self, shown: &[u8], router: &mut Router) -> &'a [u8] {
        let is_public = self.permissions.as_ref().is_some_and(|permissions| {
            let mut labels = [self.subject, shown].into_iter().filter(|label| !label.is_empty());
            labels.all(|label| permits(permissions.publish.as_deref(), label, router))
        });
        if is_public && !self.requester.only_reads() { b"" } else { self.requester.user() }
    }
}

fn permits(rules: Option<&Rules>, label: &[u8], router: &mut Router) -> bool {
    rules.is_none_or(|rules| router.permits(rules, label))
}

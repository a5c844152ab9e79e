//! How a consumer remembers the user who made it, across reloads and restarts.

use crate::router::Requester;

/// The role of an owner who had no permissions when this server last knew it.
const WAS_UNRESTRICTED: &[u8] = b"u";

impl Requester<'_> {
    /// Whether this server's `user` is the one who made the request.
    pub(crate) fn is(self, user: Requester<'_>) -> bool {
        self.user() == user.user() && (self.role().len() == 1 || self.role() == user.role())
    }

    pub(crate) fn was_unrestricted(self) -> bool {
        self.role() == WAS_UNRESTRICTED
    }

    /// The text to keep with a consumer. If this server knows the requester as `user`, it has no
    /// digest, and so stands for whatever permissions the user has from now on.
    pub(crate) fn to_owner(self, user: Option<Requester<'_>>) -> String {
        let role = user.map_or(self.role(), |it| it.role().get(..1).unwrap_or(WAS_UNRESTRICTED));
        match self.user() {
            b"" => String::new(),
            user => String::from_utf8_lossy(&[user, b"/", role].concat()).into_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_owner_that_was_known_follows_a_change_of_permissions() {
        let [before, after] = [1, 2].map(|digest| Requester::of_user("a", false, Some(digest)));
        let [before, after] = [&before, &after].map(|text| Requester(text.as_bytes()));
        assert!(before.is(before) && !before.is(after));
        assert!(Requester(before.to_owner(Some(before)).as_bytes()).is(after));
        assert!(!Requester(before.to_owner(None).as_bytes()).is(after));
    }
}

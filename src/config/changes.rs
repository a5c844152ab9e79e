//! What a reload has changed, by name. No value is given, since some are secrets.

use std::collections::BTreeMap;

use super::Config;
use super::check::addresses_differ;
use super::table::SETTINGS;

/// How the items of a list have changed.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ListChanges {
    pub(crate) added: Vec<String>,
    pub(crate) removed: Vec<String>,
    pub(crate) changed: Vec<String>,
}

impl ListChanges {
    /// Items that share a name are compared together.
    pub(crate) fn between<T>(
        [old, new]: [&[T]; 2],
        name: impl Fn(&T) -> &str,
        is_same: impl Fn(&T, &T) -> bool,
    ) -> Self {
        let mut by_name = BTreeMap::<&str, [Vec<&T>; 2]>::new();
        for (side, items) in [old, new].into_iter().enumerate() {
            items.iter().for_each(|item| by_name.entry(name(item)).or_default()[side].push(item));
        }
        let mut changes = Self::default();
        for (name, [old, new]) in by_name {
            let list = match (old.len(), new.len()) {
                (0, _) => &mut changes.added,
                (_, 0) => &mut changes.removed,
                (before, now)
                    if before == now && old.iter().zip(new).all(|(a, b)| is_same(a, b)) =>
                {
                    continue;
                }
                _ => &mut changes.changed,
            };
            list.push(name.to_owned());
        }
        changes
    }
}

impl Config {
    /// Those of the lists whose items have names, apart from feeds and streams, which their own
    /// agents compare.
    pub(crate) fn list_changes(&self, new: &Self) -> [(&'static str, ListChanges); 3] {
        let is_same_text = |old: &_, new: &_| ToString::to_string(old) == ToString::to_string(new);
        [
            (
                "mounts",
                ListChanges::between(
                    [&self.mounts, &new.mounts],
                    |it| it.prefix().as_str(),
                    PartialEq::eq,
                ),
            ),
            (
                "relays",
                ListChanges::between([&self.relays, &new.relays], |it| it.name(), is_same_text),
            ),
            (
                "users",
                ListChanges::between([&self.users, &new.users], |it| &it.name, PartialEq::eq),
            ),
        ]
    }

    /// The other keys that differ in `new`, of those that a reload puts in force.
    pub(crate) fn reloaded_differences(&self, new: &Self) -> Vec<&'static str> {
        let single = SETTINGS
            .iter()
            .filter(|it| it.is_reloadable && !it.is_list() && (it.differs)(self, new));
        let is_redialled = |old, new| old != new && !addresses_differ(old, new);
        let lists = [
            ("websocket_origins", self.websocket_origins != new.websocket_origins),
            ("routes", is_redialled(&self.routes, &new.routes)),
            ("leaves", is_redialled(&self.leaves, &new.leaves)),
        ];
        single
            .map(|it| it.key)
            .chain(lists.into_iter().filter_map(|(key, differs)| differs.then_some(key)))
            .collect()
    }
}

//! Answers the monitor's questions about subscriptions.

use std::sync::Arc;

use super::Control;
use crate::client::ClientStats;
use crate::monitor::inquiry::{ClientReach, Inquiry, Listed, Reach, Selection};
use crate::ring::Slot;
use crate::router::{Found, PatternPage};

const CLIENT_MATCHES_MAX: usize = 4;
const OTHERS_MAX: usize = 64;

impl Control {
    pub(super) fn answer_inquiry(&mut self, inquiry: Inquiry) {
        match inquiry {
            Inquiry::List { selection, done } => _ = done.send(Ok(self.list(selection))),
            Inquiry::Reach { label, clients, done } => {
                _ = done.send(Ok(self.reach(label.as_bytes(), &clients)));
            }
        }
    }

    fn list(&mut self, selection: Selection) -> Listed {
        let Selection { client, label, subscriptions: wanted, patterns, patterns_max } = selection;
        let mut clients: Vec<_> = match client {
            Some(client) => {
                self.slot_of(&client).map(|slot| (client.id, slot)).into_iter().collect()
            }
            None => {
                let records = self.connections.iter().filter(|(_, record)| record.client.is_some());
                records.map(|(&slot, record)| (record.stats.id, slot)).collect()
            }
        };
        clients.sort_unstable();
        let matches = label.map(|label| self.registry.find_matches(label.as_bytes()));
        let (mut listed, mut patterns) =
            (Listed { total: 0, page: Vec::new() }, PatternPage::new(patterns, patterns_max));
        for (id, slot) in clients {
            let own = matches.as_deref().map(|all| of_slot(all, slot));
            let count = own.map_or_else(|| self.registry.subscriptions_of(slot), <[Found]>::len);
            let [start, end] =
                [wanted.start, wanted.end].map(|at| at.saturating_sub(listed.total).min(count));
            listed.total += count;
            let views = match own {
                _ if start == end => continue,
                Some(own) => own[start..end]
                    .iter()
                    .filter_map(|&it| self.registry.view(it, &mut patterns))
                    .collect(),
                None => self.registry.views(slot, start..end, &mut patterns),
            };
            listed.page.extend(views.into_iter().map(|view| (id, view)));
        }
        listed
    }

    fn reach(&mut self, label: &[u8], clients: &[Arc<ClientStats>]) -> Reach {
        let all = self.registry.find_matches(label);
        let patterns = &mut PatternPage::new(0..usize::MAX, usize::MAX);
        let mut reach = Reach { matches: all.len(), clients: Vec::new(), others: Vec::new() };
        for client in clients {
            let own = self.slot_of(client).map(|slot| {
                let first = of_slot(&all, slot).iter().take(CLIENT_MATCHES_MAX);
                let matches = first.filter_map(|&it| self.registry.view(it, patterns)).collect();
                ClientReach { is_permitted: self.registry.may_receive(slot, label), matches }
            });
            reach.clients.push(own);
        }
        let others = all.chunk_by(|a, b| a.slot == b.slot).filter_map(|own| {
            let record = self.connections.get(&own[0].slot);
            let is_other = record.is_none_or(|record| record.client.is_none());
            let view = is_other.then(|| self.registry.view(own[0], patterns)).flatten()?;
            Some((record.map(|link| link.stats.name.clone()), view))
        });
        reach.others = others.take(OTHERS_MAX).collect();
        reach
    }

    /// `None` if it has gone, and its slot may be another's.
    fn slot_of(&self, client: &Arc<ClientStats>) -> Option<Slot> {
        let record = self.connections.get(&client.slot)?;
        Arc::ptr_eq(&record.stats, client).then_some(client.slot)
    }
}

fn of_slot(sorted: &[Found], slot: Slot) -> &[Found] {
    &sorted
        [sorted.partition_point(|it| it.slot < slot)..sorted.partition_point(|it| it.slot <= slot)]
}

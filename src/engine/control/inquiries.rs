//! Answers the monitor's questions about subscriptions.

use std::sync::Arc;

use super::Control;
use crate::client::{ClientStats, shortened};
use crate::monitor::inquiry::{ClientReach, Inquiry, Listed, Reach, Selection};
use crate::ring::Slot;
use crate::router::{Allowance, Found, Registry, SubscriptionView};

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
        let Selection { client, label, subscriptions: wanted, mut allowance } = selection;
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
        let mut listed = Listed::default();
        for (id, slot) in clients {
            let own = matches.as_deref().map(|all| of_slot(all, slot));
            let count = own.map_or_else(|| self.registry.subscriptions_of(slot), <[Found]>::len);
            let [start, end] =
                [wanted.start, wanted.end].map(|at| at.saturating_sub(listed.total).min(count));
            listed.total += count;
            let views = match own {
                _ if start == end => continue,
                Some(own) => {
                    let views = own[start..end].iter().map_while(|&it| {
                        (allowance.bytes_left > 0).then(|| self.registry.view(it, &mut allowance))
                    });
                    views.flatten().collect()
                }
                None => self.registry.views(slot, start..end, &mut allowance),
            };
            listed.page.extend(views.into_iter().map(|view| (id, view)));
        }
        Listed { bytes_left: allowance.bytes_left, ..listed }
    }

    fn reach(&mut self, label: &[u8], clients: &[Arc<ClientStats>]) -> Reach {
        let all = self.registry.find_matches(label);
        let allowance = &mut Allowance::new(0..usize::MAX, usize::MAX, Allowance::BYTES_MAX);
        let mut reach = Reach { matches: all.len(), clients: Vec::new(), others: Vec::new() };
        for client in clients {
            let own = self.slot_of(client).map(|slot| {
                let first = of_slot(&all, slot).iter().take(CLIENT_MATCHES_MAX);
                let matches =
                    first.filter_map(|&it| brief_view(&self.registry, it, allowance)).collect();
                ClientReach { is_permitted: self.registry.may_receive(slot, label), matches }
            });
            reach.clients.push(own);
        }
        let others = all.chunk_by(|a, b| a.slot == b.slot).filter_map(|own| {
            let record = self.connections.get(&own[0].slot);
            let is_other = record.is_none_or(|record| record.client.is_none());
            let view = is_other.then(|| brief_view(&self.registry, own[0], allowance)).flatten()?;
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

fn brief_view(registry: &Registry, found: Found, room: &mut Allowance) -> Option<SubscriptionView> {
    let mut view = registry.view(found, room)?;
    let texts = [&mut view.subject, &mut view.sid].into_iter().chain(&mut view.queue_group);
    texts.for_each(|text| *text = shortened(text));
    Some(view)
}

fn of_slot(sorted: &[Found], slot: Slot) -> &[Found] {
    &sorted
        [sorted.partition_point(|it| it.slot < slot)..sorted.partition_point(|it| it.slot <= slot)]
}

//! The control thread's part in links: it gives each a slot and a worker, and carries their lines.

use std::sync::Arc;

use super::{Completion, ConnectionRecord, Control};
use crate::client::{ClientStats, Replies, shortened};
use crate::engine::commands::{Receipt, WorkerCommand};
use crate::engine::connection::{Connection, Protocol};
use crate::engine::revocation::ConnectionId;
use crate::link::agent::{LinkCommand, NewLink};
use crate::link::{self, Identity, PeerEvent, Placement};
use crate::nats::SizeLimits;
use crate::ring::Slot;
use crate::router::topology::Side;
use crate::router::{InterestChange, Standby};

/// The longest line of a client anywhere, and room for the queue groups that a link adds.
const LINE_BYTES_MAX: usize = (1 << 20) + (64 << 10);

impl Control {
    pub(super) fn handle_link_command(&mut self, command: LinkCommand) {
        let Some(links) = &mut self.links else { return };
        match command {
            LinkCommand::Join { link, admission } => {
                self.record_admission(ConnectionId::Link(link.id), admission);
                self.admit_link(*link);
            }
            LinkCommand::Send { id, line } => links.send(id, &line),
            LinkCommand::Close { id, cause } => links.close(&mut self.registry, id, cause),
            LinkCommand::Advertise => self.renew_client_info(),
        }
        self.close_links();
    }

    pub(super) fn handle_link_events(&mut self, slot: Slot, events: Vec<PeerEvent>) {
        let Some(links) = self.links.as_mut().filter(|_| self.connections.contains_key(&slot))
        else {
            return;
        };
        let refused = links.handle_events(&mut self.registry, slot, events);
        self.shared.stats.control.refused_changes.add(refused);
        self.close_links();
        self.acknowledge(slot, Replies::default());
    }

    /// Tells the links what has changed. Whatever this turn completes waits until their workers
    /// have the lines, so that no request can get onto a link before the interest in its answer.
    pub(super) fn announce_to_links(&mut self, changes: &[InterestChange]) {
        let Some(links) = &mut self.links else { return };
        links.follow(&mut self.registry, changes);
        let unsent = links.take_unsent();
        if unsent.is_empty() {
            return;
        }
        let receipt = Arc::new(Receipt(Arc::clone(&self.shared.routing)));
        self.unpublished.insert(0, Completion::Await(Arc::downgrade(&receipt)));
        for (slot, lines) in unsent {
            let _receipt = Arc::clone(&receipt);
            self.send_to_worker(slot, WorkerCommand::Announce { slot, lines, _receipt });
        }
    }

    fn admit_link(&mut self, link: NewLink) {
        let NewLink { id, transport, permit, input, peer, address, peer_info, identity } = link;
        let worker = self.link_placement.worker_for(peer.side, &identity, self.least_busy_worker());
        let (slot, reader) = self.open_connection_slot(worker);
        let stats = Arc::new(ClientStats {
            name: shortened(&peer_info.server_name),
            version: shortened(&peer_info.version),
            is_encrypted: transport.is_encrypted(),
            ..ClientStats::new(
                id,
                crate::net::Peer::Tcp(address),
                slot,
                &self.shared.routing.fabric,
            )
        });
        self.stand_by(peer.side, &identity);
        let limits =
            SizeLimits { line_bytes: LINE_BYTES_MAX, ..self.shared.config.link_size_limits() };
        let session = Protocol::Link(link::Session::new(slot, &peer, identity, limits));
        let connection = Connection::new(transport, input, session, reader, Arc::clone(&stats));
        let record = ConnectionRecord { worker, client: None, stats: Arc::clone(&stats), permit };
        self.hand_to_worker(connection, record);
        if let Some(links) = &mut self.links {
            links.join(&mut self.registry, stats, peer, peer_info);
        }
    }

    /// A senior twin serves queue groups and nats-servers. A newcomer that meets another server first
    /// stands by too, until its senior has had the time to link.
    fn stand_by(&mut self, side: Side, peer: &Identity) {
        let is_member = self.shared.config.cluster_listen.is_some();
        let is_early = !self.links.as_ref().is_some_and(|links| links.has_routes())
            && (side == Side::Route || side == Side::Up && is_member && !peer.takes_positions);
        let keys = match peer.is_senior_twin {
            Some(true) => Some(&peer.feeds[..]),
            None if is_early => None,
            _ => return,
        };
        let names = link::shared_feeds(&self.shared.stats.feeds, keys);
        let (feeds, heads): (Vec<_>, _) = (
            names.iter().map(|name| Standby::new(name)).collect(),
            self.shared.routing.history.heads(),
        );
        if !feeds.is_empty() {
            feeds.iter().for_each(|standby| self.registry.set_standby(standby.clone()));
            self.workers[Placement::FIRST_WORKER]
                .mailbox
                .send(WorkerCommand::Watch { feeds, heads });
        }
    }

    fn close_links(&mut self) {
        let Some(links) = &mut self.links else { return };
        for (slot, closing_line) in links.take_closing() {
            self.send_to_worker(slot, WorkerCommand::Close { slot, closing_line });
        }
    }
}

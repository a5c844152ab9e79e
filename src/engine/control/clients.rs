//! The control thread's part in NATS clients: their arrival, their permissions, and their end.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use super::{Client, ConnectionRecord, Control, client_log};
use crate::auth::{Decision, Identity, Revocation};
use crate::client::{
    ClientStats, Closed, Departure, LameDuck, PendingConnection, Session, shortened,
};
use crate::config::Config;
use crate::engine::commands::WorkerCommand;
use crate::engine::connection::{Connection, Protocol};
use crate::engine::revocation::ConnectionId;
use crate::ring::Slot;
use crate::supervisor::lock;

impl Control {
    pub(super) fn admit(&mut self, pending: PendingConnection, identity: Identity) {
        let worker = self.least_busy_worker();
        let (slot, mut reader) = self.open_connection_slot(worker);
        self.record_admission(ConnectionId::Client(slot), Arc::new(pending.admission()));
        let PendingConnection { mut transport, permit, id, peer, input, hello, urls, .. } = pending;
        transport.shared_pipe().into_iter().for_each(|pipe| reader.attach(pipe));
        let [name, lang, version] = [hello.name, hello.lang, hello.version]
            .map(|text| shortened(&text.unwrap_or_default()));
        let stats = Arc::new(ClientStats {
            name,
            lang,
            version,
            user: if let Identity::User(name) = &identity { Some(name.clone()) } else { None },
            is_encrypted: transport.is_encrypted(),
            is_websocket: transport.is_websocket(),
            shares_memory: reader.has_segment(),
            ..ClientStats::new(id, peer, slot, &self.shared.routing.fabric)
        });
        client_log::arrival(&stats);
        self.shared.stats.control.accepted.add(1);
        lock(&self.shared.stats.clients).insert(id, Arc::clone(&stats));

        let permissions = self.shared.security.load().access.permissions(&identity);
        self.registry.set_permissions(slot, permissions.clone());
        let limits = self.shared.config.size_limits();
        let session = Protocol::Client(Session::new(slot, peer, limits, permissions));
        let connection = Connection::new(transport, input, session, reader, Arc::clone(&stats));
        let client = Some(Client { identity, takes_info_updates: hello.protocol == Some(1) });
        self.hand_to_worker(connection, ConnectionRecord { worker, client, stats, permit });
        if !Arc::ptr_eq(&urls, &self.shared.stats.server.client_urls.load()) {
            self.send_info(slot);
        }
    }

    pub(super) fn forget_client(
        &self,
        stats: &Arc<ClientStats>,
        reason: Closed,
        revocation: Option<Revocation>,
    ) {
        lock(&self.shared.stats.clients).remove(&stats.id);
        let counters = &self.shared.stats.control;
        let remember = |cause: String| {
            let (client, time) = (Arc::clone(stats), SystemTime::now());
            self.shared.stats.note_departure(Departure { client, time, reason, cause });
        };
        if let Some(revocation) = revocation {
            remember(revocation.cause().to_owned());
            counters.closed_revoked.add(1);
            return client_log::revocation(stats, revocation.cause());
        }
        let (counter, is_trouble) = match reason {
            Closed::ByPeer => (&counters.closed_by_peer, false),
            Closed::LameDuck => (&counters.closed_lame_duck, false),
            Closed::Slow | Closed::Costly | Closed::Expired => (&counters.closed_slow, true),
            Closed::Stale => (&counters.closed_stale, true),
            Closed::Violation(_) | Closed::BadFrame(_) | Closed::ByServer => {
                (&counters.closed_for_violation, true)
            }
        };
        if is_trouble {
            remember(reason.to_string());
            client_log::closing(stats, &reason.to_string());
        } else {
            client_log::departure(stats);
        }
        counter.add(1);
    }

    pub(super) fn renew_permissions(&mut self) {
        let security = self.shared.security.load();
        for (id, record) in self.admissions.iter().filter(|(_, record)| record.revoked.is_none()) {
            let &ConnectionId::Client(slot) = id else { continue };
            let Some(ConnectionRecord { client: Some(client), .. }) =
                self.connections.get_mut(&slot)
            else {
                continue;
            };
            // It may have given credentials before any were asked for.
            if client.identity == Identity::Anonymous
                && let Decision::Admit(identity) = security.access.decide(&record.admission.login)
            {
                client.identity = identity;
            }
            let permissions = security.access.permissions(&client.identity);
            let command = WorkerCommand::SetPermissions { slot, permissions: permissions.clone() };
            self.send_to_worker(slot, command);
            self.registry.set_permissions(slot, permissions);
        }
        self.shared.stats.control.reloads.add(1);
        // Consumers follow their owners' permissions.
        self.shared.wake_store();
    }

    /// Tells the clients that asked for it of the cluster's addresses, and of lame duck mode.
    pub(super) fn renew_client_info(&self) {
        self.connections.keys().for_each(|&slot| self.send_info(slot));
    }

    fn send_info(&self, slot: Slot) {
        let ConnectionRecord { client, stats, .. } = &self.connections[&slot];
        if client.as_ref().is_some_and(|client| client.takes_info_updates) {
            let security = self.shared.security.load();
            let line =
                self.shared.stats.server.line(&security, stats.id, stats.peer, stats.is_websocket);
            self.send_to_worker(slot, WorkerCommand::SendInfo { slot, line });
        }
    }

    pub(super) fn begin_lame_duck(&mut self) {
        self.renew_client_info();
        let clients = self.connections.iter().filter(|(_, record)| record.client.is_some());
        let slots = clients.map(|(&slot, _)| slot).collect();
        let Config { lame_duck_grace: grace, lame_duck_duration: duration, .. } =
            self.shared.config;
        self.lame_duck = Some(LameDuck::new(slots, grace, duration, Instant::now()));
    }
}

//! The control thread's part in the clients of the engine's own process.

use std::sync::Arc;

use super::Control;
use crate::client::inbox::{Inbox, SharedInbox};
use crate::client::local::LocalCommand;
use crate::error::Error;
use crate::ring::{Pace, Slot};
use crate::router::{Edit, Subscribe, SubscribeError, TargetKind};
use crate::sys::memory::BLOCK_BYTES;

/// A local client has one subscription, with this sid.
const LOCAL_SID: &[u8] = b"";

fn error_of(refusal: SubscribeError) -> Error {
    match refusal {
        SubscribeError::NoLastValues => Error::Config(refusal.to_string()),
        _ => Error::Limit(refusal.to_string()),
    }
}

impl Control {
    pub(super) fn handle_local_command(&mut self, command: LocalCommand) {
        match command {
            LocalCommand::Open { kind, done } => {
                let opened = self.open_subscriber(kind);
                self.answer(done, opened);
            }
            LocalCommand::Edit { slot, tag, edit, options, done } => {
                let edited =
                    self.registry.edit_with(slot, LOCAL_SID, tag.as_bytes(), edit, &options);
                let orders = self.registry.take_orders();
                self.answer(done, edited.map(|()| orders).map_err(error_of));
            }
            LocalCommand::Record { slot, patterns, done } => {
                let generation = self.shared.stats.control.generations.get() + 1;
                let edited = self.registry.edit(slot, LOCAL_SID, b"", Edit::Set(patterns));
                let edited = edited.map_err(|refusal| Error::Limit(refusal.to_string()));
                self.answer(done, edited.map(|()| generation));
            }
            LocalCommand::AwaitBatches { done } => {
                self.registry.force_generation();
                self.answer(done, Ok(()));
            }
            LocalCommand::List { slot, tag, done } => {
                let texts = self.registry.list(slot, LOCAL_SID, tag.as_bytes());
                _ = done.send(Ok(texts.into_iter().map(str::to_owned).collect()));
            }
            LocalCommand::Close { slot } => self.close_subscriber(slot),
            LocalCommand::Watch { watch, done } => {
                self.registry.watch(watch);
                self.answer(done, Ok(()));
            }
            LocalCommand::Unwatch { watch } => self.registry.unwatch(&watch),
        }
    }

    fn open_subscriber(&mut self, kind: TargetKind) -> Result<(Slot, SharedInbox), Error> {
        let permit = self.shared.connection_limit.take().ok_or_else(|| {
            let limit = self.shared.config.max_connections;
            Error::Limit(format!("the engine has {limit} clients already; raise max_connections"))
        })?;
        let (slot, reader) = self.open_slot(None);
        let inbox = if kind == TargetKind::Recorder {
            Inbox::for_recorder(reader).shared()
        } else {
            let client = self.open_account(slot);
            let slow_path = Arc::clone(&self.shared.local_clients.slow_path);
            slow_path.open(client);
            self.subscribers.insert(slot, client);
            Inbox::for_subscriber(reader, slow_path, client).shared()
        };
        self.inboxes.insert(slot, (Arc::clone(&inbox), permit));
        let (sid, subject) = (LOCAL_SID.into(), Box::default());
        let request =
            Subscribe { sid, subject, queue_group: None, kind, headers: true, echo: true };
        if let Err(refusal) = self.registry.subscribe(slot, &request) {
            self.close_subscriber(slot);
            return Err(Error::Limit(refusal.to_string()));
        }
        Ok((slot, inbox))
    }

    fn close_subscriber(&mut self, slot: Slot) {
        if let Some(client) = self.subscribers.remove(&slot) {
            self.triage.remove(slot);
            self.shared.local_clients.slow_path.close(client);
        }
        self.depart(slot);
    }

    /// Marks the subscribers that have a backlog as stalled, which their next call undoes. So the
    /// next review finds only those stalled that have not called since this one.
    pub(super) fn suspect_subscribers(&self) {
        let fabric = self.shared.fabric();
        for &slot in self.subscribers.keys() {
            if fabric.pace(slot) != Pace::Stalled && fabric.bytes_held(slot) > BLOCK_BYTES {
                fabric.set_pace(slot, Pace::Stalled);
                // It may have just taken its backlog, and gone to sleep.
                fabric.wake(slot);
            }
        }
    }
}

//! The control thread's part in the clients of the engine's own process.

use std::sync::Arc;

use super::Control;
use crate::client::inbox::{Inbox, SharedInbox};
use crate::client::local::LocalCommand;
use crate::error::Error;
use crate::ring::Slot;
use crate::router::{Subscribe, TargetKind};

/// A local client has one subscription, with this sid.
const LOCAL_SID: &[u8] = b"";

impl Control {
    pub(super) fn handle_local_command(&mut self, command: LocalCommand) {
        match command {
            LocalCommand::Open { kind, done } => {
                let opened = self.open_subscriber(kind);
                self.answer(done, opened);
            }
            LocalCommand::Edit { slot, tag, edit, done } => {
                let edited = self.registry.edit(slot, LOCAL_SID, tag.as_bytes(), edit);
                self.answer(done, edited.map_err(|refusal| Error::Limit(refusal.to_string())));
            }
            LocalCommand::List { slot, tag, done } => {
                let texts = self.registry.list(slot, LOCAL_SID, tag.as_bytes());
                _ = done.send(Ok(texts.into_iter().map(str::to_owned).collect()));
            }
            LocalCommand::Close { slot } => self.depart(slot),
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
        let inbox = Inbox::shared(reader, kind == TargetKind::Recorder);
        self.inboxes.insert(slot, (Arc::clone(&inbox), permit));
        let (sid, subject) = (LOCAL_SID.into(), Box::default());
        let request =
            Subscribe { sid, subject, queue_group: None, kind, headers: true, echo: true };
        if let Err(refusal) = self.registry.subscribe(slot, &request) {
            self.depart(slot);
            return Err(Error::Limit(refusal.to_string()));
        }
        Ok((slot, inbox))
    }
}

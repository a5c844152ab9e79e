//! A client with a response queue, for the tests that make tagged requests.

use crate::common::{Connection, Delivery, Server};

/// It has `queue` as sid `q`, and gets its answers on `reply`, which is sid `r`.
pub struct QueueClient {
    pub connection: Connection,
    /// What has arrived on the queue while it waited for answers.
    pub received: Vec<Delivery>,
}

impl QueueClient {
    pub fn connect(server: &Server) -> Self {
        Self::over(server.connect())
    }

    pub fn over(mut connection: Connection) -> Self {
        connection.subscribe("queue", "q");
        connection.subscribe("reply", "r");
        Self { connection, received: Vec::new() }
    }

    /// `action` is what follows `$LC.`, with the tag.
    #[track_caller]
    pub fn ask(&mut self, action: &str, body: impl AsRef<[u8]>) -> Delivery {
        self.ask_with(action, "Other: header", body)
    }

    /// The same with a further header.
    #[track_caller]
    pub fn ask_with(&mut self, action: &str, header: &str, body: impl AsRef<[u8]>) -> Delivery {
        let (subject, header) =
            (format!("$LC.{action} reply"), format!("Response-Queue: queue\r\n{header}"));
        self.connection.publish_with_header(&subject, &header, body);
        loop {
            let message = self.connection.message();
            if message.sid == "r" {
                return message;
            }
            self.received.push(message);
        }
    }

    #[track_caller]
    pub fn change(&mut self, action: &str, body: impl AsRef<[u8]>) {
        let success = Delivery { subject: "reply".into(), sid: "r".into(), ..Delivery::default() };
        assert_eq!(self.ask(action, body), success);
    }

    #[track_caller]
    pub fn list(&mut self, tag: &str) -> Vec<String> {
        let answer = self.ask(&format!("list.{tag}"), "");
        assert_eq!(answer.headers, "");
        answer.text().lines().map(str::to_owned).collect()
    }

    /// The error's code and its text, with a space between.
    #[track_caller]
    pub fn refusal(&mut self, action: &str, body: impl AsRef<[u8]>) -> String {
        let answer = self.ask(action, body);
        let header = |name| answer.header(name).unwrap_or_else(|| panic!("{answer:?}"));
        format!("{} {}", header("Nats-Service-Error-Code"), header("Nats-Service-Error"))
    }

    /// Publishes to each of these labels, and returns those that come back.
    #[track_caller]
    pub fn probe(&mut self, labels: &str) -> String {
        labels.split(' ').for_each(|label| self.connection.publish(label, ""));
        let messages = self.connection.drain();
        assert!(messages.iter().all(|message| message.sid == "q"), "{messages:?}");
        messages.iter().map(|message| &*message.subject).collect::<Vec<_>>().join(" ")
    }
}

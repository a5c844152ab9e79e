//! A user's permissions cover the API, and whatever reveals a stored message.

use labelcast::{Config, Engine, Pattern, User};
use serde_json::{Value, json};

use crate::common::{Connection, Frame};
use crate::kit::{Client, INBOX, assert_has, codes, numbers, seqs, status};

/// A stream with a secret as its second message, and a guest who may not see it or remove any.
fn with_guest(test: impl FnOnce(&mut Client)) {
    let directory = tempfile::tempdir().unwrap();
    let pattern = |text: &str| text.parse::<Pattern>().unwrap();
    let guest = User::new("guest", "guest")
        .deny_subscribe([pattern("s.secret")])
        .deny_publish([pattern("$JS.API.STREAM.PURGE.>")]);
    let config = Config::new().listen("127.0.0.1:0".parse().unwrap()).store(directory.path());
    let engine = Engine::start(config.user(guest).user(User::new("admin", "admin"))).unwrap();
    let log_in = |name: &str| {
        let options = format!(r#""headers":true,"user":"{name}","pass":"{name}""#);
        Client::over(Connection::connect_with(engine.client_address().unwrap(), &options))
    };
    let mut admin = log_in("admin");
    admin.add_stream(json!({"allow_direct": true}));
    admin.store("a secret b");
    // It would otherwise get the guest's answers too.
    admin.connection.send(format!("UNSUB answer\r\nUNSUB {INBOX}\r\n"));
    admin.connection.expect_nothing();
    test(&mut log_in("guest"));
}

#[test]
fn a_delivery_needs_permission_for_its_stored_subject() {
    with_guest(|guest| {
        guest.add_consumer(json!({}));
        assert_eq!(seqs(&guest.fetch()), [1, 3]);
        guest.api("CONSUMER.DELETE.S.C", Value::Null);
        guest.add_consumer(json!({"deliver_subject": INBOX}));
        // An ordered consumer's client would start again at a gap in the consumer's sequence.
        let sequences: Vec<_> = guest.take(2).iter().map(numbers).collect();
        assert_eq!(sequences, [[1, 1, 1, 2], [1, 3, 2, 0]]);
    });
}

#[test]
fn a_withheld_message_takes_no_part_of_a_pull_and_stays_unacknowledged() {
    with_guest(|guest| {
        guest.add_consumer(json!({
            "ack_policy": "explicit", "deliver_policy": "by_start_sequence", "opt_start_seq": 2,
        }));
        guest.pull(json!(1));
        let delivery = guest.next();
        assert_eq!(numbers(&delivery), [1, 3, 1, 0]);
        guest.ack(&delivery, "");
        let floor = json!({"consumer_seq": 0, "stream_seq": 1});
        assert_has(&guest.consumer_info(), json!({"num_ack_pending": 1, "ack_floor": floor}));
    });
}

#[test]
fn a_secret_cannot_be_copied_to_a_subject_that_is_permitted() {
    with_guest(|guest| {
        guest.connection.send("SUB s.copy copy\r\n");
        guest.connection.publish("$JS.API.DIRECT.GET.S.s.secret s.copy", "");
        guest.connection.publish("$JS.API.STREAM.MSG.GET.S s.copy", r#"{"seq":2}"#);
        guest.add_consumer(json!({}));
        guest.connection.publish("$JS.API.CONSUMER.MSG.NEXT.S.C s.copy", "9");
        let heard = guest.take(4);
        assert!(status(&heard[0]).starts_with("403"), "{heard:?}");
        assert_eq!(codes(&heard[1].json()), "403/10003");
        assert_eq!(seqs(&heard[2..]), [1, 3]);
        assert_eq!(guest.extent(), [1, 3, 3]);
    });
}

#[test]
fn so_does_a_get() {
    with_guest(|guest| {
        assert_eq!(guest.api("STREAM.MSG.GET.S", json!({"seq": 1}))["message"]["subject"], "s.a");
        assert_eq!(guest.refusal("STREAM.MSG.GET.S", json!({"seq": 2})), "403/10003");
        assert_eq!(guest.request("$JS.API.DIRECT.GET.S.s.b", "").text(), "b");
        let refusal = guest.request("$JS.API.DIRECT.GET.S.s.secret", "");
        assert!(status(&refusal).starts_with("403") && refusal.payload.is_empty(), "{refusal:?}");
    });
}

#[test]
fn a_denied_request_cannot_be_made_by_way_of_an_answer() {
    with_guest(|guest| {
        guest.connection.publish("$JS.API.STREAM.PURGE.S answer", "");
        let violation = r#"-ERR 'Permissions Violation for Publish to "$JS.API.STREAM.PURGE.S"'"#;
        assert_eq!(guest.connection.frame(), Frame::Line(violation.to_owned()));
        guest.connection.publish("$JS.API.INFO $JS.API.STREAM.PURGE.S", "");
        guest.connection.publish("s.c $JS.API.STREAM.PURGE.S", "");
        guest.store("d");
        assert_eq!(guest.extent(), [1, 5, 5]);
    });
}

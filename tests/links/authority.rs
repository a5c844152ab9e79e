//! Nobody publishes or reads by way of a stream or a service what it could not itself: on the
//! stream's own server, across a route, and after a restart.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::Client;
use crate::common::{Delivery, Frame, crate_root};
use crate::node::Make::{self, Labelcast};
use crate::node::{Node, Plan, makes};
use crate::streams::ask;

const USERS: &str = r#"
cluster_trusted = true

[[users]]
name = "admin"
password = "admin"

# It may use all of the API, but publish no price, and see no secret.
[[users]]
name = "the guest"
password = "the guest"
publish = { allow = ["$JS.>", "chat.>", "px.own.>", "service"] }
subscribe = { allow = ["_INBOX.>", "px.>", "mine.>", "chat.>"], deny = ["px.secret"] }

[[users]]
name = "writer"
password = "writer"
publish = { allow = ["px.>"], deny = ["px.keys.kept"] }
"#;

/// The stream `S` of `px.>`, which holds a price and a secret, and a server for its users.
struct Site {
    store: Node,
    /// `None` if they use the store's.
    member: Option<Node>,
    /// At the store. It subscribes to `answer`.
    admin: Client,
    directory: TempDir,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    OneServer,
    SameUsers,
    /// The store's server has no users.
    OpenStore,
    /// The store is a nats-server, whose API a leaf reaches by its domain.
    NatsHub(Make),
}

const LABELCASTS: [Layout; 3] = [Layout::OneServer, Layout::SameUsers, Layout::OpenStore];

fn nats_servers() -> impl Iterator<Item = Layout> {
    makes().into_iter().skip(1).map(Layout::NatsHub)
}

impl Layout {
    fn api(self, verb: &str) -> String {
        format!("$JS.{}API.{verb}", if matches!(self, Self::NatsHub(_)) { "hub." } else { "" })
    }
}

fn log_in(node: &Node, user: &str) -> Client {
    Client::connect(node.client_address(), &format!(r#","user":"{user}","pass":"{user}""#))
}

/// The role of the manual, with its name for a password.
fn documented_reader() -> String {
    let manual = fs::read_to_string(crate_root().join("docs/guides/security.md")).unwrap();
    let example = manual
        .split("```")
        .find(|block| block.contains("read_only_streams") && block.starts_with("toml"))
        .unwrap();
    let lines = example.lines().skip(1).filter(|line| !line.starts_with("password"));
    lines.chain([r#"password = "viewer""#]).collect::<Vec<_>>().join("\n")
}

impl Site {
    fn start(layout: Layout) -> Self {
        eprintln!("{layout:?}");
        let directory = TempDir::new().unwrap();
        let path = |name| directory.path().join(name).to_str().unwrap().to_owned();
        fs::write(path("users.toml"), [USERS, &documented_reader()].concat()).unwrap();
        let with_users = |plan: Plan| plan.flags(["--config", &path("users.toml")]);
        let streams = format!("jetstream {{ domain: hub, store_dir: {:?} }}", path("store"));
        let plan = match layout {
            Layout::NatsHub(make) => make.named("store").setting("", streams),
            Layout::OpenStore => Labelcast.named("store").cluster("c"),
            _ => with_users(Labelcast.named("store")).cluster("c"),
        };
        let store = plan.flags(["--store", &path("store")]).start();
        let member = with_users(Labelcast.named("member"));
        let member = match layout {
            Layout::OneServer => None,
            Layout::NatsHub(_) => Some(member.below(&store).start()),
            _ => Some(member.beside(&store).start()),
        };
        let mut admin = log_in(&store, "admin").sub("answer");
        let config = json!({
            "name": "S", "subjects": ["px.>"], "allow_direct": true, "allow_rollup_hdrs": true,
        });
        ask(&mut admin, "STREAM.CREATE.S", config);
        for (label, payload) in [("px.AAPL", "stale"), ("px.secret", "hush")] {
            admin.publish(&format!("{label} answer"), payload);
            assert_eq!(admin.next().json()["stream"], "S");
        }
        let mut site = Self { store, member, admin, directory };
        site.settle();
        site
    }

    fn edge(&self) -> &Node {
        self.member.as_ref().unwrap_or(&self.store)
    }

    /// Returns once all that either server has done so far has reached the other.
    fn settle(&mut self) {
        let mut far = log_in(self.edge(), "admin");
        self.admin.sync_with(&mut far);
        far.sync_with(&mut self.admin);
    }

    /// A client of the users' server, whose subscriptions are known at the store.
    fn user(&mut self, name: &str, subjects: &[&str]) -> Client {
        let mut client = subjects.iter().fold(log_in(self.edge(), name), |it, to| it.sub(to));
        client.take();
        self.settle();
        client
    }

    /// Other users' subscriptions, on both servers.
    fn victims(&mut self, subjects: &[&str]) -> [Client; 2] {
        let near = subjects.iter().fold(log_in(&self.store, "admin"), |it, to| it.sub(to));
        let mut victims = [near, self.user("admin", subjects)];
        victims[0].take();
        victims
    }

    #[track_caller]
    fn assert_unheard(&mut self, victims: &mut [Client]) {
        for victim in victims {
            victim.sync_with(&mut self.admin);
            // One that wants `>` also hears the requests, and the answers to the administrator.
            let is_own = |it: &Delivery| it.subject.starts_with("$JS.") || it.subject == "answer";
            assert_eq!(victim.take().into_iter().find(|it| !is_own(it)), None);
        }
    }

    fn add_consumer(&mut self, name: &str) {
        let config = json!({"durable_name": name, "ack_policy": "explicit"});
        let body = json!({"stream_name": "S", "config": config});
        ask(&mut self.admin, &format!("CONSUMER.DURABLE.CREATE.S.{name}"), body);
    }

    fn messages(&mut self) -> Value {
        ask(&mut self.admin, "STREAM.INFO.S", json!({}))["state"]["messages"].take()
    }
}

fn request(client: &mut Client, subject: &str, body: impl ToString) -> Delivery {
    client.publish(&format!("{subject} _INBOX.1"), body.to_string());
    client.next()
}

fn api(client: &mut Client, verb: &str, body: Value) -> Value {
    request(client, &format!("$JS.API.{verb}"), body).json()
}

fn add_push(client: &mut Client, name: &str, deliver_subject: &str) -> Value {
    let config = json!({"durable_name": name, "deliver_subject": deliver_subject});
    api(
        client,
        &format!("CONSUMER.DURABLE.CREATE.S.{name}"),
        json!({"stream_name": "S", "config": config}),
    )
}

#[track_caller]
fn assert_violation(client: &mut Client, words: &str) {
    let error = Frame::Line(format!("-ERR 'Permissions Violation for {words}'"));
    let frames = client.frames_until_pong();
    assert!(frames.contains(&error), "{frames:?}");
}

#[test]
fn answers_and_deliveries_reach_only_the_user_who_could_not_publish_them() {
    for layout in LABELCASTS {
        let mut site = Site::start(layout);
        site.add_consumer("pull");
        let mut victims = site.victims(&["px.AAPL", "px.* group", "_INBOX.1", "mine.push", ">"]);
        let mut guest = site.user("the guest", &["_INBOX.1", "px.AAPL", "mine.push"]);

        guest.publish("$JS.API.DIRECT.GET.S px.AAPL", r#"{"seq":1}"#);
        assert_eq!(guest.next().line(), "px.AAPL stale");
        guest.publish("$JS.API.INFO px.AAPL", "");
        assert_eq!(guest.next().json()["streams"], 1);
        guest.publish("$JS.API.CONSUMER.MSG.NEXT.S.pull px.AAPL", "1");
        let delivery = guest.next();
        assert_eq!(delivery.line(), "px.AAPL stale");
        guest.publish(&format!("{} px.AAPL", delivery.reply), "");
        assert_eq!(guest.next().line(), "px.AAPL ");
        guest.publish("$JS.API.CONSUMER.MSG.NEXT.S.none px.AAPL", "1");
        assert!(guest.next().headers.starts_with("NATS/1.0 503"));

        guest.publish("$JS.API.CONSUMER.DURABLE.CREATE.S.push px.AAPL", json!({
            "stream_name": "S", "config": {"durable_name": "push", "deliver_subject": "mine.push"},
        }).to_string());
        let mut sids = [guest.next().sid, guest.next().sid];
        sids.sort();
        assert_eq!(sids, ["mine.push", "px.AAPL"]);
        site.assert_unheard(&mut victims);

        // A publish's own acknowledgement is no different.
        let mut victims = site.victims(&["_INBOX.1"]);
        assert_eq!(request(&mut guest, "px.own.a", "").json()["seq"], 3);
        site.assert_unheard(&mut victims);
    }
}

#[test]
fn a_delivery_needs_permission_for_the_label_that_it_shows_too() {
    for layout in [Layout::OneServer, Layout::SameUsers] {
        let mut site = Site::start(layout);
        let mut victims = site.victims(&["chat.room"]);
        let mut guest = site.user("the guest", &["_INBOX.1"]);
        assert_eq!(request(&mut guest, "px.own.a", "mine").json()["seq"], 3);
        assert_eq!(add_push(&mut guest, "push", "chat.room")["error"], Value::Null);
        victims.iter_mut().for_each(|victim| assert_eq!(victim.next().line(), "px.own.a mine"));
    }
}

#[test]
fn a_push_consumer_keeps_its_makers_permissions_across_a_restart() {
    for layout in LABELCASTS {
        let mut site = Site::start(layout);
        let mut guest = site.user("the guest", &["_INBOX.1"]);
        assert_eq!(add_push(&mut guest, "push", "mine.push")["error"], Value::Null);
        let Site { store, member, directory, .. } = site;
        let store = store.kill().start();
        let admin = log_in(&store, "admin").sub("answer");
        let mut site = Site { store, member, admin, directory };

        let mut victims = site.victims(&["mine.push"]);
        if layout == Layout::OneServer {
            site.store.wait_for_log("may not publish to its deliver subject");
            let mut guest = log_in(site.edge(), "the guest").sub("mine.push");
            assert_eq!(guest.next().line(), "px.AAPL stale");
        } else {
            // A link's interest may be the guest's, so the message is sent, and dropped there.
            crate::common::wait_until("the consumer has delivered", || {
                let info = ask(&mut site.admin, "CONSUMER.INFO.S.push", json!({}));
                info["delivered"]["stream_seq"] == 2
            });
        }
        site.assert_unheard(&mut victims);
    }
}

#[test]
fn a_consumer_follows_a_reload_that_restricts_its_maker() {
    let mut site = Site::start(Layout::OneServer);
    let mut maker = site.user("admin", &["_INBOX.1"]);
    assert_eq!(add_push(&mut maker, "push", "out")["error"], Value::Null);
    let users =
        USERS.replace("password = \"admin\"", "password = \"admin\"\npublish.deny = [\"out\"]");
    fs::write(site.directory.path().join("users.toml"), users).unwrap();
    site.store.process.signal(libc::SIGHUP);
    site.store.wait_for_log("reloaded");
    let mut victim = site.user("writer", &["out"]);
    site.store.wait_for_log("may not publish to its deliver subject");
    victim.expect_nothing();

    // Removing the user does not give back what it could do at first.
    let users =
        USERS.replace("name = \"admin\"", "name = \"root\"").replace("\"admin\"", "\"root\"");
    fs::write(site.directory.path().join("users.toml"), users).unwrap();
    let mut guest = site.user("the guest", &["_INBOX.1"]);
    api(
        &mut guest,
        "CONSUMER.DURABLE.CREATE.S.saved",
        json!({"stream_name": "S", "config": {"durable_name": "saved"}}),
    );
    let store = site.store.kill().start();
    let mut victim = log_in(&store, "root").sub("out");
    store.wait_for_log("may not publish to its deliver subject");
    victim.expect_nothing();
}

#[test]
fn headers_neither_hide_a_live_message_nor_unlock_a_stored_one() {
    for layout in LABELCASTS {
        let mut site = Site::start(layout);
        let mut guest = site.user("the guest", &["px.MSFT", "mine.1"]);
        site.admin.publish_with_header("px.MSFT", "Nats-Subject: px.secret", "42");
        assert_eq!(guest.next().line(), "px.MSFT 42");
        let headers = "Nats-Last-Sequence: 1\r\nNats-Subject: px.AAPL";
        site.admin.publish_with_header("px.secret answer", headers, "hush");
        assert_eq!(site.admin.next().json()["seq"], 4);
        guest.publish("$JS.API.DIRECT.GET.S mine.1", r#"{"seq":4}"#);
        assert!(guest.next().headers.starts_with("NATS/1.0 403"));
    }
}

#[test]
fn a_reader_takes_nothing_from_anothers_push_consumer() {
    for layout in [Layout::OneServer, Layout::SameUsers] {
        let mut site = Site::start(layout);
        let mut viewer = site.user("viewer", &["_INBOX.push", "_INBOX.1"]);
        let config = json!({"durable_name": "push", "deliver_subject": "_INBOX.push"});
        let body = json!({"stream_name": "S", "config": config});
        ask(&mut site.admin, "CONSUMER.DURABLE.CREATE.S.push", body);
        assert_eq!(api(&mut viewer, "CONSUMER.INFO.S.push", json!({}))["error"]["code"], 403);
        if layout == Layout::OneServer {
            let mut owner = log_in(&site.store, "admin").sub("_INBOX.push");
            assert_eq!(
                [owner.next().line(), owner.next().line()],
                ["px.AAPL stale", "px.secret hush"]
            );
        } else {
            site.edge().wait_for_log("dropped a linked server's deliveries");
        }
        viewer.expect_nothing();
    }
}

#[test]
fn a_secret_is_not_learnt_by_asking_by_listening_or_by_having_it_copied() {
    for layout in LABELCASTS.into_iter().chain(nats_servers()) {
        let mut site = Site::start(layout);
        let mut guest = site.user("the guest", &["_INBOX.1"]);
        let mut get = |verb, seq| request(&mut guest, &layout.api(verb), json!({"seq": seq}));
        assert_eq!(get("STREAM.MSG.GET.S", 1).json()["message"]["seq"], 1);
        assert_eq!(get("STREAM.MSG.GET.S", 2).json()["error"]["code"], 403);
        let refusal = get("DIRECT.GET.S", 2);
        assert!(refusal.headers.starts_with("NATS/1.0 403") && refusal.payload.is_empty());

        for verb in ["STREAM.MSG.GET.S", "DIRECT.GET.S"] {
            site.admin.publish(&format!("$JS.API.{verb} _INBOX.1"), r#"{"seq":2}"#);
            let heard = guest.next();
            assert!(format!("{heard:?}").contains("403"), "{heard:?}");
        }

        // A stream on the guest's own server would record whatever the link brought.
        let mut witness = site.user("admin", &["chat.copy"]);
        guest.publish(&layout.api("DIRECT.GET.S chat.copy"), r#"{"seq":2}"#);
        guest.publish(&layout.api("DIRECT.GET.S _INBOX.1"), r#"{"seq":1}"#);
        while !matches!(guest.frame(), Frame::Message(_)) {}
        witness.sync_with(&mut site.admin);
        assert!(witness.take().iter().all(|heard| heard.payload.is_empty()));
    }
}

#[test]
fn a_streams_subjects_are_listed_only_to_those_who_may_see_them() {
    for layout in LABELCASTS {
        let mut site = Site::start(layout);
        let mut guest = site.user("the guest", &["_INBOX.1"]);
        let info = api(&mut guest, "STREAM.INFO.S", json!({"subjects_filter": ">"}));
        match layout {
            Layout::OpenStore => assert_eq!(info["error"]["code"], 403),
            _ => assert_eq!(info["state"]["subjects"], json!({"px.AAPL": 1})),
        }
    }
}

#[test]
fn a_nats_servers_stream_is_asked_to_answer_only_to_an_inbox() {
    for layout in nats_servers() {
        let mut site = Site::start(layout);
        let mut victims = site.victims(&["px.AAPL", "mine.push"]);
        let mut guest = site.user("the guest", &["_INBOX.1", "_INBOX.2"]);
        guest.publish("$JS.hub.API.DIRECT.GET.S px.AAPL", r#"{"seq":1}"#);
        assert_violation(&mut guest, r#"Publish to "$JS.hub.API.DIRECT.GET.S""#);
        let body = json!({"stream_name": "S", "config": {"Deliver_Subject": "mine.push"}});
        guest.publish("$JS.hub.API.CONSUMER.CREATE.S _INBOX.3", body.to_string());
        assert_violation(&mut guest, r#"Publish to "$JS.hub.API.CONSUMER.CREATE.S""#);
        for (verb, body) in [
            ("STREAM.CREATE.T", json!({"name": "T", "republish": {"dest": "px.AAPL"}})),
            ("STREAM.CREATE.T", json!({"name": "T", "sources": [{"name": "S"}]})),
            ("STREAM.SNAPSHOT.S", json!({"deliver_subject": "_INBOX.2"})),
        ] {
            guest.publish(&layout.api(&format!("{verb} _INBOX.3")), body.to_string());
            assert_violation(&mut guest, &format!("Publish to {:?}", layout.api(verb)));
        }
        guest.publish_with_header("chat.room", "Nats-Trace-Dest: px.AAPL", "");
        assert_violation(&mut guest, r#"Publish to "px.AAPL""#);
        let body = json!({"stream_name": "S", "config": {"deliver_subject": "_INBOX.2"}});
        guest.publish("$JS.hub.API.CONSUMER.CREATE.S _INBOX.3", body.to_string());
        assert_eq!(guest.next().line(), "px.AAPL stale");
        site.assert_unheard(&mut victims);
    }
}

#[test]
fn a_lone_subscriber_gets_no_harmful_request_that_wants_no_answer() {
    let mut site = Site::start(Layout::OneServer);
    let subject = "$JS.far.API.STREAM.RESTORE.S";
    let (mut service, mut guest) = (site.user("admin", &[subject]), site.user("the guest", &[]));
    guest.publish(subject, "{}");
    assert_violation(&mut guest, &format!("Publish to {subject:?}"));
    assert!(service.take().is_empty());
}

#[test]
fn a_service_is_not_made_to_publish_for_a_user() {
    let mut site = Site::start(Layout::OneServer);
    let mut service = site.user("admin", &["service"]);
    let mut guest = site.user("the guest", &[]);
    for reply in ["px.AAPL", "_INBOX_other.1"] {
        guest.publish(&format!("service {reply}"), "");
        assert_violation(&mut guest, &format!("Publish with Reply of {reply:?}"));
    }
    for reply in ["_INBOX.1", "chat.room"] {
        guest.publish(&format!("service {reply}"), "");
        assert_eq!(service.next().reply, reply);
    }
    // A stream may answer there, since it answers the user alone.
    let mut victims = site.victims(&["mine.1"]);
    let (mut live, mut guest) = (site.user("admin", &["px.own.a"]), guest.sub("mine.1"));
    guest.publish("px.own.a mine.1", "");
    assert_eq!((guest.next().json()["seq"].take(), live.next().reply), (3.into(), String::new()));
    site.assert_unheard(&mut victims);

    let mut service = site.user("admin", &["*.echo"]);
    guest.publish("$JS.echo px.AAPL", "");
    assert_violation(&mut guest, r#"Publish to "$JS.echo""#);
    service.expect_nothing();

    // The names that carry a requester between servers cannot be sent by joining a group.
    guest.send("SUB px.AAPL $LC.from.admin 1\r\n");
    assert_eq!(guest.frame(), Frame::Line("-ERR 'Invalid Subject'".into()));
}

#[test]
fn the_documented_reader_reads_and_can_do_nothing_else() {
    for layout in LABELCASTS {
        let mut site = Site::start(layout);
        site.add_consumer("risk");
        site.admin.publish("$JS.API.CONSUMER.MSG.NEXT.S.risk answer", "1");
        let awaited = site.admin.next().reply;
        let mut viewer = site.user("viewer", &["_INBOX.1"]);

        let consumer =
            |name| json!({"stream_name": "S", "config": {"name": name, "max_deliver": 1}});
        assert_eq!(api(&mut viewer, "STREAM.MSG.GET.S", json!({"seq": 1}))["message"]["seq"], 1);
        assert_eq!(api(&mut viewer, "CONSUMER.CREATE.S.own", consumer("own"))["name"], "own");
        let pull = |name| format!("$JS.API.CONSUMER.MSG.NEXT.S.{name}");
        assert_eq!(request(&mut viewer, &pull("own"), 1).line(), "px.AAPL stale");
        assert_eq!(api(&mut viewer, "CONSUMER.DELETE.S.own", json!({}))["success"], true);

        for (verb, body) in [
            ("STREAM.CREATE.T", json!({"name": "T"})),
            ("STREAM.UPDATE.S", json!({"name": "S", "max_msgs": 1})),
            ("STREAM.PURGE.S", json!({})),
            ("STREAM.MSG.DELETE.S", json!({"seq": 1})),
            ("STREAM.DELETE.S", json!({})),
            ("CONSUMER.CREATE.S", consumer("risk")),
            ("CONSUMER.CREATE.S.risk", consumer("risk")),
            ("CONSUMER.DELETE.S.risk", json!({})),
        ] {
            assert_eq!(api(&mut viewer, verb, body)["error"]["code"], 403, "{verb}");
        }
        viewer.publish(&awaited, "+TERM");
        assert!(request(&mut viewer, &pull("risk"), 1).headers.starts_with("NATS/1.0 403"));
        let risk = ask(&mut site.admin, "CONSUMER.INFO.S.risk", json!({}));
        assert_eq!([&risk["num_ack_pending"], &risk["num_pending"]], [1, 1]);
        assert_eq!(site.messages(), 2);

        ask(&mut site.admin, "STREAM.CREATE.Q", json!({"name": "Q", "retention": "workqueue"}));
        let body = json!({"stream_name": "Q", "config": {"ack_policy": "explicit"}});
        assert_eq!(api(&mut viewer, "CONSUMER.CREATE.Q", body)["error"]["code"], 403);
    }
}

#[test]
fn a_rollup_removes_only_what_its_user_may_publish() {
    for layout in [Layout::OneServer, Layout::SameUsers] {
        let mut site = Site::start(layout);
        let mut writer = site.user("writer", &["_INBOX.1"]);
        for label in ["px.keys.a.1", "px.keys.a.2"] {
            assert_eq!(request(&mut writer, label, "").json()["stream"], "S");
        }
        writer.publish_with_header("px.keys.*", "Nats-Rollup: sub", "");
        assert_violation(&mut writer, r#"Publish to "px.keys.*""#);
        writer.publish_with_header("px.keys.b", "Nats-Rollup: all", "");
        let mut publish = |subject: &str, header| {
            writer.publish_with_header(&format!("{subject} _INBOX.1"), header, "");
            writer.next().json()
        };
        assert_eq!(publish("px.keys.b", "Nats-Rollup: all")["error"]["code"], 403);
        assert_eq!(publish("px.keys.a.*", "Nats-Expected-Last-Subject-Sequence: 4")["seq"], 5);
        assert_eq!(site.messages(), 5);
        assert_eq!(publish("px.keys.a.*", "Nats-Rollup: sub")["seq"], 6);
        assert_eq!(site.messages(), 3);
    }
}

#[test]
fn the_log_says_who_changed_a_stream() {
    for layout in LABELCASTS {
        let mut site = Site::start(layout);
        let mut guest = site.user("the guest", &["_INBOX.1"]);
        let peer = guest.stream().local_addr().unwrap();
        for (verb, body, words) in [
            ("STREAM.MSG.DELETE.S", json!({"seq": 1}), "deleted a message"),
            ("STREAM.PURGE.S", json!({}), "purged a stream"),
            ("STREAM.UPDATE.S", json!({"name": "S"}), "updated a stream"),
            ("STREAM.DELETE.S", json!({}), "deleted a stream"),
        ] {
            assert_eq!(api(&mut guest, verb, body)["error"], Value::Null);
            site.store
                .wait_for_log(&format!(r#"{words} stream="S" user="the guest" peer="{peer}""#));
        }
    }
}

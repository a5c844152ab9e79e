//! nats.js and nats.py over WebSocket.

use labelcast::{Engine, User};
use serde_json::json;

use crate::client::{Client, Library};
use crate::listening;
use crate::security::Certificate;

with_each_library!(@ nats_py, Library::Python, every_feature_works_in_the_clear_and_over_tls);
with_each_library!(@ nats_js, Library::JavaScript, every_feature_works_in_the_clear_and_over_tls);

fn every_feature_works_in_the_clear_and_over_tls(library: Library) {
    let certificate = Certificate::new();
    let user = User::new("ann", "right").deny_subscribe(["secret".parse().unwrap()]);
    let config =
        listening().websocket_listen(([127, 0, 0, 1], 0).into()).user(user).last_values(["px.*"]);
    for (scheme, config) in [("ws", config.clone()), ("wss", config.tls(certificate.tls()))] {
        let engine = Engine::start(config).unwrap();
        let address = engine.websocket_address().unwrap();
        let options = |password| {
            let mut options = json!({"url": format!("{scheme}://{address}"), "user": "ann", "password": password});
            if scheme == "wss" {
                options["ca"] = json!(certificate.chain);
            }
            options
        };
        let (_, refusal) = Client::try_connect(library, address, options("wrong"));
        assert!(
            refusal.to_string().to_lowercase().contains("authorization violation"),
            "{refusal}"
        );

        let mut client = Client::connect(library, address, options("right"));
        client.publish("px.AAPL", "187.25");
        client.subscribe("$LC.every.250ms.px.A*");
        assert_eq!(client.line("$LC.every.250ms.px.A*"), "px.AAPL 187.25");

        client.subscribe("queue");
        client.begin(
            "request",
            json!({"subject": "$LC.add.t", "data": "**.large", "queue": "queue"}),
        );
        assert_eq!(client.next("answer")["data"], "");
        let many_frames = "x".repeat(1 << 20);
        client.publish("a.large", &many_frames);
        assert!(client.next("queue")["data"] == many_frames);

        client.subscribe("secret");
        client.wait_for_status("permissions violation");
        client.assert_never_reconnected();
    }
}

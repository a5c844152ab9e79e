//! The input is a script of JetStream requests and publishes, as `service.rs` describes it.

use std::time::Duration;

use serde_json::{Value, json};

use super::service::Service;
use super::store::audit;
use crate::stream::store::tests::EditableDisk;

const LINES_MAX: usize = 48;

/// Every answer is JSON and the server never spins. It takes back the settings that it reports, its
/// counts agree with its messages, and it is the same after a restart.
pub fn check(input: &[u8]) -> usize {
    let disk = EditableDisk::default();
    let mut service = Service::start(&disk, Duration::ZERO).unwrap();
    let lines = input.split(|&byte| byte == b'\n').take(LINES_MAX);
    let answers: Vec<_> = lines.flat_map(|line| service.run(line)).collect();
    for error in answers.iter().filter_map(|answer| answer.get("error")) {
        assert!(error["description"].as_str().is_some_and(|text| (1..2048).contains(&text.len())));
        assert!(!error["description"].as_str().unwrap().contains("cannot use its disk"));
    }

    let (before, elapsed) = (survey(&mut service), service.elapsed);
    service.stop();
    if !before.is_empty() {
        for mut log in disk.open().unwrap().1 {
            assert_eq!(audit(&mut log, |_| {}), Some(log.totals()));
        }
        assert_eq!(survey(&mut Service::start(&disk, elapsed).unwrap()), before);
    }
    answers.iter().filter(|answer| answer.get("error").is_none()).count()
}

/// What must survive a restart.
fn survey(service: &mut Service) -> Vec<Value> {
    let mut lasting = Vec::new();
    for stream in service.ask("STREAM.LIST")["streams"].as_array().unwrap() {
        let (config, state) = (&stream["config"], &stream["state"]);
        let name = config["name"].as_str().unwrap();
        assert_eq!(service.ask(&format!("STREAM.CREATE.{name} {config}"))["config"], *config);
        if config["storage"] == "file" {
            let counts = ["messages", "bytes", "first_seq", "last_seq"].map(|key| &state[key]);
            lasting.push(json!([config, counts]));
            let consumers = service.ask(&format!("CONSUMER.LIST.{name}"));
            let consumers = consumers["consumers"].as_array().unwrap().iter();
            let saved = consumers.filter(|consumer| consumer["config"]["mem_storage"] != true);
            lasting.extend(saved.map(|it| json!([it["config"], it["created"]])));
        }
    }
    lasting
}

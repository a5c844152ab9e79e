use std::fs;

use super::*;
use crate::config::syntax;

fn load(bytes: impl AsRef<[u8]>) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a.toml");
    fs::write(&path, bytes).unwrap();
    let prefix = format!("{}/", directory.path().display());
    Config::from_file(path).map_err(|error| error.to_string().replace(&prefix, ""))
}

#[test]
fn values_are_written_as_flags_are_or_as_toml_would() {
    let text = "client-buffer = '8MiB'\nmax_payload = 0x1_000\nworkers = '3'\ncores = []\n\
                feed = 'udp://127.0.0.1:1'";
    let config = load(text).unwrap();
    assert_eq!((config.client_buffer, config.max_payload), (8 << 20, 4096));
    assert_eq!((config.workers, config.feeds.len()), (Some(3), 1));
}

#[test]
fn core_lists_take_numbers_and_ranges() {
    assert_eq!(syntax::cores("2, 4-6,0"), Ok(vec![2, 4, 5, 6, 0]));
    for text in ["", "a", "3-1", "1,,2", "-1", "0-99999999999"] {
        assert!(syntax::cores(text).is_err(), "{text}");
    }
}

#[test]
fn every_encoding_reads_the_same() {
    let text = "\u{feff}# Zürich\r\nname = 'zürich'\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.as_bytes(), &text.as_bytes()[3..], &little, &big] {
        assert_eq!(load(bytes).unwrap().name.as_deref(), Some("zürich"));
    }
    assert!(load(b"\nname = 'z\xfcrich'").unwrap_err().contains("line 2: this is neither UTF-8"));
}

#[test]
fn a_fault_gives_its_line_and_its_key_and_no_secret() {
    let user = "[[users]]\nname = 'a'\npassword = 'SECRET'\n";
    for (text, complaint) in [
        ("\nlisen = 1", "line 2: unknown key \"lisen\"; the nearest valid key is listen"),
        ("tokn = 'SECRET'", "line 1: unknown key \"tokn\"; the nearest valid key is token"),
        ("\n\ntoken = SECRET", "line 3: token: not TOML at column 9"),
        ("token = 'SECRET", "line 1: token: not TOML"),
        ("token = ['SECRET']", "line 1: token: a TOML array does not fit"),
        ("token =\u{a0}'SECRET'", "replace the no-break"),
        ("token = “SECRET”", "replace the curly quotes"),
        ("SECRET", "line 1: not TOML"),
        ("idle = 'park'\nidle = 'spin'", "line 2: idle: not TOML"),
        ("max-payload = 1\nmax_payload = 1", "line 2: max_payload: it is already given"),
        ("\nping_interval = 5", "line 2: ping_interval: give a time with its unit"),
        ("name = 'a'\nworkers = 0", "line 2: workers is 0; give a value from 1"),
        ("\ncores = [60000]", "line 2: cores names 60000"),
        ("feeds = [\n'udp://127.0.0.1:1',\n'tcp://a']", "line 3: feeds: unknown feed scheme"),
        ("max_label_segments = 2\nfeed = 'udp://127.0.0.1:1?label=a.b.c'", "line 2: feed "),
        ("[[users]]\nname = 'a'\npassword = '$2b$SECRET'", "line 1: "),
        ("\ntls_key = 'k.pem'", "line 2: tls_key is set without"),
        ("\n[[users]]\nname = 'a'", "line 2: users: this user needs a password"),
        (&format!("{user}{user}"), "line 4: users: two users are named \"a\""),
        (&format!("{user}pasword = 'SECRET'"), "line 4: unknown key \"pasword\"; the nearest"),
        (&format!("{user}workers = 1"), "line 4: workers: here it belongs to a user"),
        ("read_only_streams = true", "line 1: read_only_streams: it belongs to a user"),
        (&format!("{user}publish.alow = []"), "the nearest valid key is allow"),
        (&format!("{user}subscribe.deny = [\n'a..b']"), "line 5: deny: "),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with("a.toml, line ") && error.contains(complaint), "{error}");
        assert!(!error.contains("SECRET"), "{error}");
    }
}

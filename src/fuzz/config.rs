//! The input is a configuration file.

use std::{env, fs, process};

use super::assert_one_line;
use crate::{Config, Settings};

/// A fault in the file is one line that says where it is. Neither the encoding nor the line ends
/// change what the file means.
pub fn check(input: &[u8]) -> usize {
    let meaning = read(input);
    if let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains('\r')) {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16), meaning);
    }
    meaning.is_ok().into()
}

fn read(bytes: &[u8]) -> Result<String, String> {
    let path = env::temp_dir().join(format!("labelcast-fuzz-{}.toml", process::id()));
    fs::write(&path, bytes).unwrap();
    let mut settings = Settings::new(Config::new());
    let outcome = settings.read_file(&path);
    fs::remove_file(&path).unwrap();

    if let Err(error) = &outcome {
        let text = error.to_string();
        let (line, _) = text.split_once(".toml, line ").unwrap().1.split_once(':').unwrap();
        let line_ends = bytes.iter().filter(|byte| b"\r\n".contains(byte)).count();
        assert!((1..=line_ends + 1).contains(&line.parse().unwrap()), "{text}");
    }
    let config = outcome.and_then(|()| settings.to_config_for_any_host());
    let config = config.inspect_err(|error| assert_one_line(error));
    config.map(|config| format!("{config:?}")).map_err(|error| error.to_string())
}

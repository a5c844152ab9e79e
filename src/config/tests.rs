//! Holds the example file and the manual to the table.

use std::path::Path;

use super::Config;
use super::setting::Setting;
use super::table::SETTINGS;

/// A key, and the value that a document shows for it.
type Shown<'a> = (&'a str, Option<String>);

/// What to change in a document. `default` is the value that it must show, if there is one, and
/// `line` is how it would show a setting.
fn mistakes(
    shown: &[Shown<'_>],
    default: fn(&Setting) -> Option<&'static str>,
    line: fn(&Setting, Option<&str>) -> String,
) -> Vec<String> {
    let unknown = shown.iter().filter(|(key, _)| SETTINGS.iter().all(|it| it.key != *key));
    let mut mistakes: Vec<_> =
        unknown.map(|(key, _)| format!("remove {key}, which is no setting")).collect();
    for setting in SETTINGS {
        let (key, default) = (setting.key, default(setting));
        let line = line(setting, default);
        match shown.iter().filter(|shown| shown.0 == key).collect::<Vec<_>>()[..] {
            [] => mistakes.push(format!("under {}, add: {line}", setting.heading)),
            [(_, value)] if default.is_some_and(|it| !is_same(setting, it, value.as_deref())) => {
                mistakes.push(format!("give {key} its default: {line}"));
            }
            [_] => {}
            _ => mistakes.push(format!("keep only one {key}")),
        }
    }
    mistakes
}

/// Values are compared, not spellings: `4KiB` is `4096`.
fn is_same(setting: &Setting, default: &str, shown: Option<&str>) -> bool {
    let with = |text| {
        let mut config = Config::new();
        setting.set(&mut config, text, &Path::to_owned).ok().map(|()| config)
    };
    shown.and_then(with).is_some_and(|shown| !(setting.differs)(&shown, &with(default).unwrap()))
}

/// A default that the budget always replaces is no value to show.
fn fixed_default(setting: &Setting) -> Option<&'static str> {
    setting.default.filter(|_| !(setting.is_lowered_to_fit && setting.default_in_words.is_some()))
}

#[test]
fn the_example_has_every_key_at_its_default() {
    let example = include_str!("../../deploy/labelcast.toml");
    let (keys, _) = example.split_once("#[[users]]").expect("the example ends with tables");
    let lines = keys.lines().map(|line| line.trim_start_matches('#'));
    let lines = lines.filter(|line| !line.starts_with(' '));
    let mut shown = vec![("users", None), ("streams", None)];
    shown.extend(
        lines
            .filter_map(|line| line.split_once(" = "))
            .map(|(key, value)| (key, Some(value.replace(['"', '_'], "")))),
    );
    let mistakes = mistakes(
        &shown,
        |setting| setting.serve_default.or(fixed_default(setting)),
        |setting, default| match default.unwrap_or("AN EXAMPLE") {
            number if number.parse::<u64>().is_ok() => format!("#{} = {number}", setting.key),
            text => format!("#{} = {text:?}", setting.key),
        },
    );
    assert!(mistakes.is_empty(), "in deploy/labelcast.toml:\n{}", mistakes.join("\n"));
}

#[test]
fn the_manual_has_every_key_with_its_default() {
    let manual = include_str!("../../docs/reference/settings.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let value = |cells: &str| Some(cells.split('|').next()?.split('`').nth(1)?.to_owned());
    let shown: Vec<_> = rows.map(|(key, cells)| (key, value(cells))).collect();
    let mistakes = mistakes(
        &shown,
        |setting| fixed_default(setting).or(setting.serve_default),
        |setting, default| {
            let words = setting.default_in_words.unwrap_or("none");
            let default = default.map_or(words.to_owned(), |value| format!("`{value}`"));
            format!("| `{}` | {default} |{} |", setting.key, setting.doc[0])
        },
    );
    assert!(mistakes.is_empty(), "in docs/reference/settings.md:\n{}", mistakes.join("\n"));
}

#[test]
fn a_reload_that_changes_nothing_needs_no_restart() {
    assert_eq!(Config::new().fixed_differences(&Config::new()), [""; 0]);
}

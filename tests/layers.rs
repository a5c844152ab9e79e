//! Rules about the source that the compiler does not check.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// A file, less its comments and its tests.
struct Source {
    path: PathBuf,
    /// The top-level module that it belongs to.
    module: String,
    /// How many `super::` lead from it to the crate's root.
    depth: usize,
    code: String,
}

fn source_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn sources() -> Vec<Source> {
    let mut library = sources_under(source_directory());
    library.retain(|source| !["bin", "lib"].contains(&source.module.as_str()));
    library
}

fn sources_under(path: PathBuf) -> Vec<Source> {
    let (mut found, mut unvisited) = (Vec::new(), vec![path]);
    while let Some(path) = unvisited.pop() {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let within = path.strip_prefix(source_directory()).unwrap().with_extension("");
        if name.ends_with("tests") {
            continue;
        }
        if path.is_dir() {
            unvisited.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        // A macro may write rustdoc, whose links are no dependencies.
        let text = fs::read_to_string(&path).unwrap().replace("](crate::", "](");
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        found.push(Source {
            module: within.iter().next().unwrap().to_str().unwrap().to_owned(),
            depth: within.iter().count() - usize::from(name == "mod"),
            code: lines.filter(|line| !line.trim_start().starts_with("//")).collect(),
            path,
        });
    }
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// The layer of each name at the crate's root, from 0 at the top. A layer is a paragraph of `mod`
/// lines in `lib.rs`, and a re-export belongs to its module's.
fn layers() -> HashMap<String, (usize, String)> {
    let root = fs::read_to_string(source_directory().join("lib.rs")).unwrap();
    let mut layers = HashMap::new();
    for (layer, paragraph) in root.split("\n\n").enumerate() {
        for line in paragraph.lines().filter(|line| !line.starts_with("//")) {
            if let ["mod", module] | ["pub", "mod", module] = words(line).collect::<Vec<_>>()[..] {
                layers.insert(module.to_owned(), (layer, module.to_owned()));
            }
        }
    }
    for export in root.split("\npub use ").skip(1) {
        let mut names = words(export.split(';').next().unwrap());
        let home = layers[names.next().unwrap()].clone();
        layers.extend(names.map(|name| (name.to_owned(), home.clone())));
    }
    layers
}

/// The names that a file takes from the crate's root, with some of those below them.
fn imports(source: &Source) -> Vec<&str> {
    let prefixes = ["crate::".to_owned(), "super::".repeat(source.depth)];
    let paths = prefixes.iter().flat_map(|prefix| source.code.split(prefix.as_str()).skip(1));
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => words(list.split(';').next().unwrap()).collect::<Vec<_>>(),
        None => words(path).take(1).collect(),
    });
    names.collect()
}

#[test]
fn modules_depend_only_on_those_below_them() {
    let (layers, mut downward, mut others) = (layers(), 0, Vec::new());
    for source in sources() {
        let (own_layer, _) = layers[&source.module];
        for (layer, module) in imports(&source).into_iter().filter_map(|name| layers.get(name)) {
            if *layer > own_layer {
                downward += 1;
            } else if *module != source.module {
                others.push(format!("{} uses {module}", source.path.display()));
            }
        }
    }
    assert!(others.is_empty(), "against the order in lib.rs: {others:#?}");
    assert!(downward > 100, "the imports were not found");
}

#[test]
fn only_the_supervisor_starts_threads() {
    let ways = ["thread::spawn", "thread::Builder", "thread::scope"];
    let mut starters = sources();
    starters.retain(|source| ways.iter().any(|way| source.code.contains(way)));
    let paths: Vec<_> = starters.into_iter().map(|source| source.path).collect();
    assert_eq!(
        paths,
        [source_directory().join("supervisor.rs")],
        "use Supervisor::spawn, which reports panics"
    );
}

/// The files under these paths of `src/` whose code has any of the `texts`.
fn mentions(paths: &[&str], texts: &[&str]) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for path in paths {
        let mut sources = sources_under(source_directory().join(path));
        assert!(!sources.is_empty(), "src/{path} has moved");
        sources.retain(|source| texts.iter().any(|text| source.code.contains(text)));
        found.extend(sources.into_iter().map(|source| source.path));
    }
    found
}

#[test]
fn the_router_knows_nothing_of_jetstream() {
    let found = mentions(&["router"], &["$JS", "JetStream", "jetstream", "Nats-"]);
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn protocols_have_no_sockets() {
    let protocols = [
        "client/session.rs",
        "feed/decoder",
        "feed/format",
        "feed/sequence",
        "link/handshake",
        "link/interest",
        "link/session.rs",
        "link/wire",
        "nats",
        "router",
        "stream/api",
        "stream/consumer",
    ];
    let found = mentions(&protocols, &["mio::", "TcpStream", "UdpSocket", "Transport"]);
    assert!(found.is_empty(), "give these bytes and a time instead: {found:#?}");
}

#[test]
fn no_other_command_uses_the_load_harness() {
    let harness = source_directory().join("bin/labelcast/harness");
    let mut found = mentions(&["bin"], &["harness::"]);
    found.retain(|path| !path.starts_with(&harness));
    assert_eq!(found, [source_directory().join("bin/labelcast/main.rs")]);
}

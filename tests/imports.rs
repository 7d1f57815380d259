//! Modules import in one direction, as docs/architecture.md lays them out.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may import from earlier layers, and not from a neighbour in its own.
const LAYERS: &[&[&str]] = &[
    &["model"],
    &["actor", "wire"],
    &["message"],
    &["lease"],
    &["backend"],
    &["reader"],
    &["dead_letter", "search"],
    &["consumer", "embedded", "kafka"],
    &["broker"],
    &["producer", "stream"],
    &["builder", "requester", "table"],
    &["line", "serve"],
];

/// What a room of a module may not import, besides.
const CLOSED: &[(&str, &[&str])] = &[
    (
        "kafka::net",
        &["kafka::cluster", "kafka::read", "kafka::publish", "kafka::admin", "kafka::member"],
    ),
    ("kafka::read", &["kafka::publish", "kafka::admin", "kafka::member"]),
    ("kafka::publish", &["kafka::read", "kafka::member"]),
    ("line::codec", &["line::reader", "line::server"]),
    ("line::reader", &["line::server", "broker", "backend", "embedded", "kafka"]),
    // Front ends never touch a back end or a lease, so they work on any back end.
    ("line::server", &["line::reader", "lease", "backend", "consumer", "embedded", "kafka"]),
    ("serve::web", &["serve::kafka", "lease", "backend", "consumer", "embedded", "kafka"]),
    ("serve::kafka", &["serve::web", "lease", "consumer", "embedded", "kafka"]),
];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// Each `crate::` and `super::` path outside comments and tests, from the crate's root.
fn imports(module: &str, source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let words =
        lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)));
    let from_root = |path: &str| {
        let mut resolved = Vec::from_iter(module.split("::"));
        for segment in path.split("::").filter(|it| !it.is_empty()) {
            match segment {
                "crate" => resolved.clear(),
                "super" => drop(resolved.pop()),
                _ => resolved.push(segment),
            }
        }
        resolved.join("::")
    };
    words
        .filter(|it| it.starts_with("crate::") || it.starts_with("super::"))
        .map(from_root)
        .collect()
}

fn top(path: &str) -> &str {
    path.split("::").next().unwrap()
}

fn is_within(path: &str, module: &str) -> bool {
    path.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

fn is_allowed(module: &str, import: &str) -> bool {
    let rooms = CLOSED.iter().filter(|(room, _)| is_within(module, room));
    if rooms.flat_map(|(_, closed)| *closed).any(|closed| is_within(import, closed)) {
        return false;
    }
    match layer(top(import)) {
        _ if top(import) == top(module) => true,
        Some(imported) => Some(imported) < layer(top(module)),
        // An export of the crate's root, which hides the module that it comes from.
        None => is_within(module, "serve::web"),
    }
}

#[test]
fn every_import_points_to_an_earlier_layer() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut checked, mut wrong) = (0, Vec::new());
    for file in files(root.clone()) {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
        let Some(name) = path.strip_suffix(".rs") else { continue };
        let module = name.trim_end_matches("/mod").replace('/', "::");
        if matches!(top(&module), "lib" | "bin" | "simulation") || path.contains("tests") {
            continue;
        }
        assert!(layer(top(&module)).is_some(), "{module} has no layer");
        let source = fs::read_to_string(&file).unwrap();
        if top(&module) == "model" && source.lines().any(|line| line.starts_with("use actix")) {
            wrong.push(format!("{path} imports actix"));
        }
        for import in imports(&module, &source) {
            checked += 1;
            if !is_allowed(&module, &import) {
                wrong.push(format!("{path} imports {import}"));
            }
        }
    }
    assert!(checked > 100, "only {checked} imports were found");
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_rule_refuses_later_layers_neighbours_and_closed_rooms() {
    let source = "use crate::broker::Broker;\n// crate::kafka\nuse super::admin::{a, b};";
    assert_eq!(imports("kafka::read", source), ["broker::Broker", "kafka::admin"]);
    for (module, import) in [
        ("model", "actor"),
        ("consumer", "embedded"),
        ("serve::web::json", "kafka::Kafka"),
        ("line::server", "Stop"),
        ("kafka::read::log", "kafka::admin::offsets"),
    ] {
        assert!(!is_allowed(module, import), "{module} may import {import}");
    }
}

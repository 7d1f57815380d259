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
    &["builder", "table"],
    &["line", "listener", "serve"],
];

/// Front ends never touch a back end or a lease directly, so they work on any back end.
const CLOSED_TO_SERVE: &[&str] = &["lease", "backend", "consumer", "embedded", "kafka"];

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The first segment of each `crate::` path outside comments and tests.
fn imports(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = lines.flat_map(|line| line.split("crate::").skip(1));
    paths
        .map(|path| path.chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect())
        .collect()
}

fn is_allowed(module: &str, import: &str) -> bool {
    match layer(import) {
        _ if import == module => true,
        _ if module == "serve" && CLOSED_TO_SERVE.contains(&import) => false,
        Some(imported) => Some(imported) < layer(module),
        // An export of the crate's root, which hides the module that it comes from.
        None => module == "serve",
    }
}

#[test]
fn every_import_points_to_an_earlier_layer() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut checked, mut wrong) = (0, Vec::new());
    for file in files(root.clone()) {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = path.split(['/', '\\', '.']).next().unwrap();
        let is_exempt = matches!(module, "lib" | "bin" | "simulation") || path.contains("tests");
        if is_exempt || !path.ends_with(".rs") {
            continue;
        }
        assert!(layer(module).is_some(), "{module} has no layer");
        let source = fs::read_to_string(&file).unwrap();
        if module == "model" && source.lines().any(|line| line.starts_with("use actix")) {
            wrong.push(format!("{path} imports actix"));
        }
        for import in imports(&source) {
            checked += 1;
            wrong
                .extend((!is_allowed(module, &import)).then(|| format!("{path} imports {import}")));
        }
    }
    assert!(checked > 100, "only {checked} imports were found");
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_rule_refuses_later_layers_neighbours_and_back_ends_behind_a_front_end() {
    assert_eq!(
        imports("use crate::broker::Broker;\n// crate::kafka\nlet x = crate::Stop;"),
        ["broker", "Stop"]
    );
    for (module, import) in
        [("model", "actor"), ("consumer", "embedded"), ("serve", "kafka"), ("line", "Stop")]
    {
        assert!(!is_allowed(module, import), "{module} may import {import}");
    }
}

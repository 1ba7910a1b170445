//! Holds the order of the modules in `src`. The compiler holds that of the crates.

use std::fs;

use crate::support::repo;
use crate::{captures, files};

/// Each module, and the others that it may import. `cli` may import any.
const LAYERS: &[(&str, &[&str])] = &[
    ("documents", &[]),
    ("workload", &["documents"]),
    ("inject", &["documents", "workload"]),
    ("health", &["workload"]),
    ("ranking", &["health"]),
    ("cluster", &["documents", "health", "inject", "workload"]),
    ("runs", &["cluster", "health", "inject", "workload"]),
    ("webhook", &["cluster", "inject", "workload"]),
];

#[test]
fn imports_point_one_way() {
    let mut offences = Vec::new();
    for file in files(&repo("src"), "rs") {
        let top = file.strip_prefix(repo("src")).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        if ["bin", "cli", "lib"].contains(&module) {
            continue;
        }
        let layer = LAYERS.iter().find(|(name, _)| *name == module);
        let (_, allowed) = layer.unwrap_or_else(|| panic!("give {module} a place in LAYERS"));
        // A group, as in `crate::{a, b}`, gives an empty name, and so is refused.
        for imported in captures(r"\bcrate::(\w*)", &fs::read_to_string(&file).unwrap()) {
            if imported != module && !allowed.contains(&imported.as_str()) {
                offences.push(format!("{} must not import crate::{imported}", file.display()));
            }
        }
    }
    assert!(offences.is_empty(), "{offences:#?}");
}

use std::fs;

use crate::support::repo;
use crate::{captures, files};

/// Anyone may import these.
const LEAVES: &[&str] = &["buffer", "documents", "finding", "storage_budget", "summary", "text"];

/// Each module, and what it may import besides the leaves. A module may only name those above it.
const LAYERS: &[(&str, &[&str])] = &[
    ("buffer", &[]),
    ("text", &[]),
    ("documents", &[]),
    ("finding", &[]),
    ("storage_budget", &[]),
    ("summary", &[]),
    ("spec", &[]),
    ("rundir", &[]),
    ("metrics", &["spec"]),
    ("inject", &["spec"]),
    ("health", &["spec"]),
    ("launch", &["rundir"]),
    ("collect", &["metrics", "rundir", "spec"]),
    ("cluster", &["health", "inject"]),
    ("webhook", &["cluster", "inject"]),
];

const PURE: &[&str] =
    &["documents", "finding", "health", "inject", "metrics", "spec", "summary", "text"];

/// A module's source without its tests and comments.
fn source(module: &str) -> String {
    let paths = files(&repo("src"), "rs");
    let own =
        paths.iter().filter(|path| path.with_extension("").starts_with(repo("src").join(module)));
    let texts = own.filter(|path| {
        !path.with_extension("").iter().skip(repo("").iter().count()).any(|part| part == "tests")
    });
    let code = |text: String| text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
    let whole: String = texts.map(|path| code(fs::read_to_string(path).unwrap())).collect();
    assert!(!whole.is_empty(), "there is no module {module}");
    whole.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The modules named after `crate::`, alone or in braces.
fn imports(source: &str) -> Vec<String> {
    let groups = captures(r"\bcrate::\{([^;]*)\};", source).join(",");
    let outermost = regex::Regex::new(r"::\{[^}]*\}|::\w+").unwrap().replace_all(&groups, "");
    [captures(r"\bcrate::(\w+)", source), captures(r"(\w+)", &outermost)].concat()
}

#[test]
fn imports_point_one_way() {
    assert_eq!(imports("use crate::{a::{X, Y}, b, c::Z};\ncrate::d::run()"), ["d", "a", "b", "c"]);
    let modules = captures(r"(?m)^mod (\w+);", &fs::read_to_string(repo("src/lib.rs")).unwrap());
    let rank =
        |module: &str| LAYERS.iter().position(|(name, _)| *name == module).unwrap_or(usize::MAX);
    for module in modules.iter().filter(|module| *module != "cli") {
        let (_, allowed) =
            LAYERS.get(rank(module)).unwrap_or_else(|| panic!("give {module} a place in LAYERS"));
        for import in imports(&source(module)).iter().filter(|import| *import != module) {
            let is_listed = allowed.contains(&&**import) || LEAVES.contains(&&**import);
            assert!(is_listed && rank(import) < rank(module), "{module} must not import {import}");
        }
    }
}

#[test]
fn pure_modules_do_no_io_and_read_no_clock() {
    let effects = r"\b(std::(?:fs|env|process|thread)\b|tokio::|kube::(?:Api|Client)|Tcp\w+|\w+::now\b|e?println!)";
    assert!(!captures(effects, &source("webhook")).is_empty());
    for module in PURE {
        assert_eq!(captures(effects, &source(module)), [""; 0], "in {module}");
    }
}

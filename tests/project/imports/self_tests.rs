//! Each check, on small crates that break it in every way that Rust can be written.

use super::*;

/// A crate of these files, whose `lib.rs` declares the top-level ones.
fn small_crate(files: &[(&str, &str)]) -> SourceTree {
    let stems = files.iter().map(|(file, _)| file.trim_end_matches(".rs").trim_end_matches("/mod"));
    let root: String =
        stems.filter(|stem| !stem.contains('/')).map(|name| format!("mod {name};")).collect();
    let mut files: BTreeMap<_, _> = files.iter().copied().collect();
    files.insert("lib.rs", &root);
    SourceTree::load(&|file| files.get(file).map(|text| text.to_string()))
}

#[test]
fn an_effect_is_seen_however_it_is_written() {
    for (source, effect) in [
        ("use std::{fs, io};", "std::fs"),
        ("use std::{io::{self, Read}, env::{self as e}};", "std::env"),
        ("use std::{fs, io}; fn f() { io::stdout(); }", "std::io::stdout"),
        ("use std as s; fn f() { s::process::exit(1) }", "std::process::exit"),
        ("use std::time::Instant as Clock; fn f() { Clock::now(); }", "std::time::Instant::now"),
        ("use std::io::*;", "std::io::*"),
        ("use std::*;", "std::*"),
        ("fn f() { use std::net::TcpStream; }", "std::net::TcpStream"),
        ("fn f(file: Vec<::std::fs::File>) {}", "std::fs::File"),
        ("fn f() { format!(\"{:?}\", [0..std::process::id()]); }", "std::process::id"),
        ("fn f() { vec![eprint!(\"x\")]; }", "eprint!"),
        ("fn f(start: Instant) { start.elapsed(); }", ".elapsed"),
        ("fn f(start: Instant) { vec![start.elapsed()]; }", ".elapsed"),
        ("mod inner { use kube::{Client, Resource}; }", "kube::Client"),
        ("#[cfg(test)]\nmod tests {}\nfn f() { tokio::spawn(g()); }", "tokio::spawn"),
        ("fn f() { crate::other::sleep(); }", "std::thread::sleep"),
    ] {
        let tree = small_crate(&[("pure.rs", source), ("other.rs", "pub use std::thread::sleep;")]);
        let found = effects(&tree, &["pure"]);
        assert!(found.contains(&format!("pure.rs uses {effect}")), "{source}: {found:?}");
    }
}

#[test]
fn words_data_types_and_test_code_are_no_effects() {
    let source = r#"
        use std::{io::{self, Read}, net::IpAddr, time::Duration};
        /// Never calls `std::fs::read`.
        fn f(now: Duration) -> io::Result<String> { Ok(format!("std::env::var {}", now != print)) }
        #[cfg(test)]
        mod tests { use std::fs; }
    "#;
    assert_eq!(effects(&small_crate(&[("pure.rs", source)]), &["pure"]), BTreeSet::new());
}

#[test]
fn an_import_against_the_layers_is_seen_however_it_is_written() {
    let layers: &Layers = &[("low", &[]), ("side", &[]), ("high", &["low"])];
    let check = |low, high| {
        let files = [("low.rs", low), ("side.rs", ""), ("high.rs", high)];
        Vec::from_iter(imports_against(&small_crate(&files), layers, &[]))
    };
    for source in [
        "use crate::{low, high::{A, B}};",
        "use crate::high::Thing as Other;",
        "use super::high::*;",
        "pub use crate::high::Thing;",
        "use crate as root; fn f() { root::high::run() }",
        "mod inner { fn f() { vec![super::super::high::run()]; } }",
    ] {
        assert_eq!(check(source, ""), ["low.rs must not import high"], "{source}");
    }
    assert_eq!(check("", "use crate::{low, side};"), ["high.rs must not import side"]);
    let unplaced = imports_against(&small_crate(&[("new.rs", "")]), layers, &[]);
    assert_eq!(Vec::from_iter(unplaced), ["give new a place in LAYERS"]);
}

#[test]
fn every_circle_is_shown_with_the_imports_that_make_it() {
    let tree = small_crate(&[
        ("a/mod.rs", "mod child; pub struct Shared; fn f() { child::run() }"),
        ("a/child.rs", "use super::Shared; pub fn run() {}"),
        ("b/mod.rs", "mod x; mod y; mod z; pub use x::X; pub use y::*; pub use z::Z as Last;"),
        ("b/x.rs", "pub struct X(super::Y);"),
        ("b/y.rs", "pub struct Y(crate::b::Last);"),
        ("b/z.rs", "use super::X; pub struct Z(crate::a::Shared);"),
    ]);
    let expected = [
        "a/child.rs takes Shared from a/mod.rs\na/mod.rs takes run from a/child.rs",
        "b/x.rs takes Y from b/y.rs\nb/y.rs takes Z from b/z.rs\nb/z.rs takes X from b/x.rs",
    ];
    assert_eq!(Vec::from_iter(circles(&tree)), expected);
}

#[test]
fn a_file_that_only_passes_an_item_on_is_in_no_circle() {
    let tree = small_crate(&[
        ("a/mod.rs", "mod run; mod y; pub use run::run; pub use y::Y; pub fn f() { Y::new(); }"),
        ("a/run.rs", "use memchr::memchr; pub fn run(y: super::Y) { super::f(); memchr(); }"),
        ("a/y.rs", "pub struct Y; #[cfg(test)] mod tests { use crate::a::run; }"),
    ]);
    assert_eq!(circles(&tree), BTreeSet::new());
}

#[test]
fn every_name_of_two_types_is_shown_with_their_files() {
    let tree = small_crate(&[
        ("a.rs", "struct One; trait Two {} struct Own; impl X for Own { type Err = (); }"),
        ("b.rs", "fn f() { enum One {} } type Two = (); impl X for Y { type Err = (); }"),
        ("c.rs", "use crate::a::Own; mod inner { struct One; } #[cfg(test)] struct Two;"),
    ]);
    assert_eq!(
        Vec::from_iter(shared_type_names(&tree)),
        ["One: a.rs, b.rs, c.rs", "Two: a.rs, b.rs"]
    );
}

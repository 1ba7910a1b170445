use std::fs;

use crate::server::Server;
use crate::support::repo;
use crate::{captures, help};

const REGENERATE: &str = "make golden";

#[test]
fn the_command_reference_is_what_help_prints() {
    let block = |command: &[&str]| {
        let lines: Vec<_> = help(command).lines().map(|line| line.trim_end().to_owned()).collect();
        format!("```text\n{}\n```\n", lines.join("\n"))
    };
    let mut page =
        format!("# Commands\n\nGenerated from `--help` by `{REGENERATE}`.\n\n{}", block(&[]));
    for command in
        captures(r"(?m)^  ([a-z]+)  ", &help(&[])).iter().filter(|command| *command != "help")
    {
        page += &format!("\n## {command}\n\n{}", block(&[command]));
    }
    let path = repo("docs/cli.md");
    // The page can't be a snapshot, which has a header and ends in `.snap`. It follows insta's switch.
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        fs::write(&path, &page).unwrap();
    }
    let kept = fs::read_to_string(path).unwrap();
    let difference = similar::TextDiff::from_lines(&kept, &page).unified_diff().to_string();
    assert!(kept == page, "docs/cli.md is out of date: run `{REGENERATE}`\n{difference}");
}

#[test]
fn every_flag_of_serve_has_a_variable_of_its_name() {
    let help = help(&["serve"]);
    let flags = captures(r"(?m)^ {6}--([a-z-]+)", &help);
    let expected: Vec<_> = flags.iter().map(|flag| flag.to_uppercase().replace('-', "_")).collect();
    assert!(flags.contains(&"listen".to_owned()));
    assert_eq!(captures(r"\[env:\s+TRIALTAP_(\w+)", &help), expected);
}

#[test]
fn the_operating_page_names_real_flags_and_every_metric() {
    let page = fs::read_to_string(repo("docs/operating.md")).unwrap();
    let help = help(&["serve"]);
    for name in captures(r"(?:`|\b)(TRIALTAP_[A-Z_]+)", &page)
        .into_iter()
        .chain(captures(r"`(--[a-z-]+)", &page))
    {
        assert!(help.contains(&name), "serve has no {name}");
    }

    let server = Server::start(&[]);
    // A metric with labels is listed only once it has a value.
    server.post("/mutate-pod", "{}");
    let served = captures(r"# TYPE (\w+)", &server.ops("/metrics").body);
    for name in &served {
        assert!(page.contains(&format!("`{name}")), "docs/operating.md lacks {name}");
    }
}

//! Runs the steps of docs/tutorial.md as a reader would. Include it beside `support`.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::support::{TRIALTAP, repo, run};

/// Runs the `sh` blocks of these steps in `dir`, and asserts that each step prints its `text`
/// blocks. Gives all that was printed.
pub fn follow(steps: RangeInclusive<usize>, dir: &Path) -> String {
    let page = fs::read_to_string(repo("docs/tutorial.md")).expect("the tutorial exists");
    let sections: Vec<_> = page.split("\n## ").collect();
    std::os::unix::fs::symlink(repo("examples"), dir.join("examples")).expect("it is writable");
    let programs = Path::new(TRIALTAP).parent().expect("the program is in a directory");
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap_or_default());
    let mut printed = String::new();
    for section in &sections[steps] {
        let script = blocks(section, "sh").concat();
        assert!(script.contains("trialtap "), "no commands in {section}");
        let mut shell = Command::new("bash");
        let ran = run(shell.args(["-ec", &script]).current_dir(dir).env("PATH", &path)).success();
        for shown in blocks(section, "text") {
            assert!(ran.stdout.contains(shown.trim_end()), "{shown}\nis not in\n{}", ran.stdout);
        }
        printed += &ran.stdout;
    }
    printed
}

fn blocks<'a>(section: &'a str, language: &str) -> Vec<&'a str> {
    let block = Regex::new(&format!("(?s)```{language}\n(.*?)```")).expect("the pattern is valid");
    block.captures_iter(section).map(|found| found.extract::<1>().1[0]).collect()
}

//! What keeps the manual easy to read and to follow.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::repo;
use crate::{captures, files};

const MAX_CELL_CHARACTERS: usize = 130;

fn pages() -> Vec<PathBuf> {
    [files(&repo("docs"), "md"), vec![repo("README.md"), repo("CONTRIBUTING.md")]].concat()
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

#[test]
fn no_table_cell_holds_a_paragraph() {
    let link_target = Regex::new(r"\]\([^)]*\)").unwrap();
    let next_sentence = Regex::new(r"\. [A-Z`*\[]").unwrap();
    let mut paragraphs = Vec::new();
    for page in pages() {
        let text = link_target.replace_all(&prose(&page), "").into_owned();
        let cells =
            text.lines().filter(|line| line.starts_with('|')).flat_map(|it| it.split(" | "));
        let long = cells.filter(|cell| {
            cell.trim_matches([' ', '|']).chars().count() > MAX_CELL_CHARACTERS
                || next_sentence.is_match(cell)
        });
        paragraphs.extend(long.map(|cell| format!("{}: {cell}", page.display())));
    }
    assert!(paragraphs.is_empty(), "{paragraphs:#?}");
}

#[test]
fn every_link_leads_to_a_file_and_to_a_heading_in_it() {
    let anchor = |heading: &String| {
        let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        String::from_iter(kept).to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages() {
        let links = captures(r"\]\(([^):]+)\)", &prose(&page));
        for link in links {
            let (file, heading) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                captures(r"(?m)^#+ (.*)", &prose(&target)).iter().any(|it| anchor(it) == heading)
            };
            if !target.exists() || !(heading.is_empty() || has_heading()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

//! What keeps the manual easy to read and to follow.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::repo;
use crate::{captures, files};

fn pages() -> Vec<PathBuf> {
    [files(&repo("docs"), "md"), vec![repo("README.md"), repo("CONTRIBUTING.md")]].concat()
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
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

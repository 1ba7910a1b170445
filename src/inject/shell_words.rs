//! Finds the words of a Trial that work only because Katib joins them into one shell script.

use trialtap_core::provenance::{SHELLS, program_name};

use super::decision::{Code, Note};
use super::pod::Container;

const OPERATORS: [&str; 6] = ["&&", "||", "|", "&", "<", ";"];
const BUILT_INS: [&str; 7] = ["cd", "source", ".", "export", "exec", "set", "ulimit"];

/// A warning about the first word that seems to need a shell, if there is one.
pub fn warning(container: &Container) -> Option<Note> {
    let words: Vec<&str> =
        container.command().iter().chain(container.args()).map(|word| &**word).collect();
    let command_words = container.command().len();
    let (index, syntax) = first_shell_word(&words, command_words > 0)?;
    let place = match index.checked_sub(command_words) {
        None => format!("command[{index}]"),
        Some(index) => format!("args[{index}]"),
    };
    let fix = r#"set the annotation trialtap.dev/shell-join: "true""#;
    Some(
        Code::NeedsShellJoin.with(format!("{place} seems to need Katib's shell ({syntax}): {fix}")),
    )
}

/// The position of the first word that seems to need a shell, and a name for what it has.
fn first_shell_word(words: &[&str], starts_with_program: bool) -> Option<(usize, &'static str)> {
    match words {
        ["sh" | "bash", "-c", _, _, ..] => return Some((3, "script in pieces")),
        [first, ..]
            if starts_with_program
                && (first.contains([' ', '\n', '=']) || BUILT_INS.contains(first)) =>
        {
            return Some((0, "not a program"));
        }
        _ => {}
    }
    let mut interpreted = false;
    for (index, word) in words.iter().enumerate() {
        let program = program_name(word);
        interpreted |= SHELLS.contains(&program) || program.starts_with("python");
        let before = index.checked_sub(1).map_or("", |before| words[before]);
        // The script after an interpreter's `-c` is meant to hold such syntax. It needs Katib's
        // shell only if it is wrapped in quotes for that shell to remove.
        let is_script = interpreted
            && before.starts_with('-')
            && !before.starts_with("--")
            && before.ends_with('c');
        if let Some(syntax) = shell_syntax(word).filter(|_| !is_script || is_quoted(word)) {
            return Some((index, syntax));
        }
    }
    None
}

/// Whether the whole text is inside one pair of quotes.
fn is_quoted(text: &str) -> bool {
    ['"', '\''].into_iter().any(|quote| {
        text.strip_prefix(quote)
            .and_then(|rest| rest.strip_suffix(quote))
            .is_some_and(|inner| !inner.contains(quote))
    })
}

/// Names the piece of shell syntax that a word has.
fn shell_syntax(word: &str) -> Option<&'static str> {
    let (flag, value) = word.split_once('=').unwrap_or((word, ""));
    let redirects = word.trim_start_matches(['1', '2', '&']).starts_with('>');
    // No shell is needed for `$(NAME)`, which the kubelet expands, or for `${trialParameters.x}`,
    // which Katib replaces before there is a pod.
    let names_variable = |rest: &str| {
        !rest.starts_with("{trial")
            && rest.starts_with(|next: char| next.is_ascii_alphabetic() || "{_".contains(next))
    };
    if is_quoted(word) || is_quoted(value) {
        Some("quotes")
    } else if redirects
        || word.ends_with(';')
        || word.split_whitespace().any(|part| OPERATORS.contains(&part))
    {
        Some("an operator")
    } else if word.split('$').skip(1).any(names_variable)
        || word.contains('`')
        || word.starts_with("~/")
    {
        Some("an expansion")
    } else if word.starts_with('-') && (flag.trim().contains(' ') || value.contains(" --")) {
        Some("several words")
    } else if !word.starts_with('-') && word.contains('*') && word.contains('/') {
        Some("a file pattern")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_that_only_a_shell_would_read_are_found() {
        let cases: [(&[&str], usize); 11] = [
            (&["python3", "run.py", r#"--architecture="[[1], [2]]""#], 2),
            (&["torchrun", "hf.py", "--config", r#"'{"r": 8}'"#], 3),
            (&["python3", "a.py", "&&", "python3", "b.py"], 2),
            (&["python3", "a.py", "2>&1"], 2),
            (&["python3", "$HOME/a.py"], 1),
            (&["python3", "a.py", "--lr 0.1"], 2),
            (&["python3", "a.py", "/data/*.csv"], 2),
            (&["python3 a.py"], 0),
            (&["SEED=1", "python3"], 0),
            (&["sh", "-c", "python3 a.py", "--lr=1"], 3),
            (&["/bin/bash", "-c", "'cd /code && ./train'"], 2),
        ];
        for (words, index) in cases {
            assert_eq!(
                first_shell_word(words, true).map(|found| found.0),
                Some(index),
                "{words:?}"
            );
        }
    }

    #[test]
    fn words_that_run_as_written_are_left_alone() {
        let cases: [&[&str]; 6] = [
            &["python3", "a.py", "--lr=0.1", "--rank=$(RANK)", "--name=two words", r#"{"a": "b"}"#],
            &["python3", "a.py", "--lr=${trialParameters.lr}"],
            &["/bin/bash", "-c", "cd /code && python3 train.py > $HOME/out"],
            &["bash", "-c", "read -r -d '' SCRIPT << EOM\nprint(1)\nEOM\n"],
            &["/usr/bin/env", "bash", "-euxc", "a | b"],
            &["python3", "-c", "import os; print(1);"],
        ];
        for words in cases {
            assert_eq!(first_shell_word(words, true), None, "{words:?}");
        }
    }
}

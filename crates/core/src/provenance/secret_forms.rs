//! Finds the secrets that show themselves in a text: by their name, by the form of a service's key,
//! or by their place in a URL.

use std::ops::Range;

use super::script::script_position;
use super::secret_names::{is_password, is_secret, longest_run, takes_several};

/// A line of output is searched only if it has one of these, or one of [`KEY_PREFIXES`].
pub(super) const CUES: [&str; 22] = [
    "oken",
    "OKEN",
    "assw",
    "assph",
    "PASS",
    "_pass=",
    "_PWD",
    "pwd",
    "Pwd",
    "ecret",
    "ECRET",
    "key",
    "Key",
    "KEY",
    "redent",
    "ookie",
    "jwt",
    "JWT",
    "earer",
    "uthorization",
    "://",
    "login",
];
/// How the keys of Hugging Face, GitHub, GitLab, OpenAI, Slack, Weights & Biases, AWS and Google
/// begin, and how a JSON Web Token does.
pub(super) const KEY_PREFIXES: [&str; 14] = [
    "hf_",
    "ghp_",
    "gho_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "sk-",
    "xoxb-",
    "xoxp-",
    "wandb_v1_",
    "AKIA",
    "ASIA",
    "AIza",
    "eyJ",
];
/// The keys that services give out have at least so many letters and digits in a row.
const MIN_KEY_RUN: usize = 16;
/// After these flags of curl and its like comes `USER:PASSWORD`.
const USER_FLAGS: [&str; 4] = ["-u", "-U", "--user", "--proxy-user"];
/// Under a name with one of these endings, `USER:PASSWORD@HOST` needs no scheme.
const ADDRESS_ENDINGS: [&str; 7] = ["proxy", "url", "uri", "dsn", "host", "server", "db"];
/// A value is judged by its start. To find its end after every name would take quadratic time.
const JUDGED_BYTES: usize = 128;

/// What kind of text is searched.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TextKind {
    Command,
    /// It has prose, and lists of values that must stay readable beside a secret.
    Output,
}

/// Where the secrets are in each word of an argv.
pub(super) fn in_command(words: &[String]) -> Vec<Vec<Range<usize>>> {
    let texts: Vec<&str> = words.iter().map(String::as_str).collect();
    let script = script_position(&texts);
    let login = texts.iter().position(|word| *word == "login").unwrap_or(usize::MAX);
    let mut name: &[u8] = b"";
    let mut found = Vec::new();
    for (at, word) in texts.iter().map(|word| word.as_bytes()).enumerate() {
        let name_end = skip(word, 0, is_in_name);
        let whole = if script == Some(at) {
            None
        } else if at > login && name_end == word.len() && is_bare_key(word) {
            Some(0..word.len())
        } else if is_telling(name) && !word.starts_with(b"--") {
            in_value(name, word, 0..word.len())
        } else {
            None
        };
        let assigned = (script != Some(at) && word.get(name_end) == Some(&b'='))
            .then(|| in_value(&word[..name_end], word, name_end + 1..word.len()));
        if whole.is_none() || !takes_several(name) {
            name = word;
        }
        found.push(match whole.or(assigned.flatten()) {
            Some(secret) => vec![secret],
            None => in_text(word, TextKind::Command),
        });
    }
    found
}

/// Where the secrets are in the value of a variable or a parameter.
pub(super) fn in_named_value(name: &[u8], value: &[u8]) -> Vec<Range<usize>> {
    match in_value(name, value, 0..value.len()) {
        Some(secret) => vec![secret],
        None => in_text(value, TextKind::Command),
    }
}

/// Where the secrets are in a script, a URL, a header, JSON or a line of output.
pub(super) fn in_text(text: &[u8], kind: TextKind) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut at = 0;
    let mut follows_login = false;
    while at < text.len() {
        let name_end = skip(text, at, is_in_name);
        if name_end == at {
            follows_login &= !b"\n;&|".contains(&text[at]);
            at = after_colour(text, at).unwrap_or(at + 1);
            continue;
        }
        let name = &text[at..name_end];
        follows_login |= name == b"login";
        if text[name_end..].starts_with(b"://") {
            found.extend(in_url(text, name_end + "://".len()));
        } else if follows_login && is_bare_key(name) {
            found.push(at..name_end);
        } else if let Some(start) = start_of_key(name) {
            found.push(at + start..name_end);
        } else {
            find_after_name(text, at..name_end, kind, &mut found);
        }
        at = found.last().map_or(name_end, |secret| secret.end.max(name_end));
    }
    found
}

/// Whether a word can name the one after it, as a flag or `aws_secret_access_key` does. A bare
/// `key` or `pass` says too little.
fn is_telling(name: &[u8]) -> bool {
    let is_keyword = name.eq_ignore_ascii_case(b"password") || name.eq_ignore_ascii_case(b"bearer");
    (is_keyword || name.iter().any(|byte| b"-_.".contains(byte)))
        && name.iter().all(|&byte| is_in_name(byte))
}

/// After `login`, as in `wandb login KEY`, a long run of letters and digits is a key. Elsewhere it
/// could be the hash of a commit.
fn is_bare_key(word: &[u8]) -> bool {
    longest_run(word) >= MIN_KEY_RUN
}

/// Where in the word a service's key begins. A name such as `hf_model_with_a_long_name` has no
/// long run of letters and digits, and `task-` is not `sk-`.
fn start_of_key(word: &[u8]) -> Option<usize> {
    if !is_bare_key(word) {
        return None;
    }
    let mut starts = (0..word.len()).filter(|&at| at == 0 || !word[at - 1].is_ascii_alphanumeric());
    let start = starts
        .find(|&at| KEY_PREFIXES.iter().any(|prefix| word[at..].starts_with(prefix.as_bytes())))?;
    is_bare_key(&word[start..]).then_some(start)
}

/// Adds the secrets among the values of the name at `name`.
fn find_after_name(text: &[u8], name: Range<usize>, kind: TextKind, found: &mut Vec<Range<usize>>) {
    let after_quote = skip_with_colours(text, name.end, |byte| b"\\\"']".contains(&byte));
    let separator = skip_with_colours(text, after_quote, is_blank);
    let begins_line = || text[..name.start].iter().rev().all(|&byte| is_blank(byte));
    let is_yaml = kind == TextKind::Output && text[separator..].starts_with(b": ") && begins_line();
    let name = &text[name];
    let mut start = if let Some(end) = after_separator(text, separator, kind) {
        skip_with_colours(text, end, is_blank)
    } else {
        // A flag's value may be on a continued line, or be the next item of a list in Python.
        let start = next_word(text, after_quote);
        let is_prose = kind == TextKind::Output && name[0] != b'-' && name != b"Bearer";
        if start == after_quote || is_prose || !is_telling(name) || is_flag_at(text, start) {
            return;
        }
        start
    };
    loop {
        let head = &text[..text.len().min(start + JUDGED_BYTES)];
        if in_value(name, head, value_at(head, start, kind)).is_none() {
            return;
        }
        let mut value = value_at(text, start, kind);
        if is_yaml && is_password(name) && value.start == start {
            value.end = text.len();
        }
        // In `Authorization: Bearer KEY`, the secret is the second word.
        let is_scheme = |scheme: &&str| text[value.clone()].eq_ignore_ascii_case(scheme.as_bytes());
        if ["bearer", "basic", "token"].iter().any(is_scheme) {
            value = value_at(text, skip(text, value.end, is_blank), kind);
        }
        start = next_word(text, skip(text, value.end, |byte| b"\\\"'".contains(&byte)));
        let is_last = value.is_empty() || !takes_several(name) || is_flag_at(text, start);
        found.extend(in_value(name, text, value));
        if is_last {
            return;
        }
    }
}

/// The end of what parts a name from its value, if that begins at `at`. In output it may be a table's
/// rule, or a row of dots as in Megatron's list of arguments.
fn after_separator(text: &[u8], at: usize, kind: TextKind) -> Option<usize> {
    match text[at..] {
        [b'=' | b':', ..] => Some(at + 1),
        _ if kind == TextKind::Command => None,
        [b'|', ..] => Some(at + 1),
        [0xe2, 0x94, 0x82 | 0x83, ..] => Some(at + "│".len()),
        [b'.', b'.', b'.', ..] => Some(skip(text, at, |byte| byte == b'.')),
        _ => None,
    }
}

/// The secret part of the value at `value`, as far as its name tells.
fn in_value(name: &[u8], text: &[u8], value: Range<usize>) -> Option<Range<usize>> {
    let ends_in = |ending: &&str| {
        let start = name.len().saturating_sub(ending.len());
        name[start..].eq_ignore_ascii_case(ending.as_bytes())
    };
    let bytes = &text[value.clone()];
    let secret = if USER_FLAGS.iter().any(|flag| name == flag.as_bytes()) {
        let colon = skip(bytes, 0, |byte| is_in_name(byte) || byte == b'@');
        (bytes.get(colon) == Some(&b':')).then_some(value.start + colon + 1..value.end)
    } else if is_secret(name, bytes) {
        Some(value)
    } else if ADDRESS_ENDINGS.iter().any(ends_in) && !bytes.contains(&b'/') {
        in_url(&text[..value.end], value.start).filter(|secret| secret.start > value.start)
    } else {
        None
    };
    secret.filter(|secret| !secret.is_empty())
}

/// The value that begins at `start`: what is inside its quotes, or else one word of a shell.
fn value_at(text: &[u8], start: usize, kind: TextKind) -> Range<usize> {
    // A quote inside a quoted script has a backslash before it.
    let quote_at = skip(text, start, |byte| byte == b'\\');
    if let Some(b'"' | b'\'') = text.get(quote_at) {
        let quote = &text[start..=quote_at];
        let mut end = quote_at + 1;
        while end < text.len() && !text[end..].starts_with(quote) {
            end += if text[end] == b'\\' && quote == b"\"" { 2 } else { 1 };
        }
        return quote_at + 1..end.min(text.len());
    }
    let ends: &[u8] = match kind {
        TextKind::Command => b" \t\r;&|<>\"')}",
        TextKind::Output => b" \t;&|\"')},\x1b",
    };
    let mut depth = 0_usize;
    let mut is_escaped = false;
    let end = skip(text, start, |byte| {
        let was_escaped = std::mem::replace(&mut is_escaped, byte == b'\\');
        match byte {
            _ if was_escaped => {}
            // In output, a brace opens a group of metrics.
            b'(' | b'{' if kind == TextKind::Command => depth += 1,
            b'{' => return false,
            b')' | b'}' if depth > 0 => depth -= 1,
            _ => return byte != b'\n' && (depth > 0 || !ends.contains(&byte)),
        }
        true
    });
    start..end
}

/// Where the secret is, in the URL whose user or host begins at `start`.
fn in_url(text: &[u8], start: usize) -> Option<Range<usize>> {
    // The search ends at the next URL, which keeps it linear.
    let ends_url =
        |at: &usize| b" \t\r\n\"'".contains(&text[*at]) || text[*at..].starts_with(b"://");
    let url = &text[start..(start..text.len()).find(ends_url).unwrap_or(text.len())];
    let (authority, path) = url.split_at(skip(url, 0, |byte| byte != b'/'));
    let last_at_sign = |part: &[u8]| part.iter().rposition(|&byte| byte == b'@');
    let colon = authority.iter().position(|&byte| byte == b':');
    let is_hook = authority.starts_with(b"hooks.")
        || path.starts_with(b"/api/webhooks/")
        || path.starts_with(b"/webhookb2/");
    let secret = match (colon, last_at_sign(authority)) {
        (Some(colon), Some(end)) if colon < end => colon + 1..end,
        // A user with no password is a token, as in a clone from a Git host.
        (_, Some(end)) if end >= MIN_KEY_RUN => 0..end,
        // Whoever knows the path of a Slack, Discord or Teams hook can post there.
        _ if is_hook && !path.is_empty() => {
            let is_in_path = |byte| is_in_name(byte) || b"/@".contains(&byte);
            authority.len() + 1..skip(url, authority.len(), is_in_path)
        }
        // What follows the colon is no port, so it is a password with a `/` in it.
        (Some(colon), None) if !authority[colon + 1..].iter().all(u8::is_ascii_digit) => {
            colon + 1..last_at_sign(url)?
        }
        _ => return None,
    };
    Some(start + secret.start..start + secret.end).filter(|secret| !secret.is_empty())
}

fn next_word(text: &[u8], from: usize) -> usize {
    let mut start = skip(text, from, |byte| is_blank(byte) || byte == b',');
    while text[start..].starts_with(b"\\\n") {
        start = skip(text, start + 2, is_blank);
    }
    start
}

fn is_flag_at(text: &[u8], start: usize) -> bool {
    text[skip(text, start, |byte| b"\\\"'".contains(&byte))..].starts_with(b"--")
}

/// The end of the escape sequence for a colour, if one begins at `at`.
fn after_colour(text: &[u8], at: usize) -> Option<usize> {
    text[at..].strip_prefix(b"\x1b[")?;
    let end = skip(text, at + 2, |byte| byte.is_ascii_digit() || byte == b';');
    (text.get(end) == Some(&b'm')).then_some(end + 1)
}

/// As [`skip`], and past the colours that `rich` puts round names and values.
fn skip_with_colours(text: &[u8], mut at: usize, test: impl Fn(u8) -> bool) -> usize {
    loop {
        at = skip(text, at, &test);
        match after_colour(text, at) {
            Some(end) => at = end,
            None => return at,
        }
    }
}

fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.+".contains(&byte)
}

/// The position of the first byte from `start` on that fails the test.
fn skip(text: &[u8], start: usize, mut test: impl FnMut(u8) -> bool) -> usize {
    start + text[start..].iter().take_while(|&&byte| test(byte)).count()
}

//! Masks the secrets in a command. In doubt a value is masked, since only its display is lost.

use std::ops::Range;

use super::script::script_position;

const MASK: &str = "***";
/// A name with one of these anywhere in it is a secret's.
const SECRET_PARTS: [&str; 9] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "credential",
    "apikey",
    "accesskey",
    "accountkey",
    "privatekey",
];
/// A name whose last word is one of these is a secret's.
const SECRET_WORDS: [&str; 12] = [
    "key",
    "pass",
    "pwd",
    "pw",
    "pat",
    "auth",
    "authorization",
    "cookie",
    "creds",
    "sig",
    "signature",
    "bearer",
];
/// After one of these words, `token` and `key` are terms of machine learning.
const HARMLESS_BEFORE: &str = "pad eos bos unk mask sep cls per max label text input output target \
    sort metric monitor first";
/// A variable's value that is shorter, such as `1` or `true`, would be found all over a command.
const MIN_VARIABLE_BYTES: usize = 8;
/// The keys that services give out are at least this long.
const MIN_KEY_BYTES: usize = 20;
/// How the keys of Hugging Face, GitHub, GitLab, OpenAI, Slack and Weights & Biases begin.
const KEY_PREFIXES: [&str; 8] =
    ["hf_", "ghp_", "gho_", "github_pat_", "glpat-", "sk-", "xoxb-", "wandb_v1_"];
/// After these flags of curl and its like comes `USER:PASSWORD`.
const USER_FLAGS: [&str; 2] = ["-u", "--user"];

/// The words with their secrets masked. The kubelet may have put a variable's value into any word,
/// so the values of `variables` with a secret's name are masked wherever they are.
pub fn masked_command(
    words: &[String],
    variables: impl IntoIterator<Item = (String, String)>,
) -> Vec<String> {
    let texts: Vec<&str> = words.iter().map(String::as_str).collect();
    let script = script_position(&texts);
    let login = texts.iter().position(|word| *word == "login").unwrap_or(usize::MAX);
    let mut masked = Vec::new();
    for (at, &word) in texts.iter().enumerate() {
        let before = at.checked_sub(1).map_or("", |before| texts[before]);
        masked.push(match word.split_once('=') {
            _ if script == Some(at) => masked_text(word),
            _ if announces_secret(before, word) || is_key(word, at > login) => MASK.to_owned(),
            _ if USER_FLAGS.contains(&before)
                && let Some((user, _)) = word.split_once(':') =>
            {
                format!("{user}:{MASK}")
            }
            Some((name, _)) if name.bytes().all(is_in_name) && suggests_secret(name) => {
                format!("{name}={MASK}")
            }
            _ => masked_text(word),
        });
    }
    // The shell's `PWD` is the working directory.
    let is_secret = |(name, value): &(String, String)| {
        name != "PWD" && value.trim().len() >= MIN_VARIABLE_BYTES && suggests_secret(name)
    };
    for (_, secret) in variables.into_iter().filter(is_secret) {
        for word in &mut masked {
            *word = word.replace(secret.trim(), MASK);
        }
    }
    masked
}

/// The value of the parameter `name`, masked whole or in its secret parts.
pub(super) fn masked_value(name: &str, value: &str) -> String {
    if suggests_secret(name) { MASK.to_owned() } else { masked_text(value) }
}

/// A line of a program's output, masked if it may repeat a command, as the trace of `set -x` and a
/// usage error do, or if it shows a variable, as `env` does. Other lines stay, since in an error
/// `key: x` is seldom a secret.
pub fn masked_output(line: &str) -> String {
    let may_be_command = line.starts_with('+') || line.contains("--") || line.contains("://");
    let is_in_variable = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let shows_variable =
        line.split_once('=').is_some_and(|(name, _)| name.chars().all(is_in_variable));
    if may_be_command || shows_variable { masked_text(line) } else { line.to_owned() }
}

fn suggests_secret(name: &str) -> bool {
    let words = words_of(name);
    let joined = words.concat();
    if SECRET_PARTS.iter().any(|part| joined.contains(part)) {
        return true;
    }
    let mut from_the_end = words.iter().rev().map(String::as_str);
    let last = from_the_end.next().unwrap_or_default();
    let before = from_the_end.next().unwrap_or_default();
    let is_harmless = HARMLESS_BEFORE.split(' ').any(|harmless| harmless == before);
    !is_harmless && (last.ends_with("token") || SECRET_WORDS.contains(&last))
}

/// The words of `--hf-token`, `HF_TOKEN_2` or `hfToken`, in lower case.
fn words_of(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in name.chars() {
        let is_hump = previous.is_ascii_lowercase() && c.is_ascii_uppercase();
        let continues_word = previous.is_ascii_alphabetic() && !is_hump;
        match words.last_mut() {
            _ if !c.is_ascii_alphabetic() => {}
            Some(word) if continues_word => word.push(c.to_ascii_lowercase()),
            _ => words.push(c.to_ascii_lowercase().to_string()),
        }
        previous = c;
    }
    words
}

/// Whether `word` is a secret because of the word `before` it: a flag, or a name such as
/// `aws_secret_access_key`. A bare `key` or `pass` says too little.
fn announces_secret(before: &str, word: &str) -> bool {
    let is_telling = before.contains(['-', '_', '.']) || before.eq_ignore_ascii_case("password");
    is_telling
        && before.bytes().all(is_in_name)
        && !word.starts_with("--")
        && suggests_secret(before)
}

/// Whether a word looks like a service's key. After `login`, as in `wandb login KEY`, any long word
/// of letters and digits does. Elsewhere that could be the hash of a commit.
fn is_key(word: &str, follows_login: bool) -> bool {
    let rest = match KEY_PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix)) {
        Some(rest) => rest,
        None if follows_login => word,
        None => return false,
    };
    // A name such as `hf_model_with_a_long_name` has no such run of letters and digits.
    let mut runs = rest.split(|c: char| !c.is_ascii_alphanumeric());
    word.bytes().all(is_in_name) && runs.any(|run| run.len() >= MIN_KEY_BYTES)
}

/// Masks the secrets in a script, a URL, a header or JSON.
fn masked_text(text: &str) -> String {
    let bytes = text.as_bytes();
    let mut masked = String::new();
    let mut copied = 0;
    let mut at = 0;
    let mut follows_login = false;
    while at < bytes.len() {
        let name_end = skip(bytes, at, is_in_name);
        if name_end == at {
            follows_login &= !b"\n;&|".contains(&bytes[at]);
            at += 1;
            continue;
        }
        follows_login |= &text[at..name_end] == "login";
        let secret = if bytes[name_end..].starts_with(b"://") {
            password_of_url(bytes, name_end + "://".len())
        } else if is_key(&text[at..name_end], follows_login) {
            Some(at..name_end)
        } else {
            secret_after(text, at..name_end)
        };
        at = name_end;
        if let Some(secret) = secret.filter(|secret| !secret.is_empty()) {
            masked += &text[copied..secret.start];
            masked += MASK;
            copied = secret.end;
            at = secret.end;
        }
    }
    masked + &text[copied..]
}

/// Where the value of the name at `name` is, if that is a secret.
fn secret_after(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let is_blank = |byte| byte == b' ' || byte == b'\t';
    let after_quote = skip(bytes, name.end, |byte| b"\\\"']".contains(&byte));
    let separator = skip(bytes, after_quote, is_blank);
    if matches!(bytes.get(separator), Some(b'=' | b':')) {
        if !suggests_secret(&text[name]) {
            return None;
        }
        let value = value_at(bytes, skip(bytes, separator + 1, is_blank));
        // In `Authorization: Bearer KEY`, the secret is the second word.
        let is_scheme = |scheme: &&str| text[value.clone()].eq_ignore_ascii_case(scheme);
        if ["bearer", "basic", "token"].iter().any(is_scheme) {
            return Some(value.start..value_at(bytes, skip(bytes, value.end, is_blank)).end);
        }
        return Some(value);
    }
    // A flag's value may be on a continued line, or be the next item of a list in Python.
    let mut start = skip(bytes, after_quote, |byte| is_blank(byte) || byte == b',');
    while bytes[start..].starts_with(b"\\\n") {
        start = skip(bytes, start + 2, is_blank);
    }
    // Only the value's first word is looked at before it is known to be a secret, since to find its
    // end after every name would take quadratic time.
    let word_start = skip(bytes, start, |byte| b"\\\"'".contains(&byte));
    let word_end = skip(bytes, word_start, is_in_name);
    if USER_FLAGS.contains(&&text[name.clone()]) && bytes.get(word_end) == Some(&b':') {
        return Some(value_at(bytes, word_end + 1));
    }
    let is_apart = start > after_quote;
    (is_apart && announces_secret(&text[name], &text[word_start..word_end]))
        .then(|| value_at(bytes, start))
}

/// The value that begins at `start`: what is inside its quotes, or else one word of a shell.
fn value_at(bytes: &[u8], start: usize) -> Range<usize> {
    // A quote inside a quoted script has a backslash before it.
    let quote_at = skip(bytes, start, |byte| byte == b'\\');
    if let Some(b'"' | b'\'') = bytes.get(quote_at) {
        let quote = &bytes[start..=quote_at];
        let mut end = quote_at + 1;
        while end < bytes.len() && !bytes[end..].starts_with(quote) {
            end += if bytes[end] == b'\\' && quote == b"\"" { 2 } else { 1 };
        }
        return quote_at + 1..end.min(bytes.len());
    }
    let mut depth = 0_usize;
    let mut is_escaped = false;
    let end = skip(bytes, start, |byte| {
        let was_escaped = std::mem::replace(&mut is_escaped, byte == b'\\');
        match byte {
            _ if was_escaped => {}
            b'(' | b'{' => depth += 1,
            b')' | b'}' if depth > 0 => depth -= 1,
            _ => return byte != b'\n' && (depth > 0 || !b" \t\r;&|<>\"')}".contains(&byte)),
        }
        true
    });
    start..end
}

/// Where the password is, in the URL whose user or host begins at `start`.
fn password_of_url(bytes: &[u8], start: usize) -> Option<Range<usize>> {
    // The search ends at the next URL, which keeps it linear.
    let ends_url =
        |at: &usize| b" \t\r\n\"'".contains(&bytes[*at]) || bytes[*at..].starts_with(b"://");
    let url = &bytes[start..(start..bytes.len()).find(ends_url).unwrap_or(bytes.len())];
    let authority = &url[..skip(url, 0, |byte| byte != b'/')];
    let last_at_sign = |part: &[u8]| part.iter().rposition(|&byte| byte == b'@');
    let colon = authority.iter().position(|&byte| byte == b':');
    let secret = match (colon, last_at_sign(authority)) {
        (Some(colon), Some(end)) if colon < end => colon + 1..end,
        // A user with no password is a token, as in a clone from a Git host.
        (_, Some(end)) if end >= MIN_KEY_BYTES => 0..end,
        // What follows the colon is no port, so it is a password with a `/` in it.
        (Some(colon), None) if !authority[colon + 1..].iter().all(u8::is_ascii_digit) => {
            colon + 1..last_at_sign(url)?
        }
        _ => return None,
    };
    Some(start + secret.start..start + secret.end)
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-.+".contains(&byte)
}

/// The position of the first byte from `start` on that fails the test.
fn skip(bytes: &[u8], start: usize, mut test: impl FnMut(u8) -> bool) -> usize {
    start + bytes[start..].iter().take_while(|&&byte| test(byte)).count()
}

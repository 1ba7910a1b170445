//! Decides whether a name and its value are a secret or a hyperparameter.
//!
//! Machine learning has `token`, `key` and `pass` for other things, so the less a name says, the
//! more its value must look like a secret. A measured number is never one.

/// Whatever stands under a name with one of these endings is a secret.
const PASSWORD_ENDINGS: [&str; 5] = ["password", "passwd", "passphrase", "pwd", "pw"];
const SECRET_ENDINGS: [&str; 8] =
    ["secret", "secrets", "credential", "credentials", "creds", "jwt", "authorization", "cookie"];
/// After one of these words, `token`, `key` and `pass` mean a credential.
const OWNERS: &str = "api access account admin app auth bearer bot client comet db encryption gh \
    git github gitlab hf hub license master mlflow neptune openai private proxy refresh secret \
    session signing slack ssh tracking user wandb";
/// After one of these words, `token` is a term of machine learning.
const NO_OWNERS: &str = "pad eos bos unk mask sep cls per max label text input output target first";
/// The least that a value has, if its name leaves a doubt.
const MIN_DOUBTFUL_BYTES: usize = 8;

/// What a name says of its value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Secrecy {
    None,
    /// Such as `reward_key` or `token_type`: only a value that looks random is a secret.
    IfRandom,
    /// Such as `my_token` or `initializer_token`.
    IfLong,
    /// Such as `hf_token` or `api-key`: all but a small number.
    Likely,
    Always,
}

/// Whether `value` is a secret under `name`, which is a flag, a variable or a key.
pub(super) fn is_secret(name: &[u8], value: &[u8]) -> bool {
    let is_blank = ["", "none", "null", "true", "false", "***"]
        .iter()
        .any(|blank| value.eq_ignore_ascii_case(blank.as_bytes()));
    let is_integer = value.iter().all(u8::is_ascii_digit);
    if is_blank || (!is_integer && is_quantity(value)) {
        return false;
    }
    let is_long = value.len() >= MIN_DOUBTFUL_BYTES;
    // After a switch or a label, this is the next parameter or metric.
    let key = value.split(|&byte| byte == b'=').next().unwrap_or(value);
    let rest = value.get(key.len() + 1..).unwrap_or_default();
    let is_pair = is_words(key) && !matches!(rest, [] | [b'=', ..]) && !looks_random(rest);
    match secrecy(name) {
        // A script prints its working directory under that name too.
        Secrecy::Always => !(name == b"pwd" && value.starts_with(b"/")),
        _ if is_pair => false,
        Secrecy::None => false,
        Secrecy::IfRandom => !is_integer && looks_random(value),
        // A count of tokens can be long too, but not as a variable, and a budget is round.
        Secrecy::IfLong if is_integer => is_long && is_variable(name) && !value.ends_with(b"000"),
        Secrecy::IfLong if is_words(value) => is_long && is_variable(name),
        Secrecy::IfLong => is_long && !matches!(value, [b'<' | b'[', .., b'>' | b']']),
        Secrecy::Likely => !is_integer || value.len() >= 6,
    }
}

/// Whether several secrets may follow this flag, as in `--api-keys X Y`.
pub(super) fn takes_several(name: &[u8]) -> bool {
    name.starts_with(b"--") && holds_secrets(name)
}

/// Whether the values that are nested under this name are secrets.
pub(super) fn holds_secrets(name: &[u8]) -> bool {
    name.ends_with(b"s") && secrecy(name) >= Secrecy::Likely
}

/// Whether any value is a secret under this name, even one of several words.
pub(super) fn is_password(name: &[u8]) -> bool {
    secrecy(name) == Secrecy::Always
}

/// Whether the value of a variable that comes from a Kubernetes Secret is worth masking. People
/// keep a region or a batch size there too.
pub(super) fn is_stored_secret(value: &[u8]) -> bool {
    is_secret(b"MY_TOKEN", value)
}

/// Whether the text is long, and has no words: it is one long run, or often changes between
/// letters, capitals and digits.
pub(super) fn looks_random(text: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| {
        let is_hump = pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (is_hump || pair[0].is_ascii_digit() != pair[1].is_ascii_digit())
    };
    let changes = text.windows(2).filter(is_change).count();
    text.len() >= MIN_DOUBTFUL_BYTES && (changes >= 4 || longest_run(text) >= 16)
}

/// The most letters and digits that stand in a row.
pub(super) fn longest_run(text: &[u8]) -> usize {
    text.split(|byte| !byte.is_ascii_alphanumeric()).map(<[u8]>::len).max().unwrap_or(0)
}

fn secrecy(name: &[u8]) -> Secrecy {
    let words = words_of(name);
    let is_among = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let is_owned = |nouns: &[&str]| {
        let glued = words.iter().flat_map(|word| nouns.iter().flat_map(|it| word.strip_suffix(it)));
        let apart = words.windows(2).filter(|pair| nouns.contains(&pair[1].as_str()));
        glued.chain(apart.map(|pair| pair[0].as_str())).any(|owner| is_among(OWNERS, owner))
    };
    let Some((last, others)) = words.split_last() else { return Secrecy::None };
    let before = others.last().map_or("", String::as_str);
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| last.ends_with(ending));
    let is_setting = name.starts_with(b"-") || is_variable(name);
    let is_alone = others.is_empty() && is_setting;
    let is_hint = |word: &String| {
        is_among("token tokens key keys pass secret password auth bearer", word)
            || word.ends_with("key")
    };

    if matches!(name, b"PWD" | b"OLDPWD") {
        Secrecy::None
    } else if ends_in(&PASSWORD_ENDINGS)
        || (last == "pass" && is_among(OWNERS, before))
        || last == "passwords"
    {
        Secrecy::Always
    } else if ends_in(&SECRET_ENDINGS)
        || is_owned(&["token", "key", "keys"])
        || (is_alone && is_among("token pass", last))
    {
        Secrecy::Likely
    } else if (last.ends_with("token") && !is_among(NO_OWNERS, before))
        || is_among("pat auth sig signature", last)
        || (last == "pass" && is_variable(name))
    {
        Secrecy::IfLong
    } else if words.iter().any(is_hint) {
        Secrecy::IfRandom
    } else {
        Secrecy::None
    }
}

/// Whether the text is a few short words, such as `painting`, `val_loss` or `data.csv`.
fn is_words(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_lowercase() || b"_./ ".contains(byte))
        && longest_run(text) < 14
}

fn is_variable(name: &[u8]) -> bool {
    !name.iter().any(u8::is_ascii_lowercase)
}

/// Whether the text is a number, a time or a ratio, perhaps with a unit or in `tensor(…)`.
fn is_quantity(text: &[u8]) -> bool {
    let text = text.rsplit(|&byte| byte == b'(').next().unwrap_or(text);
    let is_numeric = |byte: &&u8| byte.is_ascii_digit() || b".,:/%+-e)".contains(byte);
    let (number, unit) = text.split_at(text.iter().take_while(is_numeric).count());
    let is_unit = unit.len() <= 4 && !unit.iter().any(u8::is_ascii_digit);
    is_unit
        && number.iter().take(2).any(u8::is_ascii_digit)
        && (unit.is_empty() || number.contains(&b'.'))
}

/// The words of `--hf-token`, `HF_TOKEN_2` or `hfToken`, in lower case.
fn words_of(name: &[u8]) -> Vec<String> {
    let continues_word = |previous: &u8, next: &u8| {
        let is_hump = previous.is_ascii_lowercase() && next.is_ascii_uppercase();
        previous.is_ascii_alphabetic() && next.is_ascii_alphabetic() && !is_hump
    };
    let words = name.chunk_by(continues_word).filter(|word| word[0].is_ascii_alphabetic());
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}

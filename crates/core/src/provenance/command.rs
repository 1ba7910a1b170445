//! Finds the parameters in a command's words.

use indexmap::IndexMap;

use super::script::{ShellWord, program_name, script_position, simple_commands};
use super::{Parameters, is_name, is_number};

const MAX_PARAMETERS: usize = 256;
/// How far a script within a script is followed.
const MAX_DEPTH: usize = 4;
/// These print, or only prepare for training, so their words are no parameters of the run.
const HELPERS: &str = "echo printf [ [[ test set trap cd ls cat tee head tail grep sed awk cut dd \
    seq sleep mkdir cp mv rm ln tar unzip rsync curl wget git pip pip3 apt apt-get yum apk aws \
    gsutil nvidia-smi";
/// These stand before the program in a command of a script.
const KEYWORDS: [&str; 11] =
    ["if", "then", "elif", "else", "while", "until", "do", "{", "!", "exec", "time"];

/// What a command says about its parameters. A name has no value if only the shell knows it: the
/// script computes it, or gives the name several.
#[derive(Debug, Default)]
pub struct CommandParameters(IndexMap<String, Option<String>>);

impl CommandParameters {
    /// `words` is an argv.
    pub fn of(words: &[String]) -> Self {
        let mut found = Self::default();
        found.add_command(&words.iter().map(|word| ShellWord::plain(word)).collect::<Vec<_>>(), 0);
        found
    }

    /// The parameters whose values the command spells out.
    pub fn known(&self) -> Parameters {
        self.0.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))).collect()
    }

    /// The names whose values only the shell knows.
    pub fn computed(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name.as_str())
    }

    fn add_command(&mut self, words: &[ShellWord], depth: usize) {
        if is_helper(words) {
            return;
        }
        let texts: Vec<&str> = words.iter().map(|word| word.text.as_str()).collect();
        let Some(at) = script_position(&texts) else { return self.add_words(words) };
        self.add_words(&words[..at]);
        if depth < MAX_DEPTH && words[at].is_plain {
            self.add_script(texts[at], depth + 1);
        }
        self.add_words(&words[at + 1..]);
    }

    /// The words in a branch of `if` or `case` don't count as plain, since it may not be taken.
    fn add_script(&mut self, script: &str, depth: usize) {
        let mut open_branches = 0_usize;
        for mut command in simple_commands(script) {
            command.iter_mut().for_each(|word| word.is_plain &= open_branches == 0);
            self.add_command(&command, depth);
            for word in command.iter().map(|word| word.text.as_str()) {
                match word {
                    "if" | "case" => open_branches += 1,
                    "fi" | "esac" => open_branches = open_branches.saturating_sub(1),
                    _ if KEYWORDS.contains(&word) => {}
                    _ => break,
                }
            }
        }
    }

    /// Within one command a later value replaces an earlier one, as it does for argparse. Which of
    /// two commands runs, only the shell knows.
    fn add_words(&mut self, words: &[ShellWord]) {
        let own: IndexMap<&str, ShellWord> = pairs(words).into_iter().collect();
        for (name, word) in own {
            let passes_variable_on =
                !word.is_plain && word.text.trim_matches(['$', '{', '}']) == name;
            let value = word.is_plain.then_some(word.text);
            let has_room = self.0.len() < MAX_PARAMETERS;
            match self.0.get_mut(name) {
                Some(earlier) if *earlier != value && !passes_variable_on => *earlier = None,
                None if has_room => drop(self.0.insert(name.to_owned(), value)),
                _ => {}
            }
        }
    }
}

fn is_helper(words: &[ShellWord]) -> bool {
    let texts = words.iter().map(|word| word.text.as_str());
    let mut from_program = texts.skip_while(|word| KEYWORDS.contains(word) || word.contains('='));
    let program = match [from_program.next(), from_program.next(), from_program.next()] {
        [_, Some("-m"), Some(module)] => module,
        [program, ..] => program_name(program.unwrap_or_default()),
    };
    HELPERS.split(' ').any(|helper| helper == program)
}

/// Each name with its value, in order.
fn pairs(words: &[ShellWord]) -> Vec<(&str, ShellWord)> {
    let mut found = Vec::new();
    // Before the program's file, a flag is one of a runner, as in `torchrun --standalone train.py`.
    let mut has_program_file = false;
    for (at, word) in words.iter().enumerate() {
        let text = word.text.as_str();
        let bare = text.trim_start_matches(['-', '+']);
        let following = &words[at + 1..];
        if let Some((name, value)) = bare.split_once('=') {
            if is_name(name) {
                found.push((name, ShellWord { text: value.to_owned(), is_plain: word.is_plain }));
            }
        } else if text.starts_with("--") && is_name(bare) {
            let mut value = value_of_flag(following, has_program_file);
            value.is_plain &= word.is_plain;
            found.push((bare, value));
        } else if text.starts_with('-') && is_name(bare) {
            // Most short flags are switches of an interpreter, so only a number or a variable
            // counts as a value.
            let value = following.first().filter(|it| is_number(&it.text) || it.text.contains('$'));
            found.extend(value.map(|value| (bare, value.clone())));
        }
        has_program_file |= text == "-m" || is_program_file(text);
    }
    found
}

/// The word after a flag, or the numbers after it. A switch has the value `true`.
fn value_of_flag(following: &[ShellWord], has_program_file: bool) -> ShellWord {
    let numbers = following.iter().map(|word| word.text.as_str()).take_while(|it| is_number(it));
    let numbers: Vec<&str> = numbers.collect();
    let is_value = |next: &&ShellWord| {
        let is_override = next.text.split_once('=').is_some_and(|(name, _)| is_name(name));
        let is_program = is_program_file(&next.text) || next.text.starts_with("python");
        !next.text.starts_with('-') && !is_override && (has_program_file || !is_program)
    };
    match following.first().filter(is_value) {
        _ if !numbers.is_empty() => ShellWord::plain(&numbers.join(" ")),
        Some(next) => next.clone(),
        None => ShellWord::plain("true"),
    }
}

fn is_program_file(word: &str) -> bool {
    word.ends_with(".py") || word.ends_with(".sh")
}

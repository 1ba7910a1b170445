//! Splits a shell script into its simple commands and their words.
//!
//! A crate such as shlex gives only the words. Parameters also need to know where a command ends,
//! and which words the shell will replace: `'$x'` is a value, and `"$x"` is not one yet.

use std::iter::Peekable;
use std::str::Chars;

pub const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "ksh"];

/// One word, without its quotes.
#[derive(Debug, Clone)]
pub(super) struct ShellWord {
    pub text: String,
    /// False if the word has a variable or a command that the shell has yet to replace.
    pub is_plain: bool,
    /// If so, the shell does not split a variable's value into several words.
    pub has_quotes: bool,
}

/// Gives the value of a variable, if that is known.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl ShellWord {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), is_plain: true, has_quotes: false }
    }

    /// The words that the shell makes of it, or itself if that is not known.
    pub fn expanded(self, variables: Variables) -> Vec<Self> {
        let text = if self.is_plain { None } else { with_variables(&self.text, variables) };
        match text {
            Some(text) if self.has_quotes => vec![Self::plain(&text)],
            Some(text) => text.split_whitespace().map(Self::plain).collect(),
            None => vec![self],
        }
    }
}

/// Replaces each `$NAME` and `${NAME}`. None if the text has any other work for the shell.
fn with_variables(text: &str, variables: Variables) -> Option<String> {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().filter(|_| !text.contains(['`', '(']))?.to_owned();
    for piece in pieces {
        let (name, rest) = match piece.strip_prefix('{') {
            Some(inner) => inner.split_once('}')?,
            None => piece.split_at(piece.find(|c| !is_in_variable(c)).unwrap_or(piece.len())),
        };
        expanded += &(variables(name)? + rest);
    }
    Some(expanded)
}

fn is_in_variable(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether the script may give the variable a value of its own: it has the name with no `$`.
pub(super) fn may_set(script: &str, name: &str) -> bool {
    script.match_indices(name).any(|(at, _)| {
        let (before, after) = (&script[..at], &script[at + name.len()..]);
        let is_whole = !before.ends_with(is_in_variable) && !after.starts_with(is_in_variable);
        is_whole && !before.ends_with(['$', '-']) && !before.ends_with("${")
    })
}

/// The last part of a program's path.
pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The position of the word that a shell among `words` runs as its `-c` script.
pub(super) fn script_position(words: &[&str]) -> Option<usize> {
    let shell = words.iter().position(|word| SHELLS.contains(&program_name(word)))?;
    let mut has_script = false;
    for at in shell + 1..words.len() {
        let word = words[at];
        let names_option = words[at - 1].starts_with('-') && words[at - 1].ends_with('o');
        if !word.starts_with('-') && !names_option {
            return has_script.then_some(at);
        }
        has_script |= word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    }
    None
}

/// The script's commands. Comments, redirections and here-documents are left out.
pub(super) fn simple_commands(script: &str) -> Vec<Vec<ShellWord>> {
    let mut scanner = ScriptScanner { rest: script.chars().peekable(), terminators: Vec::new() };
    let mut commands = Vec::new();
    let mut words = Vec::new();
    while let Some(&next) = scanner.rest.peek() {
        match next {
            ' ' | '\t' | '\r' => drop(scanner.rest.next()),
            '#' => drop(scanner.rest_of_line()),
            '<' | '>' => scanner.skip_redirection(),
            '\n' | ';' | '&' | '|' | '(' | ')' => {
                scanner.rest.next();
                commands.push(std::mem::take(&mut words));
                if next == '\n' {
                    scanner.skip_here_documents();
                }
            }
            _ => words.extend(scanner.word()),
        }
    }
    commands.push(words);
    commands
}

struct ScriptScanner<'a> {
    rest: Peekable<Chars<'a>>,
    /// The lines that end the here-documents which begin on the next line.
    terminators: Vec<String>,
}

impl ScriptScanner<'_> {
    /// None for what is no word: a line's continuation, or the `2` of `2>file`.
    fn word(&mut self) -> Option<ShellWord> {
        let mut word = ShellWord::plain("");
        let mut open_quote = None;
        loop {
            let opens_list = word.text.ends_with(['$', '=']);
            let is_in_word = |c: &char| {
                open_quote.is_some() || !" \t\r\n;&|()<>".contains(*c) || (*c == '(' && opens_list)
            };
            let Some(c) = self.rest.next_if(is_in_word) else { break };
            match (open_quote, c) {
                (Some(quote), _) if c == quote => open_quote = None,
                (Some('\''), _) => word.text.push(c),
                (_, '\\') => word.text.extend(self.rest.next().filter(|next| *next != '\n')),
                (None, '\'' | '"') => {
                    open_quote = Some(c);
                    word.has_quotes = true;
                }
                (_, '$') => {
                    word.is_plain = false;
                    word.text.push(c);
                }
                (None, '(') | (_, '`') => self.add_nested(c, &mut word),
                (_, '(' | '{') if word.text.ends_with('$') => self.add_nested(c, &mut word),
                _ => word.text.push(c),
            }
        }
        let is_descriptor = word.text.len() == 1 && matches!(self.rest.peek(), Some('<' | '>'));
        (!is_descriptor && (word.has_quotes || !word.text.is_empty())).then_some(word)
    }

    /// Adds a substitution or an array, from `opening` to the bracket that closes it.
    fn add_nested(&mut self, opening: char, word: &mut ShellWord) {
        let closing = match opening {
            '(' => ')',
            '{' => '}',
            other => other,
        };
        word.is_plain = false;
        word.text.push(opening);
        let mut depth = 1_usize;
        while depth > 0
            && let Some(c) = self.rest.next()
        {
            word.text.push(c);
            if c == closing {
                depth -= 1;
            } else if c == opening {
                depth += 1;
            }
        }
    }

    fn skip_redirection(&mut self) {
        let operator = self.take_while(|c| "<>&-".contains(c));
        self.take_while(|c| c == ' ');
        let target = self.word();
        if matches!(operator.as_str(), "<<" | "<<-") {
            self.terminators.extend(target.map(|word| word.text));
        }
    }

    fn skip_here_documents(&mut self) {
        for terminator in std::mem::take(&mut self.terminators) {
            while self.rest_of_line().trim() != terminator && self.rest.next().is_some() {}
        }
    }

    fn rest_of_line(&mut self) -> String {
        self.take_while(|c| c != '\n')
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.rest.next_if(|c| test(*c))).collect()
    }
}

//! Rules for the words of a container's `command` and `args`.

/// Linux starts no program with a longer argument. Annotations are held to the same length, since
/// they become an argument of the sidecar.
pub const MAX_TEXT_BYTES: usize = 128 * 1024 - 1;

/// Gives the word that the kubelet expands to `text`. It expands `$(NAME)` and `$$` in each word.
pub fn escape_dollars(text: &str) -> String {
    text.replace('$', "$$")
}

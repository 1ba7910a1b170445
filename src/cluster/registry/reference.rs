//! Image names, read as container runtimes read them.

use anyhow::{Result, ensure};

pub const DOCKER_HUB: &str = "docker.io";

/// An image's name, taken apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageReference {
    /// `HOST` or `HOST:PORT`
    pub registry: String,
    pub repository: String,
    /// A digest if the name has one, else the tag.
    pub version: String,
}

impl ImageReference {
    /// Parses `[REGISTRY/]repository[:TAG][@DIGEST]`, and fills in the defaults.
    pub fn parse(image: &str) -> Result<Self> {
        let (rest, digest) = match image.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest)),
            None => (image, None),
        };
        let (name, tag) = match rest.rsplit_once(':') {
            // A colon before a slash starts the registry's port.
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (rest, "latest"),
        };
        let (registry, path) = match name.split_once('/') {
            Some((first, path)) if looks_like_host(first) => (first, path),
            _ => (DOCKER_HUB, name),
        };
        // The parts go into URLs, so none may hold a character that means something there.
        ensure!(
            is_registry(registry) && is_path(path) && is_tag(tag) && digest.is_none_or(is_digest),
            "that is not an image name of the form [REGISTRY/]repository[:TAG][@sha256:HEX]"
        );
        let registry = canonical_registry(registry);
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry,
            repository: format!("{library}{path}"),
            version: digest.unwrap_or(tag).to_owned(),
        })
    }

    /// True if the name has a digest, so that what it stands for can't change.
    pub fn is_pinned(&self) -> bool {
        is_digest(&self.version)
    }

    /// Where the registry's API is.
    pub fn host(&self) -> &str {
        if self.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.registry }
    }
}

/// True if a name's first component is a registry, and not a user of Docker Hub.
fn looks_like_host(first: &str) -> bool {
    first == "localhost" || first.contains(['.', ':']) || first.contains(char::is_uppercase)
}

fn is_registry(registry: &str) -> bool {
    is_word(registry, ".-:[]") && registry.len() <= 255
}

fn is_path(path: &str) -> bool {
    let is_component = |part: &str| is_word(part, "._-") && part.starts_with(char::is_alphanumeric);
    path.split('/').all(is_component) && !path.contains(char::is_uppercase) && path.len() <= 255
}

fn is_tag(tag: &str) -> bool {
    is_word(tag, "._-") && !tag.starts_with(['.', '-']) && tag.len() <= 128
}

/// True if the text is not empty, and has only ASCII letters, digits and the given punctuation.
fn is_word(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// A registry's name in lower case, with Docker Hub's several names given as one.
pub fn canonical_registry(registry: &str) -> String {
    let registry = registry.to_ascii_lowercase();
    if matches!(&*registry, "index.docker.io" | "registry-1.docker.io") {
        DOCKER_HUB.to_owned()
    } else {
        registry
    }
}

pub fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str, length| {
        hex.len() == length && hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
    };
    match text.split_once(':') {
        Some(("sha256", hex)) => is_hex(hex, 64),
        Some(("sha512", hex)) => is_hex(hex, 128),
        _ => false,
    }
}

/// The digest of `bytes`, by the algorithm of `like` if that is a digest, and else by SHA-256.
pub fn digest(bytes: &[u8], like: &str) -> String {
    use ring::digest::{SHA256, SHA512};
    let (name, algorithm) =
        if like.starts_with("sha512:") { ("sha512", &SHA512) } else { ("sha256", &SHA256) };
    let hex: String = ring::digest::digest(algorithm, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("{name}:{hex}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_a_runtime_would() {
        let sha = digest(b"", "");
        for (image, host, repository, version) in [
            ("python:3.12", "registry-1.docker.io", "library/python", "3.12"),
            ("python", "registry-1.docker.io", "library/python", "latest"),
            ("pytorch/pytorch:2.5-cuda12", "registry-1.docker.io", "pytorch/pytorch", "2.5-cuda12"),
            ("index.docker.io/python", "registry-1.docker.io", "library/python", "latest"),
            ("localhost/train", "localhost", "train", "latest"),
            ("localhost:5000", "registry-1.docker.io", "library/localhost", "5000"),
            ("Registry/a", "registry", "a", "latest"),
            ("r.example:5000/a/b/c", "r.example:5000", "a/b/c", "latest"),
            ("[2001:db8::1]:5000/a:V_1", "[2001:db8::1]:5000", "a", "V_1"),
            (&format!("r.example/a:ignored@{sha}"), "r.example", "a", &sha),
        ] {
            let name = ImageReference::parse(image).unwrap();
            assert_eq!(
                (name.host(), &*name.repository, &*name.version),
                (host, repository, version)
            );
            assert_eq!(name.is_pinned(), version == sha);
        }
    }

    #[test]
    fn nothing_in_a_name_can_change_the_url() {
        let names = "a: :1 Python a//b r.example/../b r.example/a?x=1 r.example/a:1#x \
            r.example/a:.. u@r.example/a r.example\\x/a r.example/a%2fb a@sha256:12 \
            a@sha256:../x https://r.example/a é";
        for image in names.split(' ').chain(["", " python", "python\n"]) {
            assert!(ImageReference::parse(image).is_err(), "{image:?}");
        }
    }
}

//! Image names, read as container runtimes read them.

use anyhow::{Result, ensure};

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// `HOST` or `HOST:PORT`
    pub registry: String,
    pub repository: String,
    /// A digest if the name has one, else the tag.
    pub version: String,
}

impl Reference {
    pub fn parse(image: &str) -> Result<Self> {
        let (rest, digest) =
            image.split_once('@').map_or((image, None), |(rest, digest)| (rest, Some(digest)));
        let (name, tag) =
            rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, "latest"));
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_uppercase())
        };
        let (registry, path) =
            name.split_once('/').filter(|(first, _)| is_host(first)).unwrap_or((DOCKER_HUB, name));

        // These go into URLs, so nothing in them may mean something there.
        let is_word = |text: &str, more: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let is_component =
            |part: &str| is_word(part, "._-") && part.starts_with(char::is_alphanumeric);
        let is_path = path.split('/').all(is_component)
            && !path.contains(char::is_uppercase)
            && path.len() <= 255;
        let is_tag = is_word(tag, "._-") && !tag.starts_with(['.', '-']) && tag.len() <= 128;
        ensure!(
            is_word(registry, ".-:[]")
                && registry.len() <= 255
                && is_path
                && is_tag
                && digest.is_none_or(is_digest),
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

    pub fn is_pinned(&self) -> bool {
        is_digest(&self.version)
    }

    /// Where the registry's API is.
    pub fn host(&self) -> &str {
        if self.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.registry }
    }
}

/// Gives Docker Hub's several names as one.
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

/// The digest of `bytes`, by the algorithm of `like` if that is a digest.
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
            let name = Reference::parse(image).unwrap();
            assert_eq!(
                (name.host(), &*name.repository, &*name.version),
                (host, repository, version)
            );
            assert_eq!(name.is_pinned(), version == sha);
        }
    }

    #[test]
    fn nothing_in_a_name_can_change_the_url() {
        let names = "a: :1 Python a//b r.example/../b r.example/a?x=1 r.example/a:1#x r.example/a:.. u@r.example/a \
            r.example\\x/a r.example/a%2fb a@sha256:12 a@sha256:../x https://r.example/a é";
        for image in names.split(' ').chain(["", " python", "python\n"]) {
            assert!(Reference::parse(image).is_err(), "{image:?}");
        }
    }
}

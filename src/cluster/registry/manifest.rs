//! From an image's manifest or index to its command.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::session::RepositorySession;
use crate::inject::ImageCommand;

const MAX_PLATFORMS: usize = 24;
const PLATFORMS_AT_ONCE: usize = 4;
/// The limit on what a command takes in memory, since commands are cached.
const MAX_COMMAND_BYTES: usize = 64 << 10;

/// An index, which has `manifests`, or the manifest of one platform's image, which has `config`.
#[derive(Deserialize)]
struct ImageManifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
}

/// A reference to another document, by its digest.
#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

/// What an entry of an index runs on.
#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// The architecture as a node's label has it, and the variant unless that is the default.
    fn normalized(&self) -> (&str, Option<&str>) {
        let architecture = match &*self.architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let is_default = |variant: &&str| {
            matches!((architecture, *variant), ("amd64", "v1") | ("arm64", "v8") | (_, ""))
        };
        (architecture, self.variant.as_deref().filter(|variant| !is_default(variant)))
    }
}

impl Descriptor {
    /// True if the entry runs on Linux on one of the architectures, or on any if none is given.
    ///
    /// A node's label has no variant, so `arm64` includes `arm64/v8`. Attestations are left out,
    /// since their system is `unknown`.
    fn suits(&self, architectures: &[String]) -> bool {
        let Some(platform) = &self.platform else { return true };
        let (architecture, _) = platform.normalized();
        let is_allowed =
            architectures.is_empty() || architectures.iter().any(|allowed| allowed == architecture);
        platform.os == "linux" && is_allowed
    }

    /// The platform as `linux/arm64/v8`, cut short for a message.
    fn platform_name(&self) -> String {
        let Some(Platform { os, architecture, variant }) = &self.platform else {
            return "any platform".to_owned();
        };
        let name = match variant {
            Some(variant) => format!("{os}/{architecture}/{variant}"),
            None => format!("{os}/{architecture}"),
        };
        trialtap_core::text::clip(&name, 32).into_owned()
    }
}

/// The image's command, from its `root` manifest or index. It is an error if the command differs
/// between the platforms where the pod may run.
pub async fn command(
    session: &RepositorySession<'_>,
    root: Vec<u8>,
    architectures: &[String],
) -> Result<ImageCommand> {
    let mut manifest: ImageManifest = parse(root, "manifest")?;
    // Some tools wrap the index of platforms in another.
    if let Some([only]) = manifest.manifests.as_deref()
        && only.platform.is_none()
    {
        manifest = parse(session.fetch("manifests", &only.digest).await?, "manifest")?;
    }
    let Some(all) = &manifest.manifests else { return configured_command(session, manifest).await };

    // A node runs the first entry of its platform. A later one may be no image at all, such as
    // SOCI's index.
    let mut platforms = HashSet::new();
    let mut suitable: Vec<_> = all.iter().filter(|entry| entry.suits(architectures)).collect();
    suitable.retain(|entry| platforms.insert(entry.platform.as_ref().map(Platform::normalized)));
    ensure!(suitable.len() <= MAX_PLATFORMS, "it has more than {MAX_PLATFORMS} platforms");
    let look_ups: Vec<_> = suitable.iter().map(|entry| platform_command(session, entry)).collect();
    let commands: Vec<_> = stream::iter(look_ups).buffered(PLATFORMS_AT_ONCE).try_collect().await?;
    let Some(first) = commands.first() else {
        let names: Vec<_> = all.iter().take(MAX_PLATFORMS).map(Descriptor::platform_name).collect();
        bail!("it has no Linux platform that the pod may run on, only [{}]", names.join(", "));
    };
    if let Some(other) = commands.iter().position(|command| command != first) {
        let one = suitable[0].platform_name();
        let another = suitable[other].platform_name();
        bail!(
            "its commands for {one} and {another} differ, and no kubernetes.io/arch in the \
             nodeSelector chooses one"
        );
    }
    Ok(first.clone())
}

/// The command of one entry of an index.
async fn platform_command(
    session: &RepositorySession<'_>,
    entry: &Descriptor,
) -> Result<ImageCommand> {
    let manifest = parse(session.fetch("manifests", &entry.digest).await?, "manifest")?;
    configured_command(session, manifest).await
}

/// The command in the configuration that one platform's manifest points to.
async fn configured_command(
    session: &RepositorySession<'_>,
    manifest: ImageManifest,
) -> Result<ImageCommand> {
    #[derive(Deserialize)]
    struct ImageConfiguration {
        config: Option<ExecutionParameters>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct ExecutionParameters {
        entrypoint: Option<Vec<String>>,
        cmd: Option<Vec<String>>,
    }
    let Some(config) = manifest.config else {
        bail!("its manifest is neither OCI's nor Docker's version 2")
    };
    let image: ImageConfiguration =
        parse(session.fetch("blobs", &config.digest).await?, "configuration")?;
    let ExecutionParameters { entrypoint, cmd } = image.config.unwrap_or_default();
    let entrypoint = entrypoint.unwrap_or_default();
    let cmd = cmd.unwrap_or_default();
    let bytes: usize =
        entrypoint.iter().chain(&cmd).map(|word| size_of::<String>() + word.len()).sum();
    ensure!(bytes <= MAX_COMMAND_BYTES, "its ENTRYPOINT and CMD take more than 64 KiB");
    Ok(ImageCommand { entrypoint, cmd })
}

/// Parses a document. The parser's message is dropped, since it would quote the document.
fn parse<T: DeserializeOwned>(bytes: Vec<u8>, what: &str) -> Result<T> {
    serde_json::from_slice(&bytes).map_err(|_| anyhow!("what the registry sent is no image {what}"))
}

//! From an image's manifest or index to its command.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::session::Session;
use crate::inject::ImageCommand;

const MAX_PLATFORMS: usize = 24;
const PLATFORMS_AT_ONCE: usize = 4;
/// In memory, since it is cached.
const MAX_COMMAND_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    /// The architecture as a node's label has it, and the variant unless that is the default one.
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
    /// A node's label has no variant, so `arm64` takes in `arm64/v8`. Attestations have the system `unknown`.
    fn suits(&self, architectures: &[String]) -> bool {
        self.platform.as_ref().is_none_or(|platform| {
            let (architecture, _) = platform.normalized();
            platform.os == "linux"
                && (architectures.is_empty()
                    || architectures.iter().any(|allowed| allowed == architecture))
        })
    }

    fn platform_name(&self) -> String {
        let Some(Platform { os, architecture, variant }) = &self.platform else {
            return "any platform".to_owned();
        };
        let name = [Some(os), Some(architecture), variant.as_ref()]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>();
        crate::text::clip(&name.join("/"), 32).into_owned()
    }
}

/// The command that is the same on every platform where the pod may run.
pub async fn command(
    session: &Session<'_>,
    top: Vec<u8>,
    architectures: &[String],
) -> Result<ImageCommand> {
    let mut manifest: Manifest = parse(top, "manifest")?;
    // Some tools wrap the index of platforms in another.
    if let Some([only]) =
        manifest.manifests.as_deref().filter(|all| all.iter().all(|entry| entry.platform.is_none()))
    {
        manifest = parse(session.fetch("manifests", &only.digest).await?, "manifest")?;
    }
    let Some(all) = &manifest.manifests else { return configured(session, manifest).await };

    // A node runs the first entry of its platform. A later one may be no image at all, such as SOCI's index.
    let mut platforms = HashSet::new();
    let mut suitable: Vec<_> = all.iter().filter(|entry| entry.suits(architectures)).collect();
    suitable.retain(|entry| platforms.insert(entry.platform.as_ref().map(Platform::normalized)));
    ensure!(suitable.len() <= MAX_PLATFORMS, "it has more than {MAX_PLATFORMS} platforms");
    let look_ups: Vec<_> = suitable.iter().map(|entry| of_platform(session, entry)).collect();
    let commands: Vec<_> = stream::iter(look_ups).buffered(PLATFORMS_AT_ONCE).try_collect().await?;
    let Some(first) = commands.first() else {
        let names: Vec<_> = all.iter().take(MAX_PLATFORMS).map(Descriptor::platform_name).collect();
        bail!("it has no Linux platform that the pod may run on, only [{}]", names.join(", "));
    };
    if let Some(other) = commands.iter().position(|command| command != first) {
        let (one, another) = (suitable[0].platform_name(), suitable[other].platform_name());
        bail!(
            "its commands for {one} and {another} differ, and no kubernetes.io/arch in the nodeSelector chooses one"
        );
    }
    Ok(first.clone())
}

async fn of_platform(session: &Session<'_>, entry: &Descriptor) -> Result<ImageCommand> {
    configured(session, parse(session.fetch("manifests", &entry.digest).await?, "manifest")?).await
}

async fn configured(session: &Session<'_>, manifest: Manifest) -> Result<ImageCommand> {
    #[derive(Deserialize)]
    struct Image {
        config: Option<Config>,
    }
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Config {
        entrypoint: Option<Vec<String>>,
        cmd: Option<Vec<String>>,
    }
    let Some(config) = manifest.config else {
        bail!("its manifest is neither OCI's nor Docker's version 2")
    };
    let image: Image = parse(session.fetch("blobs", &config.digest).await?, "configuration")?;
    let Config { entrypoint, cmd } = image.config.unwrap_or_default();
    let (entrypoint, cmd) = (entrypoint.unwrap_or_default(), cmd.unwrap_or_default());
    let bytes: usize =
        entrypoint.iter().chain(&cmd).map(|word| size_of::<String>() + word.len()).sum();
    ensure!(bytes <= MAX_COMMAND_BYTES, "its ENTRYPOINT and CMD take more than 64 KiB");
    Ok(ImageCommand { entrypoint, cmd })
}

/// The parser's message would quote the document.
fn parse<T: DeserializeOwned>(bytes: Vec<u8>, what: &str) -> Result<T> {
    serde_json::from_slice(&bytes).map_err(|_| anyhow!("what the registry sent is no image {what}"))
}

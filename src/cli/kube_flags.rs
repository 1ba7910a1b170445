//! Which cluster and namespace, chosen as kubectl chooses them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::Usage;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct KubeFlags {
    /// The namespace [default: the context's]
    #[arg(short, long, value_parser = object_name)]
    pub namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's service
    /// account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl KubeFlags {
    /// A client whose default namespace is the chosen one, and its server's address. Nothing is
    /// contacted yet.
    pub async fn connect(&self) -> anyhow::Result<(kube::Client, String)> {
        let mut config = self.load_config().await?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace = namespace.clone();
        }
        config.connect_timeout = Some(Duration::from_secs(10));
        // The commands have deadlines and retries of their own.
        config.default_retry = false;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        let client = config.try_into().context("the kubeconfig can't be used")?;
        Ok((client, server))
    }

    /// The kubeconfig's settings, or else those of the pod that this runs in.
    async fn load_config(&self) -> anyhow::Result<Config> {
        let error = match self.read_kubeconfig().await {
            Ok(config) => return Ok(config),
            Err(error) => error,
        };
        // If the user named a cluster that can't be used, the pod's own must not take its place.
        let is_named = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        if !is_named && let Ok(config) = Config::incluster() {
            return Ok(config);
        }
        bail!("no cluster is set up: {error}; check KUBECONFIG, --kubeconfig and --context")
    }

    async fn read_kubeconfig(&self) -> Result<Config, KubeconfigError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        match &self.kubeconfig {
            Some(path) => {
                Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await
            }
            None => Config::from_kubeconfig(&options).await,
        }
    }
}

/// Accepts only a name that Kubernetes could have given, since it goes into a URL and a selector.
pub fn object_name(name: &str) -> Result<String, Usage> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        return Ok(name.to_owned());
    }
    Err(Usage(format!(
        "`{name}` is not a Kubernetes name: those have only lower-case letters, digits, `-` and `.`"
    )))
}

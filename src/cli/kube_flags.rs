//! Which cluster and namespace, chosen as kubectl chooses them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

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
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl KubeFlags {
    /// A client whose default namespace is the chosen one, and its server's address. Nothing is contacted yet.
    pub async fn connect(&self) -> anyhow::Result<(kube::Client, String)> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let loaded = match &self.kubeconfig {
            Some(path) => {
                async {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await
                }
                .await
            }
            None => Config::from_kubeconfig(&options).await,
        };
        // A cluster that was named and can't be used must not turn into another one.
        let named = self.kubeconfig.is_some()
            || self.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        let mut config = match loaded {
            Ok(config) => config,
            Err(error) => (!named).then(Config::incluster).and_then(Result::ok).ok_or_else(|| {
                anyhow!("no cluster is set up: {error}; check KUBECONFIG, --kubeconfig and --context")
            })?,
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.connect_timeout = Some(Duration::from_secs(10));
        // The commands have deadlines and retries of their own.
        config.default_retry = false;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        Ok((config.try_into().context("the kubeconfig can't be used")?, server))
    }
}

/// A name goes into a URL and a label selector, so it must be one that Kubernetes could have given.
pub fn object_name(name: &str) -> Result<String, Usage> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        return Ok(name.to_owned());
    }
    Err(Usage(format!(
        "`{name}` is not a Kubernetes name: those have only lower-case letters, digits, `-` and `.`"
    )))
}

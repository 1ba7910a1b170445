//! The flags that shape a patch, shared by `serve`, `inject` and `doctor`.

use std::time::Duration;

use clap::builder::BoolishValueParser;

use super::duration;
use crate::inject::{Quantity, Resources, Settings};

const DEFAULT_IMAGE: &str = concat!("localhost/trialtap:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(next_help_heading = "Injection")]
pub struct InjectionFlags {
    /// The sidecar's image; use the one that the webhook runs
    #[arg(long, env = "TRIALTAP_IMAGE", default_value = DEFAULT_IMAGE, value_parser = image)]
    image: String,
    /// The sidecar's CPU request and limit
    #[arg(long, env = "TRIALTAP_SIDECAR_CPU", default_value = "100m", value_name = "QUANTITY")]
    #[arg(value_parser = Quantity::sidecar_cpu)]
    sidecar_cpu: Quantity,
    /// The sidecar's memory request and limit
    #[arg(long, env = "TRIALTAP_SIDECAR_MEMORY", default_value = "64Mi", value_name = "QUANTITY")]
    #[arg(value_parser = Quantity::sidecar_memory)]
    sidecar_memory: Quantity,
    /// Where Trials report their metrics
    #[arg(long, env = "TRIALTAP_DB_MANAGER", default_value = "katib-db-manager.kubeflow:6789")]
    #[arg(value_name = "HOST:PORT", value_parser = address)]
    db_manager: String,
    /// Join the words of every Trial into one shell script, as Katib does
    #[arg(long, env = "TRIALTAP_SHELL_JOIN", value_parser = BoolishValueParser::new())]
    shell_join: bool,
    /// How long a finished Trial waits for its metrics to be stored before it fails
    #[arg(long, env = "TRIALTAP_DELIVERY_TIMEOUT", default_value = "10m")]
    #[arg(value_name = "DURATION", value_parser = duration::positive)]
    delivery_timeout: Duration,
    /// Leave Trials' Jobs their default of six retries
    #[arg(long, env = "TRIALTAP_KEEP_RETRIES", value_parser = BoolishValueParser::new())]
    keep_retries: bool,
}

impl InjectionFlags {
    pub fn settings(self) -> Settings {
        Settings {
            image: self.image,
            resources: Resources::new(self.sidecar_cpu, self.sidecar_memory),
            db_manager: self.db_manager,
            shell_join: self.shell_join,
            delivery_timeout_seconds: self.delivery_timeout.as_secs_f64().ceil() as u64,
            keep_retries: self.keep_retries,
        }
    }
}

fn image(text: &str) -> Result<String, String> {
    let valid = !text.trim().is_empty()
        && !text.trim().contains(char::is_whitespace)
        && !text.contains("://");
    valid
        .then(|| text.trim().to_owned())
        .ok_or_else(|| format!("name an image, such as {DEFAULT_IMAGE}"))
}

fn address(text: &str) -> Result<String, String> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().to_owned())
        }
        _ => Err("write HOST:PORT, with no scheme".to_owned()),
    }
}

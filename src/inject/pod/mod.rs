//! The fields of a pod that injection reads, borrowed from the request. Nothing here is ever written back whole.
//!
//! A list or map is an `Option` because a patch must create the ones that are absent or null.

mod parsing;

use std::borrow::Cow;
use std::ops::Deref;

use indexmap::IndexMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use parsing::Containers;
pub use parsing::{Text, parse};

use crate::summary::DEFAULT_GRACE_PERIOD_SECONDS;
use crate::workload::Owner;

type Texts<'a> = Option<Vec<Text<'a>>>;
type Pairs<'a> = Option<IndexMap<Text<'a>, Text<'a>>>;

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a pod")]
pub struct Pod<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: PodSpec<'a>,
}

#[derive(Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an object")]
pub struct Metadata<'a> {
    pub name: Option<Text<'a>>,
    pub generate_name: Option<Text<'a>>,
    pub labels: Pairs<'a>,
    pub annotations: Pairs<'a>,
    pub owner_references: Option<Vec<Owner>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an object")]
pub struct PodSpec<'a> {
    pub containers: Containers<'a>,
    pub init_containers: Option<Containers<'a>>,
    pub volumes: Option<Vec<Named<'a>>>,
    pub restart_policy: Option<Text<'a>>,
    termination_grace_period_seconds: Option<i64>,
    pub security_context: Option<SecurityContext<'a>>,
    pub resources: Option<PodResources<'a>>,
    #[serde(rename = "hostPID")]
    pub host_pid: Option<bool>,
    pub os: Option<Named<'a>>,
    pub node_selector: Pairs<'a>,
    pub affinity: Option<Affinity<'a>>,
    pub service_account_name: Option<Text<'a>>,
    pub image_pull_secrets: Option<Vec<Named<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a container")]
pub struct Container<'a> {
    pub name: Text<'a>,
    pub image: Option<Text<'a>>,
    pub image_pull_policy: Option<Text<'a>>,
    command: Texts<'a>,
    args: Texts<'a>,
    pub working_dir: Option<Text<'a>>,
    pub env: Option<Vec<Variable<'a>>>,
    pub ports: Option<Vec<Port<'a>>>,
    pub volume_mounts: Option<Vec<Mount<'a>>>,
    pub restart_policy: Option<Text<'a>>,
    pub security_context: Option<SecurityContext<'a>>,
    /// Parsed only for a Trial.
    lifecycle: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "an object with a name")]
pub struct Named<'a> {
    pub name: Option<Text<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "camelCase", expecting = "a variable")]
pub struct Variable<'a> {
    pub name: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a port")]
pub struct Port<'a> {
    pub name: Option<Text<'a>>,
    pub container_port: Option<u16>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), rename_all = "camelCase", expecting = "a volume mount")]
pub struct Mount<'a> {
    pub name: Text<'a>,
    pub mount_path: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_path: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_path_expr: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only: Option<bool>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a security context")]
pub struct SecurityContext<'a> {
    pub run_as_user: Option<i64>,
    pub run_as_group: Option<i64>,
    pub run_as_non_root: Option<bool>,
    pub se_linux_options: Option<&'a RawValue>,
    pub seccomp_profile: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", expecting = "requests and limits")]
pub struct PodResources<'a> {
    pub requests: Option<IndexMap<Text<'a>, &'a RawValue>>,
    pub limits: Option<IndexMap<Text<'a>, &'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an object")]
pub struct Affinity<'a> {
    /// Parsed only when the platform matters.
    pub node_affinity: Option<&'a RawValue>,
}

impl<'a> Pod<'a> {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.as_ref()?.labels.as_ref()?.get(key).map(Deref::deref)
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &str> {
        self.metadata
            .iter()
            .flat_map(|metadata| metadata.labels.iter().flatten())
            .map(|(key, _)| &**key)
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let annotations =
            self.metadata.iter().flat_map(|metadata| metadata.annotations.iter().flatten());
        annotations.map(|(key, value)| (&**key, &**value))
    }

    /// The position of an ordinary container.
    pub fn container(&self, name: &str) -> Option<usize> {
        self.spec.containers.iter().position(|container| *container.name == *name)
    }

    pub fn all_containers(&self) -> impl Iterator<Item = &Container<'a>> {
        self.spec
            .containers
            .iter()
            .chain(self.spec.init_containers.iter().flat_map(|list| list.iter()))
    }

    /// For a message that says which names would do.
    pub fn container_names(&self) -> String {
        let names: Vec<_> =
            self.spec.containers.iter().map(|container| format!("`{}`", container.name)).collect();
        if names.is_empty() { "none".to_owned() } else { names.join(", ") }
    }

    /// The seconds between the TERM and the KILL that a container gets. A `preStop` hook uses up a part of the pod's
    /// grace period, and only a `sleep` says how much.
    pub fn grace_period(&self, container: &Container) -> u32 {
        let whole = self
            .spec
            .termination_grace_period_seconds
            .unwrap_or(DEFAULT_GRACE_PERIOD_SECONDS.into());
        let hooks =
            container.lifecycle.and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok());
        let hook = hooks.and_then(|hooks| sleep_seconds(&hooks["preStop"])).unwrap_or(0);
        whole.saturating_sub(hook).max(1).try_into().unwrap_or(u32::MAX)
    }

    /// Fails, with the cause, if the container would start again after a stop rule had ended it.
    pub fn stays_stopped(&self, container: usize) -> Result<(), &'static str> {
        match self.spec.containers[container]
            .restart_policy
            .as_deref()
            .or(self.spec.restart_policy.as_deref())
        {
            None | Some("Always") => {
                Err("under `restartPolicy: Always`, the default, stopped training would start \
                again: use `Never` or `OnFailure`, as in a Job")
            }
            Some(_) => Ok(()),
        }
    }
}

/// How long a hook sleeps: by the action `sleep`, or by a command that ends in `sleep N`.
fn sleep_seconds(hook: &Value) -> Option<i64> {
    hook["sleep"]["seconds"].as_i64().or_else(|| {
        let command = hook["exec"]["command"].as_array()?.iter().filter_map(Value::as_str);
        match command.flat_map(str::split_whitespace).collect::<Vec<_>>()[..] {
            [.., program, seconds] if program.rsplit('/').next() == Some("sleep") => {
                seconds.parse().ok()
            }
            _ => None,
        }
    })
}

impl Metadata<'_> {
    pub fn owners(&self) -> &[Owner] {
        self.owner_references.as_deref().unwrap_or_default()
    }
}

impl<'a> Container<'a> {
    pub fn command(&self) -> &[Text<'a>] {
        self.command.as_deref().unwrap_or_default()
    }

    pub fn args(&self) -> &[Text<'a>] {
        self.args.as_deref().unwrap_or_default()
    }

    pub fn mounts(&self) -> &[Mount<'a>] {
        self.volume_mounts.as_deref().unwrap_or_default()
    }

    pub fn variable(&self, name: &str) -> Option<&Variable<'a>> {
        self.env.iter().flatten().rfind(|variable| *variable.name == *name)
    }
}

impl<'a> Mount<'a> {
    pub fn new(volume: impl Into<Cow<'a, str>>, path: impl Into<Cow<'a, str>>) -> Self {
        Self { name: Text(volume.into()), mount_path: Text(path.into()), ..Self::default() }
    }
}

//! Where objects come from: the API server, or a directory of files.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use kube::api::GetParams;
use serde_json::Value;

use super::cache::Cache;
use crate::documents;
use crate::workload::KATIB_API_VERSION;

const DISCOVERY_LIFETIME: Duration = Duration::from_secs(600);

/// Names one object. The uid keeps a later object of the same name from being taken for it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub namespace: String,
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Debug, Clone)]
pub enum Miss {
    Absent,
    Forbidden,
    /// The cause may pass.
    Failed(String),
    /// The object is there, and a field has the wrong type.
    Unreadable(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Metadata,
    Whole,
}

pub enum Store {
    Cluster {
        client: kube::Client,
        plurals: Cache<(String, String), Result<String, Miss>>,
    },
    /// By name.
    Files(HashMap<String, Vec<Value>>),
}

impl Store {
    pub fn cluster(client: kube::Client) -> Self {
        Self::Cluster { client, plurals: Cache::new(DISCOVERY_LIFETIME) }
    }

    pub fn files(directory: &Path) -> anyhow::Result<Self> {
        let paths = manifest_files(directory)
            .with_context(|| format!("can't list the objects in {}", directory.display()))?;
        let mut objects = HashMap::<_, Vec<_>>::new();
        for path in paths {
            let parsed = fs::read(&path)
                .map_err(anyhow::Error::from)
                .and_then(|bytes| documents::parse(&bytes));
            for object in parsed.with_context(|| format!("can't read {}", path.display()))? {
                let name = documents::name(&object).to_owned();
                objects.entry(name).or_default().push(object);
            }
        }
        Ok(Self::Files(objects))
    }

    /// The object as JSON.
    pub async fn read(&self, key: &Key, part: Part) -> Result<String, Miss> {
        match self {
            Self::Cluster { client, plurals } => {
                Box::pin(read_from_cluster(client, plurals, key, part)).await
            }
            Self::Files(objects) => {
                let matches = |object: &&Value| {
                    let namespace = object["metadata"]["namespace"].as_str();
                    object["kind"] == *key.kind
                        && object["apiVersion"] == *key.api_version
                        && namespace.is_none_or(|namespace| namespace == key.namespace)
                };
                objects
                    .get(&key.name)
                    .into_iter()
                    .flatten()
                    .find(matches)
                    .map(Value::to_string)
                    .ok_or(Miss::Absent)
            }
        }
    }
}

/// The YAML and JSON files directly in a directory, by name, as `kubectl apply -f` takes them.
pub fn manifest_files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(directory)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        ["yaml", "yml", "json"].iter().any(|known| extension == *known) && !path.is_dir()
    });
    paths.sort();
    Ok(paths)
}

async fn read_from_cluster(
    client: &kube::Client,
    plurals: &Cache<(String, String), Result<String, Miss>>,
    key: &Key,
    part: Part,
) -> Result<String, Miss> {
    let Key { namespace, api_version, kind, name, .. } = key;
    // A pod's author writes these, and they become a path on the API server.
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    if !api_version.splitn(2, '/').chain([namespace.as_str()]).all(is_name) {
        return Err(Miss::Absent);
    }
    let plural = match (api_version.as_str(), kind.as_str()) {
        ("batch/v1", "Job") | (KATIB_API_VERSION, "Trial" | "Suggestion") => {
            format!("{}s", kind.to_lowercase())
        }
        _ => {
            let discover = async {
                let plural = discover_plural(client, api_version, kind).await;
                let keep = plural.is_ok();
                (plural, keep)
            };
            plurals.get((api_version.clone(), kind.clone()), discover).await?
        }
    };
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let collection =
        kube::core::Request::new(format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"));
    let request = match part {
        Part::Metadata => collection.get_metadata(name, &GetParams::default()),
        Part::Whole => collection.get(name, &GetParams::default()),
    };
    Ok(client.request_text(request.map_err(|_| Miss::Absent)?).await?)
}

async fn discover_plural(
    client: &kube::Client,
    api_version: &str,
    kind: &str,
) -> Result<String, Miss> {
    let list = if api_version.contains('/') {
        client.list_api_group_resources(api_version).await?
    } else {
        client.list_core_api_resources(api_version).await?
    };
    let mut resources = list.resources.into_iter();
    let found = resources.find(|resource| {
        resource.kind == kind && resource.namespaced && !resource.name.contains('/')
    });
    found.map(|resource| resource.name).ok_or(Miss::Absent)
}

impl From<kube::Error> for Miss {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 404 | 405) => Self::Absent,
            kube::Error::Api(status) if status.code == 403 => Self::Forbidden,
            kube::Error::Api(status) => {
                Self::Failed(format!("the API server answered {}", status.code))
            }
            error => Self::Failed(error.to_string()),
        }
    }
}

//! Follows a pod's owners to its Trial.

mod cache;
pub mod store;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use self::cache::Cache;
use self::store::{Key, Miss, Part, Store};
use crate::inject::pod::parse;
use crate::inject::{Code, Note};
use crate::text::clip;
use crate::workload::{Owner, Suggestion, Trial};

const MAX_DEPTH: usize = 8;
const MAX_READS: usize = 32;
/// Long enough for the pods of one job, and short enough that a corrected Trial is soon seen.
const LIFETIME: Duration = Duration::from_secs(10);
/// A Suggestion's status grows with every Trial, and what is read of it never changes within one Experiment.
const SUGGESTION_LIFETIME: Duration = Duration::from_secs(600);
/// Larger owners and Trials are read each time, so that the cache is bounded in bytes too.
const MAX_CACHED_BYTES: usize = 32 * 1024;

type Objects<T> = Cache<Key, Result<Arc<T>, Miss>>;

pub struct Owners {
    store: Store,
    links: Objects<Link>,
    trials: Objects<Trial>,
    suggestions: Objects<Suggestion>,
}

pub struct OwningTrial {
    pub reference: Owner,
    pub trial: Arc<Trial>,
}

/// Any object, as a step in a chain of owners.
#[derive(Deserialize)]
struct Link {
    metadata: LinkMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LinkMetadata {
    uid: Option<String>,
    owner_references: Option<Vec<Owner>>,
}

impl Owners {
    pub fn in_cluster(client: kube::Client) -> Self {
        Self::new(Store::cluster(client))
    }

    /// Reads the directory's YAML and JSON files once. An object there with no namespace or uid matches any.
    pub fn from_directory(directory: &Path) -> anyhow::Result<Self> {
        Store::files(directory).map(Self::new)
    }

    fn new(store: Store) -> Self {
        let suggestions = Cache::new(SUGGESTION_LIFETIME);
        Self { store, links: Cache::new(LIFETIME), trials: Cache::new(LIFETIME), suggestions }
    }

    /// The nearest Trial among `owners` and their owners. An error is a reason to have the controller try again.
    pub async fn trial(
        &self,
        namespace: &str,
        owners: &[Owner],
        deadline: Instant,
        warnings: &mut Vec<Note>,
    ) -> Result<Option<OwningTrial>, Note> {
        let direct = owners.iter().filter(|owner| owner.api_version != "apps/v1");
        let mut queue: VecDeque<_> =
            direct.take(MAX_READS + 1).map(|owner| (owner.clone(), 1)).collect();
        let (mut seen, mut dead_ends, mut failure) = (Vec::new(), Vec::new(), None);
        while let Some((owner, depth)) = queue.pop_front() {
            if seen.contains(&owner) {
                continue;
            }
            if depth > MAX_DEPTH || seen.len() == MAX_READS {
                let limits =
                    format!("at most {MAX_READS} owners are read, to a depth of {MAX_DEPTH}");
                dead_ends.push(
                    Code::OwnerLimit
                        .with(format!("trialtap can't tell if this is a Trial's pod: {limits}")),
                );
                break;
            }
            let key = Key::of(namespace, &owner);
            let miss = if owner.is_trial() {
                match self.read(&self.trials, key, Part::Whole, deadline).await {
                    Ok(trial) => return Ok(Some(OwningTrial { reference: owner, trial })),
                    Err(miss) => Some(miss),
                }
            } else {
                let link = self.read(&self.links, key, Part::Metadata, deadline).await;
                let above =
                    link.iter().flat_map(|link| link.metadata.owner_references.iter().flatten());
                queue.extend(above.take(MAX_READS).map(|above| (above.clone(), depth + 1)));
                link.err()
            };
            match miss {
                None | Some(Miss::Absent) => {}
                Some(Miss::Forbidden) if !owner.is_trial() => dead_ends.push(Code::OwnerForbidden.with(format!(
                    "trialtap can't tell if this is a Trial's pod: let it `get` the kind {} of {}",
                    clip(&owner.kind, 63),
                    clip(&owner.api_version, 100)
                ))),
                // Another owner may yet lead to the Trial.
                Some(miss) => failure = Some(miss.denial(&owner.kind, &owner.name)),
            }
            seen.push(owner);
        }
        warnings.append(&mut dead_ends);
        failure.map_or(Ok(None), Err)
    }

    pub async fn suggestion(
        &self,
        namespace: &str,
        owning: &OwningTrial,
        deadline: Instant,
    ) -> Result<Option<Arc<Suggestion>>, Note> {
        let Some(name) = owning.trial.experiment() else { return Ok(None) };
        // An Experiment that is made again under its old name may have another algorithm.
        let uid = owning.trial.experiment_uid().unwrap_or(&owning.reference.uid).to_owned();
        let key = Key {
            kind: "Suggestion".into(),
            name: name.into(),
            uid,
            ..Key::of(namespace, &owning.reference)
        };
        match self.read(&self.suggestions, key, Part::Whole, deadline).await {
            Ok(suggestion) => Ok(Some(suggestion)),
            Err(Miss::Absent) => Ok(None),
            Err(miss) => Err(miss.denial("Suggestion", name)),
        }
    }

    async fn read<T: DeserializeOwned>(
        &self,
        cache: &Objects<T>,
        key: Key,
        part: Part,
        deadline: Instant,
    ) -> Result<Arc<T>, Miss> {
        // A Suggestion's key holds its Experiment's uid, and little of it is kept whatever its size.
        let is_suggestion = key.kind == "Suggestion" && part == Part::Whole;
        let read = async {
            let json = match self.store.read(&key, part).await {
                Ok(json) => json,
                Err(miss) => return (Err(miss), false),
            };
            let is_other = |link: Link| link.metadata.uid.is_some_and(|uid| uid != key.uid);
            if !is_suggestion && serde_json::from_str(&json).is_ok_and(is_other) {
                return (Err(Miss::Absent), false);
            }
            match parse(&json) {
                Ok(object) => {
                    (Ok(Arc::new(object)), is_suggestion || json.len() <= MAX_CACHED_BYTES)
                }
                Err(cause) => (Err(Miss::Unreadable(cause)), false),
            }
        };
        let late = |_| Err(Miss::Failed("the API server did not answer in time".to_owned()));
        timeout_at(deadline, cache.get(key.clone(), read)).await.unwrap_or_else(late)
    }
}

impl Key {
    fn of(namespace: &str, owner: &Owner) -> Self {
        let Owner { api_version, kind, name, uid, .. } = owner.clone();
        Self { namespace: namespace.to_owned(), api_version, kind, name, uid }
    }
}

impl Miss {
    fn denial(self, kind: &str, name: &str) -> Note {
        let (code, cause) = match self {
            Self::Absent => (Code::OwnerUnavailable, "it does not exist".to_owned()),
            Self::Forbidden => (
                Code::OwnerUnavailable,
                "let trialtap's service account `get` this kind".to_owned(),
            ),
            Self::Failed(cause) => (Code::OwnerUnavailable, format!("{cause}; try again")),
            Self::Unreadable(cause) => (Code::UnreadableObject, cause),
        };
        code.with(format!("can't read the {} `{}`: {cause}", clip(kind, 63), clip(name, 253)))
    }
}

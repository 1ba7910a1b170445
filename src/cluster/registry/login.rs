//! The logins in a pull secret, matched to an image as the kubelet matches them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::reference::{ImageReference, canonical_registry};
use crate::cluster::owners::store::{ObjectKey, ObjectPart, ObjectStore, ReadFailure};
use crate::inject::ImageQuery;

const MAX_SECRETS: usize = 16;
const MAX_LOGINS: usize = 8;
const MAX_LOGIN_BYTES: usize = 16 << 10;

/// A user and password for a registry. It is not `Debug`, so that it can't reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// What a pod's and its service account's pull secrets hold for an image.
#[derive(Default)]
pub struct Logins {
    pub found: Vec<Login>,
    /// Why the first useless pull secret was of no use. As for the kubelet, that matters only if
    /// the image can't be had without it.
    pub problem: Option<String>,
}

impl Logins {
    /// Reads the pod's pull secrets, and then its service account's.
    pub async fn read(
        store: Option<&ObjectStore>,
        namespace: &str,
        query: &ImageQuery,
        image: &ImageReference,
    ) -> Self {
        let mut all = Self::default();
        let Some(store) = store else {
            if !query.pull_secrets.is_empty() {
                all.problem = Some("there is no cluster to read Secrets from".to_owned());
            }
            return all;
        };
        let account: ServiceAccount =
            get(store, namespace, &query.service_account).await.unwrap_or_default();
        let mut names: Vec<_> = query.pull_secrets.iter().collect();
        for secret in account.image_pull_secrets.iter().flatten() {
            if !query.pull_secrets.contains(&secret.name) {
                names.push(&secret.name);
            }
        }
        for name in names.into_iter().take(MAX_SECRETS) {
            match read_pull_secret(store, namespace, name, image).await {
                Ok(found) => all.add(found),
                Err(problem) => {
                    all.problem.get_or_insert(format!("Secret {name} {problem}"));
                }
            }
        }
        all
    }

    /// Adds as many logins as the limits allow. They become part of a cache's key.
    fn add(&mut self, logins: Vec<Login>) {
        let fits = |login: &Login| login.user.len() + login.password.len() <= MAX_LOGIN_BYTES;
        let room = MAX_LOGINS - self.found.len();
        self.found.extend(logins.into_iter().filter(fits).take(room));
    }
}

/// One Secret's logins for the image. An error is the end of a sentence about that Secret.
async fn read_pull_secret(
    store: &ObjectStore,
    namespace: &str,
    name: &str,
    image: &ImageReference,
) -> Result<Vec<Login>, String> {
    const INVALID: &str = "is no valid Secret of type kubernetes.io/dockerconfigjson";
    const FORBIDDEN: &str = "is closed to trialtap until this namespace binds trialtap's \
        ClusterRole for pull secrets, by default trialtap-pull-secrets";
    match get(store, namespace, name).await {
        Ok(secret) => logins_for(&secret, image).ok_or_else(|| INVALID.into()),
        Err(ReadFailure::Unreadable(_)) => Err(INVALID.into()),
        Err(ReadFailure::Absent) => Err("doesn't exist".into()),
        Err(ReadFailure::Forbidden) => Err(FORBIDDEN.into()),
        Err(ReadFailure::Failed(cause)) => Err(format!("can't be read: {cause}")),
    }
}

/// Reads one object. The parser's message is dropped, since it would quote a Secret.
async fn get<K: k8s_openapi::Resource + DeserializeOwned>(
    store: &ObjectStore,
    namespace: &str,
    name: &str,
) -> Result<K, ReadFailure> {
    let key = ObjectKey {
        namespace: namespace.into(),
        api_version: K::API_VERSION.into(),
        kind: K::KIND.into(),
        name: name.into(),
        uid: String::new(),
    };
    serde_json::from_str(&store.read(&key, ObjectPart::Whole).await?)
        .map_err(|_| ReadFailure::Unreadable(String::new()))
}

/// A pull secret's entries, each under a key that tells which images it is for.
type DockerAuths = BTreeMap<String, DockerAuth>;

/// One entry of a pull secret. It has only the fields that the kubelet reads, so no credential
/// helper is ever run.
#[derive(Deserialize)]
struct DockerAuth {
    /// `USER:PASSWORD` in base64. It wins over the other two fields.
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Password")]
    password: Option<String>,
}

impl DockerAuth {
    fn login(self) -> Option<Login> {
        let Some(auth) = self.auth.filter(|auth| !auth.is_empty()) else {
            return Some(Login { user: self.username?, password: self.password? });
        };
        let auth = BASE64_STANDARD_NO_PAD.decode(auth.replace(['=', '\r', '\n', ' '], "")).ok()?;
        let (user, password) = str::from_utf8(&auth).ok()?.split_once(':')?;
        Some(Login { user: user.to_owned(), password: password.to_owned() })
    }
}

/// A Secret's logins for the image, the most specific first. `None` if it is no valid pull secret:
/// the parser's message is dropped, since it would quote the Secret.
fn logins_for(secret: &Secret, image: &ImageReference) -> Option<Vec<Login>> {
    #[derive(Deserialize)]
    struct DockerConfig {
        auths: DockerAuths,
    }
    let file = |name| Some(secret.data.as_ref()?.get(name)?.0.as_slice());
    let entries = match secret.type_.as_deref()? {
        "kubernetes.io/dockerconfigjson" => {
            serde_json::from_slice::<DockerConfig>(file(".dockerconfigjson")?).ok()?.auths
        }
        "kubernetes.io/dockercfg" => serde_json::from_slice(file(".dockercfg")?).ok()?,
        _ => return None,
    };
    // In reverse order, a key comes before every key that is a prefix of it.
    let matching = entries.into_iter().rev().filter(|(key, _)| key_matches(key, image));
    Some(matching.filter_map(|(_, entry)| entry.login()).collect())
}

/// True if an entry's key is for this image: it has the same port, a host that matches label by
/// label, and a path that the repository begins with.
fn key_matches(key: &str, image: &ImageReference) -> bool {
    let key = key.trim().trim_start_matches("https://").trim_start_matches("http://");
    let (registry, path) = key.split_once('/').unwrap_or((key, ""));
    // Some keys are the API's URL, such as `https://index.docker.io/v1/`.
    let path = path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path);
    let registry = canonical_registry(registry);
    let (key_host, key_port) = split_port(&registry);
    let (host, port) = split_port(&image.registry);
    key_port == port && host_matches(key_host, host) && image.repository.starts_with(path)
}

/// True if `pattern` matches the host. A `*` stands for any text within one label.
fn host_matches(pattern: &str, host: &str) -> bool {
    let label_matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((before, after)) => {
            label.strip_prefix(before).is_some_and(|rest| rest.ends_with(after))
        }
        None => pattern == label,
    };
    pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(label_matches)
}

/// The host and the port, which is empty if there is none.
fn split_port(registry: &str) -> (&str, &str) {
    registry.rsplit_once(':').unwrap_or((registry, ""))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_match_by_host_port_and_path() {
        for (key, image, expected) in [
            ("https://index.docker.io/v1/", "python:3.12", true),
            ("docker.io", "team/train", true),
            ("https://index.docker.io/v1/", "r.example/a", false),
            ("R.example", "r.example/a", true),
            ("r.example", "r.example.org/a", false),
            ("r.example", "r.example:5000/a", false),
            ("*.example", "r.example/a", true),
            ("*.example", "a.r.example/a", false),
            ("eu-*.example:5000", "eu-west.example:5000/a", true),
            ("r.example/team", "r.example/team/a", true),
            ("r.example/team", "r.example/other/a", false),
        ] {
            assert_eq!(
                key_matches(key, &ImageReference::parse(image).unwrap()),
                expected,
                "{key} for {image}"
            );
        }
    }

    #[test]
    fn both_formats_give_their_logins_with_the_most_specific_first() {
        let entries = json!({
            "r.example": {"auth": "YTpiOmM=\n"},
            "r.example/team": {"username": "team", "password": "word", "auth": ""},
            "other.example": {"username": "other", "password": "word"},
        });
        let read = |kind: &str, text: String| {
            let data = [(format!(".{kind}"), k8s_openapi::ByteString(text.into_bytes()))].into();
            let secret = Secret {
                type_: Some(format!("kubernetes.io/{kind}")),
                data: Some(data),
                ..Secret::default()
            };
            let found = logins_for(&secret, &ImageReference::parse("r.example/team/a").unwrap())?;
            Some(
                found
                    .iter()
                    .map(|login| format!("{}={}", login.user, login.password))
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        };
        let config = json!({"auths": entries, "credsStore": "never-run"});
        assert_eq!(read("dockerconfigjson", format!("{config:#}\r\n")).unwrap(), "team=word a=b:c");
        assert_eq!(read("dockercfg", entries.to_string()).unwrap(), "team=word a=b:c");
        assert_eq!(read("dockerconfigjson", "not JSON".into()), None);
        assert_eq!(read("tls", config.to_string()), None);
    }
}

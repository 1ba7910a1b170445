//! The logins in a pull secret, matched to an image as the kubelet matches them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::reference::{Reference, canonical_registry};
use crate::cluster::owners::store::{Key, Miss, Part, Store};
use crate::inject::ImageQuery;

const MAX_SECRETS: usize = 16;
const MAX_LOGINS: usize = 8;
const MAX_LOGIN_BYTES: usize = 16 << 10;

/// Not `Debug`, so that it can't reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    pub user: String,
    pub password: String,
}

/// What a pod's and its service account's pull secrets hold for an image.
#[derive(Default)]
pub struct Logins {
    pub found: Vec<Login>,
    /// Why a pull secret was of no use. As for the kubelet, that matters only if the image can't be had without.
    pub obstacle: Option<String>,
}

impl Logins {
    pub async fn read(
        store: Option<&Store>,
        namespace: &str,
        query: &ImageQuery,
        image: &Reference,
    ) -> Self {
        let Some(store) = store else {
            let obstacle = query
                .pull_secrets
                .first()
                .map(|_| "there is no cluster to read Secrets from".to_owned());
            return Self { obstacle, ..Self::default() };
        };
        let account = get::<ServiceAccount>(store, namespace, &query.service_account)
            .await
            .unwrap_or_default();
        let of_account = account.image_pull_secrets.iter().flatten().map(|secret| &secret.name);
        let names: Vec<_> = query
            .pull_secrets
            .iter()
            .chain(of_account.filter(|name| !query.pull_secrets.contains(name)))
            .collect();
        let mut all = Self::default();
        for name in names.into_iter().take(MAX_SECRETS) {
            let problem = match get(store, namespace, name).await.map(|secret| logins(&secret, image)) {
                Ok(Some(found)) => {
                    let fits = |login: &Login| login.user.len() + login.password.len() <= MAX_LOGIN_BYTES;
                    all.found.extend(found.into_iter().filter(fits).take(MAX_LOGINS - all.found.len()));
                    continue;
                }
                Ok(None) | Err(Miss::Unreadable(_)) => {
                    "is no valid Secret of type kubernetes.io/dockerconfigjson".into()
                }
                Err(Miss::Absent) => "doesn't exist".into(),
                Err(Miss::Forbidden) => {
                    "is closed to trialtap until this namespace binds ClusterRole trialtap-pull-secrets".into()
                }
                Err(Miss::Failed(cause)) => format!("can't be read: {cause}"),
            };
            all.obstacle.get_or_insert(format!("Secret {name} {problem}"));
        }
        all
    }
}

async fn get<K: k8s_openapi::Resource + DeserializeOwned>(
    store: &Store,
    namespace: &str,
    name: &str,
) -> Result<K, Miss> {
    let (api_version, kind) = (K::API_VERSION.into(), K::KIND.into());
    let key = Key {
        namespace: namespace.into(),
        api_version,
        kind,
        name: name.into(),
        uid: String::new(),
    };
    serde_json::from_str(&store.read(&key, Part::Whole).await?)
        .map_err(|_| Miss::Unreadable(String::new()))
}

type Entries = BTreeMap<String, Entry>;

/// Only what the kubelet reads. Above all, no credential helper is ever run.
#[derive(Deserialize)]
struct Entry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Password")]
    password: Option<String>,
}

impl Entry {
    fn login(self) -> Option<Login> {
        let Some(auth) = self.auth.filter(|auth| !auth.is_empty()) else {
            return Some(Login { user: self.username?, password: self.password? });
        };
        let auth = BASE64_STANDARD_NO_PAD.decode(auth.replace(['=', '\r', '\n', ' '], "")).ok()?;
        let (user, password) = str::from_utf8(&auth).ok()?.split_once(':')?;
        Some(Login { user: user.to_owned(), password: password.to_owned() })
    }
}

/// The most specific first. `None` if this is no pull secret; the parser's message would quote it.
fn logins(secret: &Secret, image: &Reference) -> Option<Vec<Login>> {
    #[derive(Deserialize)]
    struct Config {
        auths: Entries,
    }
    let file = |name| {
        Some(
            str::from_utf8(&secret.data.as_ref()?.get(name)?.0)
                .ok()?
                .trim_start_matches('\u{feff}'),
        )
    };
    let entries = match secret.type_.as_deref()? {
        "kubernetes.io/dockerconfigjson" => {
            serde_json::from_str::<Config>(file(".dockerconfigjson")?).ok()?.auths
        }
        "kubernetes.io/dockercfg" => serde_json::from_str(file(".dockercfg")?).ok()?,
        _ => return None,
    };
    let matching = entries.into_iter().rev().filter(|(key, _)| applies(key, image));
    Some(matching.filter_map(|(_, entry)| entry.login()).collect())
}

fn applies(key: &str, image: &Reference) -> bool {
    let key = key.trim().trim_start_matches("https://").trim_start_matches("http://");
    let (registry, path) = key.split_once('/').unwrap_or((key, ""));
    let path = ["v1/", "v2/"].iter().find_map(|api| path.strip_prefix(api)).unwrap_or(path);
    let registry = canonical_registry(registry);
    let ((pattern, wanted_port), (host, port)) =
        (split_port(&registry), split_port(&image.registry));
    let fits = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((before, after)) => {
            label.strip_prefix(before).is_some_and(|rest| rest.ends_with(after))
        }
        None => pattern == label,
    };
    wanted_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(fits)
        && image.repository.starts_with(path)
}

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
                applies(key, &Reference::parse(image).unwrap()),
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
            let found = logins(&secret, &Reference::parse("r.example/team/a").unwrap())?;
            Some(
                found
                    .iter()
                    .map(|login| format!("{}={}", login.user, login.password))
                    .collect::<Vec<_>>()
                    .join(" "),
            )
        };
        let config = json!({"auths": entries, "credsStore": "never-run"});
        assert_eq!(
            read("dockerconfigjson", format!("\u{feff}{config:#}\r\n")).unwrap(),
            "team=word a=b:c"
        );
        assert_eq!(read("dockercfg", entries.to_string()).unwrap(), "team=word a=b:c");
        assert_eq!(read("dockerconfigjson", "not JSON".into()), None);
        assert_eq!(read("tls", config.to_string()), None);
    }
}

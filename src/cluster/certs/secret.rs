//! Keeps a pair in a Secret and its CA in the registration's `caBundle`.
//!
//! Every replica runs the same three steps, and no leader is needed because each write names the version that it
//! replaces: put a sound pair in the Secret, publish its CA beside the ones before it, and use the pair once API
//! servers have had time to see the CA.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{Stream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration as Registration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::Identity;
use super::pair::{self, BACKDATE, CA_FILE, CERT_FILE, KEY_FILE, Pair};

/// How long a CA is published before its pair is used: when a trusted pair is in use meanwhile, and when none is.
const SETTLE: Duration = Duration::from_secs(10);
const SETTLE_IN_A_HURRY: Duration = Duration::from_secs(2);
/// How long the earlier CAs stay trusted, for a replica that is slow to learn of the new pair.
const OVERLAP: SignedDuration = SignedDuration::from_hours(1);
const MAX_TRUSTED: usize = 8;

type Ca = CertificateDer<'static>;

/// The contents of a sound Secret.
#[derive(Clone)]
struct Issued {
    ca: Ca,
    pair: Pair,
}

impl Issued {
    fn read(secret: &Secret, dns_name: &str) -> Result<Self> {
        let file = |name| {
            secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |bytes| &bytes.0)
        };
        let pair = Pair::parse(file(CERT_FILE), file(KEY_FILE))?;
        ensure!(
            pair.dns_names.iter().any(|name| name == dns_name),
            "{CERT_FILE} is not for {dns_name}"
        );
        let ca = pair::certificates(file(CA_FILE))
            .context(CA_FILE)?
            .into_iter()
            .find(|ca| pair.is_signed_by(ca));
        Ok(Self { ca: ca.with_context(|| format!("{CA_FILE} didn't sign {CERT_FILE}"))?, pair })
    }

    /// How old the pair is, and how old it can get.
    fn age_and_lifetime(&self, now: Timestamp) -> (SignedDuration, SignedDuration) {
        let validity = &self.pair.validity;
        (
            now.duration_since(validity.start) - BACKDATE,
            validity.end.duration_since(validity.start) - BACKDATE,
        )
    }

    fn is_due(&self, now: Timestamp) -> bool {
        let (age, lifetime) = self.age_and_lifetime(now);
        age >= lifetime / 3 * 2
    }

    /// The CAs to trust now: its own, and until it is in use and the overlap is over, the `earlier` ones.
    fn bundle<'a>(
        &self,
        earlier: impl Iterator<Item = &'a Ca>,
        is_in_use: bool,
        now: Timestamp,
    ) -> Vec<Ca> {
        let (age, lifetime) = self.age_and_lifetime(now);
        let mut bundle = vec![self.ca.clone()];
        if !is_in_use || age < OVERLAP.min(lifetime / 2) {
            for ca in earlier {
                if bundle.len() < MAX_TRUSTED && !bundle.contains(ca) {
                    bundle.push(ca.clone());
                }
            }
        }
        bundle
    }
}

pub struct Keeper {
    client: Client,
    secret: String,
    registration: String,
    dns_name: String,
    lifetime: Duration,
    serving: Arc<Mutex<Option<Pair>>>,
    serving_ca: Option<Ca>,
    /// The CA that is published but not yet in use, and since when.
    waiting: Option<(Ca, Instant)>,
}

impl Keeper {
    /// The Secret and the Service are in the client's own namespace.
    pub fn new(
        client: Client,
        secret: String,
        service: &str,
        registration: String,
        lifetime: Duration,
    ) -> Self {
        let dns_name = format!("{service}.{}.svc", client.default_namespace());
        let serving = Arc::default();
        Self {
            client,
            secret,
            registration,
            dns_name,
            lifetime,
            serving,
            serving_ca: None,
            waiting: None,
        }
    }

    pub fn identity(&self) -> Identity {
        Identity::Kept(self.serving.clone())
    }

    pub async fn run(mut self) {
        let secrets =
            Api::default_namespaced_with(self.client.clone(), &ApiResource::erase::<Secret>(&()));
        let registrations =
            Api::all_with(self.client.clone(), &ApiResource::erase::<Registration>(&()));
        let both = futures_util::stream::select(
            changes(secrets, &self.secret),
            changes(registrations, &self.registration),
        );
        let mut changes = pin!(both.ready_chunks(16));
        loop {
            let step = timeout(Duration::from_secs(20), self.step())
                .await
                .context("the API server doesn't answer");
            let pause = match step.flatten() {
                Ok(()) if self.waiting.is_some() => Duration::from_secs(1),
                Ok(()) => (self.lifetime / 30).min(Duration::from_secs(60)),
                Err(error) if lost_a_race(&error) => Duration::ZERO,
                Err(error) => {
                    tracing::warn!(
                        error = format!("{error:#}"),
                        "can't keep the certificate; trying again"
                    );
                    Duration::from_secs(2)
                }
            };
            let _ = timeout(pause, changes.next()).await;
            // Bounds the writes, should something else insist on another bundle.
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn step(&mut self) -> Result<()> {
        // Read before the Secret, so that a bundle made from an outdated Secret can't replace a newer one.
        let registration =
            Api::<Registration>::all(self.client.clone()).get(&self.registration).await;
        let registration = registration.with_context(|| {
            format!("can't read MutatingWebhookConfiguration {}", self.registration)
        })?;
        let issued = self
            .ensure_secret()
            .await
            .with_context(|| format!("can't keep Secret {}", self.secret))?;
        let bundle = self.publish(&registration, &issued).await.context("can't set caBundle")?;

        if self.serving_ca.as_ref() == Some(&issued.ca) {
            self.waiting = None;
            return Ok(());
        }
        self.waiting.take_if(|(ca, _)| *ca != issued.ca);
        let waited =
            self.waiting.get_or_insert_with(|| (issued.ca.clone(), Instant::now())).1.elapsed();
        let mut serving = self.serving.lock().unwrap_or_else(PoisonError::into_inner);
        let is_trusted = self.serving_ca.as_ref().is_some_and(|ca| bundle.contains(ca))
            && serving.as_ref().is_some_and(|pair| Timestamp::now() < pair.validity.end);
        if waited >= if is_trusted { SETTLE } else { SETTLE_IN_A_HURRY } {
            tracing::info!(expires = %issued.pair.validity.end, "loaded a new certificate");
            (*serving, self.serving_ca, self.waiting) = (Some(issued.pair), Some(issued.ca), None);
        }
        Ok(())
    }

    async fn ensure_secret(&self) -> Result<Issued> {
        let secrets = Api::<Secret>::default_namespaced(self.client.clone());
        let found = secrets.get_opt(&self.secret).await?;
        let cause = match found.as_ref().map(|secret| Issued::read(secret, &self.dns_name)) {
            Some(Ok(issued)) if !issued.is_due(Timestamp::now()) => return Ok(issued),
            Some(Ok(_)) => "two thirds of its life have passed".to_owned(),
            Some(Err(error)) => format!("{error:#}"),
            None => "there was no Secret".to_owned(),
        };
        let mut secret = found.unwrap_or_else(|| Secret {
            type_: Some("kubernetes.io/tls".into()),
            ..Secret::default()
        });
        secret.metadata.name = Some(self.secret.clone());
        let files = pair::issue(&[&self.dns_name], Timestamp::now(), self.lifetime)?;
        secret.data =
            Some(files.map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes()))).into());
        match secret.metadata.resource_version {
            Some(_) => secrets.replace(&self.secret, &PostParams::default(), &secret).await?,
            None => secrets.create(&PostParams::default(), &secret).await?,
        };
        tracing::info!(cause, "issued a certificate");
        Issued::read(&secret, &self.dns_name)
    }

    async fn publish(&mut self, registration: &Registration, issued: &Issued) -> Result<Vec<Ca>> {
        let entries = registration.webhooks.as_deref().unwrap_or_default();
        let published: Vec<Vec<Ca>> =
            (entries.iter().map(|entry| entry.client_config.ca_bundle.as_ref()))
                .map(|pem| pem.and_then(|pem| pair::certificates(&pem.0).ok()).unwrap_or_default())
                .collect();
        let earlier = self.serving_ca.iter().chain(published.iter().flatten());
        let bundle =
            issued.bundle(earlier, self.serving_ca.as_ref() == Some(&issued.ca), Timestamp::now());
        // In any order, since replicas differ in which CA they put second.
        if published
            .iter()
            .all(|cas| cas.len() == bundle.len() && bundle.iter().all(|ca| cas.contains(ca)))
        {
            return Ok(bundle);
        }
        if published.iter().any(|cas| !cas.contains(&issued.ca)) {
            self.waiting = None;
        }
        let pem = BASE64_STANDARD.encode(bundle.iter().map(to_pem).collect::<String>());
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| json!({"name": entry.name, "clientConfig": {"caBundle": pem}}))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": registration.metadata.resource_version}, "webhooks": entries});
        let registrations = Api::<Registration>::all(self.client.clone());
        registrations
            .patch(&self.registration, &PatchParams::default(), &Patch::Strategic(patch))
            .await?;
        tracing::info!(cas = bundle.len(), "published caBundle");
        Ok(bundle)
    }
}

/// Only wakes the keeper, which also looks by itself from time to time and reports what goes wrong.
fn changes(api: Api<DynamicObject>, name: &str) -> impl Stream<Item = ()> + use<> {
    watcher(api, watcher::Config::default().fields(&format!("metadata.name={name}")))
        .default_backoff()
        .map(drop)
}

fn lost_a_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

fn to_pem(ca: &Ca) -> String {
    let lines: Vec<_> = ca.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(hours: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(100 + hours)
    }

    fn secret() -> Secret {
        let files = pair::issue(&["a.b.svc"], at(0), Duration::from_hours(300)).unwrap();
        let data = files.map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes())));
        Secret { data: Some(data.into()), ..Secret::default() }
    }

    fn issued() -> Issued {
        Issued::read(&secret(), "a.b.svc").unwrap()
    }

    #[test]
    fn renewal_comes_after_two_thirds_of_the_lifetime() {
        assert_eq!(
            [0, 199, 200, 400].map(|hours| issued().is_due(at(hours))),
            [false, false, true, true]
        );
    }

    #[test]
    fn earlier_cas_are_trusted_during_the_overlap_only() {
        let (old, new) = (issued(), issued());
        let published = [old.ca.clone(), new.ca.clone(), old.ca.clone()];
        assert_eq!(new.bundle(published.iter(), true, at(0)), [new.ca.clone(), old.ca.clone()]);
        // As when a Secret comes back from a backup.
        assert_eq!(new.bundle(published.iter(), false, at(1)), [new.ca.clone(), old.ca]);
        assert_eq!(new.bundle(published.iter(), true, at(1)), [new.ca]);
    }

    #[test]
    fn a_secret_that_api_servers_would_reject_is_not_sound() {
        assert!(Issued::read(&secret(), "other.b.svc").is_err());
        for name in [CA_FILE, CERT_FILE, KEY_FILE] {
            let mut mixed = secret();
            mixed
                .data
                .as_mut()
                .unwrap()
                .insert(name.into(), secret().data.unwrap().remove(name).unwrap());
            assert!(Issued::read(&mixed, "a.b.svc").is_err(), "{name}");
        }
    }
}

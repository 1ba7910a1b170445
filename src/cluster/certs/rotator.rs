//! Keeps a pair in a Secret, and its CA in the `caBundle` of the webhook's registration.
//!
//! Every replica runs the same three steps:
//!
//! 1. Put a valid pair in the Secret, unless it has one.
//! 2. Publish that pair's CA, beside the ones before it.
//! 3. Serve the pair once API servers have had time to see the CA.
//!
//! No leader is needed, because each write names the version that it replaces.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration as Registration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::CertSource;
use super::issued::{Ca, IssuedCert};
use super::pair::{self, CertPair};

/// How long a CA is published before its pair is served, while a trusted pair serves meanwhile.
const PROPAGATION_WAIT: Duration = Duration::from_secs(10);
/// The same wait while no trusted pair is served, so that every review fails until it is over.
const URGENT_PROPAGATION_WAIT: Duration = Duration::from_secs(2);

/// Issues, renews and publishes the server's certificate. One runs in each replica.
pub struct CertRotator {
    client: Client,
    secret: String,
    /// The name of the MutatingWebhookConfiguration.
    registration: String,
    dns_name: String,
    lifetime: Duration,
    /// The pair that handshakes get, through a [`CertSource`].
    serving: Arc<Mutex<Option<CertPair>>>,
    serving_ca: Option<Ca>,
    /// The CA that is published but not yet in use, and since when.
    propagating: Option<(Ca, Instant)>,
}

impl CertRotator {
    /// The Secret and the Service are in the client's own namespace.
    pub fn new(
        client: Client,
        secret: String,
        service: &str,
        registration: String,
        lifetime: Duration,
    ) -> Self {
        let dns_name = format!("{service}.{}.svc", client.default_namespace());
        Self {
            client,
            secret,
            registration,
            dns_name,
            lifetime,
            serving: Arc::default(),
            serving_ca: None,
            propagating: None,
        }
    }

    /// The source that always gives the pair which this rotator has put in use.
    pub fn source(&self) -> CertSource {
        CertSource::Secret(self.serving.clone())
    }

    /// Reconciles for ever: when the Secret or the registration changes, and from time to time.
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
            let reconciled = timeout(Duration::from_secs(20), self.reconcile()).await;
            let pause = match reconciled.context("the API server doesn't answer").flatten() {
                Ok(()) if self.propagating.is_some() => Duration::from_secs(1),
                Ok(()) => (self.lifetime / 30).min(Duration::from_secs(60)),
                Err(error) if is_conflict(&error) => Duration::ZERO,
                Err(error) => {
                    tracing::warn!(
                        error = format!("{error:#}"),
                        "can't keep the certificate; trying again"
                    );
                    Duration::from_secs(2)
                }
            };
            let _ = timeout(pause, changes.next()).await;
            // This bounds the rate of writes if another controller keeps resetting the bundle.
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Runs the three steps once.
    async fn reconcile(&mut self) -> Result<()> {
        // The registration is read before the Secret, so that a bundle made from an outdated Secret
        // can't replace a newer one.
        let registrations = Api::<Registration>::all(self.client.clone());
        let registration = registrations.get(&self.registration).await.with_context(|| {
            format!("can't read MutatingWebhookConfiguration {}", self.registration)
        })?;
        let issued = self.ensure_secret().await;
        let issued = issued.with_context(|| format!("can't keep Secret {}", self.secret))?;
        let bundle = self.publish(&registration, &issued).await.context("can't set caBundle")?;
        self.serve_once_propagated(issued, &bundle);
        Ok(())
    }

    /// The pair in the Secret. One that is missing, invalid or due for renewal is replaced first.
    async fn ensure_secret(&self) -> Result<IssuedCert> {
        let secrets = Api::<Secret>::default_namespaced(self.client.clone());
        let found = secrets.get_opt(&self.secret).await?;
        let cause = match found.as_ref().map(|secret| IssuedCert::read(secret, &self.dns_name)) {
            Some(Ok(issued)) if !issued.is_due_for_renewal(Timestamp::now()) => return Ok(issued),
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
        let data = files.map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes())));
        secret.data = Some(data.into());
        match secret.metadata.resource_version {
            Some(_) => secrets.replace(&self.secret, &PostParams::default(), &secret).await?,
            None => secrets.create(&PostParams::default(), &secret).await?,
        };
        tracing::info!(cause, "issued a certificate");
        IssuedCert::read(&secret, &self.dns_name)
    }

    /// Makes every entry of the registration trust the CAs that it should, and returns them.
    async fn publish(
        &mut self,
        registration: &Registration,
        issued: &IssuedCert,
    ) -> Result<Vec<Ca>> {
        let entries = registration.webhooks.as_deref().unwrap_or_default();
        let published: Vec<Vec<Ca>> = entries.iter().map(trusted_cas).collect();
        let earlier = self.serving_ca.iter().chain(published.iter().flatten());
        let bundle = issued.ca_bundle(earlier, self.is_serving(issued), Timestamp::now());
        // Order is ignored, since replicas differ in which CA they put second.
        let is_bundle =
            |cas: &Vec<Ca>| cas.len() == bundle.len() && bundle.iter().all(|ca| cas.contains(ca));
        if published.iter().all(is_bundle) {
            return Ok(bundle);
        }
        // The wait starts again if an entry gets the CA only now.
        if published.iter().any(|cas| !cas.contains(&issued.ca)) {
            self.propagating = None;
        }
        let pem = BASE64_STANDARD.encode(bundle.iter().map(to_pem).collect::<String>());
        let entries: Vec<_> = entries
            .iter()
            .map(|entry| json!({"name": entry.name, "clientConfig": {"caBundle": pem}}))
            .collect();
        let patch = json!({
            "metadata": {"resourceVersion": registration.metadata.resource_version},
            "webhooks": entries,
        });
        let registrations = Api::<Registration>::all(self.client.clone());
        registrations
            .patch(&self.registration, &PatchParams::default(), &Patch::Strategic(patch))
            .await?;
        tracing::info!(cas = bundle.len(), "published caBundle");
        Ok(bundle)
    }

    /// Puts the pair in use if its CA has been in the published `bundle` for long enough.
    fn serve_once_propagated(&mut self, issued: IssuedCert, bundle: &[Ca]) {
        if self.is_serving(&issued) {
            self.propagating = None;
            return;
        }
        let published_at = match &self.propagating {
            Some((ca, since)) if *ca == issued.ca => *since,
            _ => Instant::now(),
        };
        let mut serving = self.serving.lock();
        let serves_trusted_pair = self.serving_ca.as_ref().is_some_and(|ca| bundle.contains(ca))
            && serving.as_ref().is_some_and(|pair| Timestamp::now() < pair.validity.end);
        let wait = if serves_trusted_pair { PROPAGATION_WAIT } else { URGENT_PROPAGATION_WAIT };
        if published_at.elapsed() < wait {
            self.propagating = Some((issued.ca, published_at));
            return;
        }
        tracing::info!(expires = %issued.pair.validity.end, "loaded a new certificate");
        *serving = Some(issued.pair);
        self.serving_ca = Some(issued.ca);
        self.propagating = None;
    }

    fn is_serving(&self, issued: &IssuedCert) -> bool {
        self.serving_ca.as_ref() == Some(&issued.ca)
    }
}

/// The CAs in an entry's `caBundle`. A damaged bundle has none.
fn trusted_cas(entry: &MutatingWebhook) -> Vec<Ca> {
    let Some(pem) = &entry.client_config.ca_bundle else { return Vec::new() };
    pair::certificates(&pem.0).unwrap_or_default()
}

/// Yields whenever the named object may have changed. The watch's errors are dropped, since the
/// rotator also reads the object from time to time, and logs what goes wrong then.
fn changes(api: Api<DynamicObject>, name: &str) -> impl Stream<Item = ()> + use<> {
    watcher(api, watcher::Config::default().fields(&format!("metadata.name={name}")))
        .default_backoff()
        .map(drop)
}

/// True if a write failed because someone else, such as another replica, wrote first.
fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

fn to_pem(ca: &Ca) -> String {
    // 48 bytes make one line of 64 characters.
    let lines: Vec<_> = ca.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

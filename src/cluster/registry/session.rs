//! Requests to one repository with one login. Redirects are followed here, so that the guard sees every URL.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use url::Url;

use super::guard::{self, Guard};
use super::login::Login;
use super::reference::{self, Reference};
use crate::cluster::certs::crypto;

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 5;
const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*";

/// An answer that another login might not get. Registries also say "not found" of what a login may not see.
#[derive(Debug, thiserror::Error)]
#[error("{place} answered {status}")]
pub struct Refused {
    place: String,
    pub status: StatusCode,
}

/// Shared by all tenants, so it holds no login, token or cookie.
pub struct Transport {
    http: reqwest::Client,
    guard: Arc<Guard>,
}

/// Judges the very addresses that are then connected to, so that a name can't change in between.
struct GuardedResolver(Arc<Guard>);

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.0.clone();
        Box::pin(async move {
            let found: Vec<SocketAddr> =
                tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            found
                .iter()
                .try_for_each(|address| guard.check_address(name.as_str(), address.ip()))?;
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

impl Transport {
    pub fn new(guard: Guard, mut roots: RootCertStore) -> Result<Self> {
        // The image has no CA files.
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        let tls =
            ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let guard = Arc::new(guard);
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
            .dns_resolver(GuardedResolver(guard.clone()))
            .redirect(reqwest::redirect::Policy::none())
            // A proxy would resolve names where the guard can't see them.
            .no_proxy()
            .connect_timeout(Duration::from_secs(3))
            .pool_max_idle_per_host(2)
            .pool_idle_timeout(Duration::from_secs(20))
            .user_agent(concat!("trialtap/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { http, guard })
    }

    /// Sends `authorization` to the first URL's origin only.
    async fn send(
        &self,
        method: &Method,
        first: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            self.guard.check_url(&url)?;
            let mut request =
                self.http.request(method.clone(), url.clone()).header(ACCEPT, MEDIA_TYPES);
            if let Some(authorization) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|error| unreachable(&url, error))?;
            match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => {
                    url =
                        url.join(location.to_str()?).context("the registry's redirect is no URL")?
                }
                None => return Ok(response),
            }
        }
        bail!("{} redirects more than {MAX_REDIRECTS} times", first.authority())
    }
}

pub struct Session<'a> {
    transport: &'a Transport,
    image: &'a Reference,
    login: Option<&'a Login>,
    base: Url,
    authorization: Option<HeaderValue>,
}

impl<'a> Session<'a> {
    pub fn new(
        transport: &'a Transport,
        image: &'a Reference,
        login: Option<&'a Login>,
    ) -> Result<Self> {
        let base =
            |scheme| Url::parse(&format!("{scheme}://{}/v2/{}/", image.host(), image.repository));
        let plain = base("http").context("the registry's name is not valid")?;
        let base = if transport.guard.is_plain(&plain) { plain } else { base("https")? };
        Ok(Self { transport, image, login, base, authorization: None })
    }

    /// The digest that the image's name stands for now. Registries don't count this toward their pull limits.
    pub async fn current_digest(&mut self) -> Result<Option<String>> {
        let response = match self.open(&Method::HEAD).await {
            // Not every registry knows HEAD. Any other cause shows again in the GET that follows.
            Err(error) if !error.is::<Refused>() => return Ok(None),
            opened => opened?,
        };
        Ok(response
            .headers()
            .get("docker-content-digest")
            .and_then(|digest| Some(digest.to_str().ok()?.to_owned())))
    }

    /// The manifest or index that the image's name stands for.
    pub async fn top(&mut self) -> Result<Vec<u8>> {
        let response = self.open(&Method::GET).await?;
        verified(body(response).await?, &self.image.version)
    }

    /// One of the `manifests` or `blobs` that `top` leads to.
    pub async fn fetch(&self, kind: &str, digest: &str) -> Result<Vec<u8>> {
        ensure!(
            reference::is_digest(digest),
            "the image's manifest holds a digest that is not valid"
        );
        verified(body(successful(self.send(&Method::GET, kind, digest).await?)?).await?, digest)
    }

    async fn send(&self, method: &Method, kind: &str, version: &str) -> Result<Response> {
        self.transport
            .send(
                method,
                &self.base.join(&format!("{kind}/{version}"))?,
                self.authorization.as_ref(),
            )
            .await
    }

    /// Asks for the image's own manifest, and logs in if the registry wants that.
    async fn open(&mut self, method: &Method) -> Result<Response> {
        let image = self.image;
        let mut response = match self.send(method, "manifests", &image.version).await {
            // Runtimes take a registry on their own machine without TLS.
            Err(error) if guard::is_loopback(&self.base) && error.is::<NoTls>() => {
                self.base = format!("http://{}{}", image.host(), self.base.path()).parse()?;
                self.send(method, "manifests", &image.version).await?
            }
            sent => sent?,
        };
        // A host that the registry redirects to must not get to say where the login goes.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.base.origin()
        {
            self.authorization = self.answer_challenge(&response).await?;
            if self.authorization.is_some() {
                response = self.send(method, "manifests", &image.version).await?;
            }
        }
        successful(response)
    }

    async fn answer_challenge(&self, response: &Response) -> Result<Option<HeaderValue>> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let basic =
            |login: &Login| BASE64_STANDARD.encode(format!("{}:{}", login.user, login.password));
        let basic = self.login.map(|login| credentials("Basic", &basic(login))).transpose()?;
        let challenges = response.headers().get_all(WWW_AUTHENTICATE);
        let Some(mut url) =
            challenges.iter().find_map(|challenge| token_url(challenge.to_str().ok()?))
        else {
            return Ok(basic);
        };
        url.query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.image.repository));
        let response = self
            .transport
            .send(&Method::GET, &url, basic.as_ref())
            .await
            .context("can't get a token")?;
        let grant = serde_json::from_slice::<Grant>(&body(successful(response)?).await?).ok();
        let token = grant
            .and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        credentials("Bearer", &token.with_context(|| format!("{} gave no token", url.authority()))?)
            .map(Some)
    }
}

/// From `Bearer realm="URL",service="NAME"`.
fn token_url(challenge: &str) -> Option<Url> {
    let lower = challenge.to_ascii_lowercase();
    let start = lower.find("bearer ")?;
    let parameter = |name: &str| {
        let rest = &challenge[start + lower[start..].find(name)? + name.len()..];
        rest.strip_prefix('"')
            .map_or_else(|| rest.split([',', ' ']).next(), |quoted| quoted.split('"').next())
    };
    let mut url = Url::parse(parameter("realm=")?).ok()?;
    if let Some(service) =
        parameter("service=").filter(|_| !url.query_pairs().any(|(name, _)| name == "service"))
    {
        url.query_pairs_mut().append_pair("service", service);
    }
    Some(url)
}

fn credentials(scheme: &str, value: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{scheme} {value}"))
        .context("the registry's token is not valid")?;
    header.set_sensitive(true);
    Ok(header)
}

/// Errors never quote a body: a tenant could otherwise read from whatever the server can reach.
fn successful(response: Response) -> Result<Response> {
    let (place, status) = (response.url().authority().to_owned(), response.status());
    match status.as_u16() {
        200 => Ok(response),
        401 | 403 | 404 => Err(Refused { place, status }.into()),
        _ => bail!("{place} answered {status}"),
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>> {
    let (url, mut bytes) = (response.url().clone(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(|error| unreachable(&url, error))? {
        ensure!(
            bytes.len() + chunk.len() <= MAX_DOCUMENT_BYTES,
            "{} sent a document of over 1 MiB",
            url.authority()
        );
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn verified(bytes: Vec<u8>, version: &str) -> Result<Vec<u8>> {
    let is_sound = !reference::is_digest(version) || reference::digest(&bytes, version) == version;
    ensure!(is_sound, "what the registry sent for {version} has another digest");
    Ok(bytes)
}

#[derive(Debug, thiserror::Error)]
#[error("{0} doesn't speak TLS, and http://{0} is not in --registry-allow")]
struct NoTls(String);

/// Names the host and the root cause. The rest of a URL may be signed.
fn unreachable(url: &Url, error: reqwest::Error) -> anyhow::Error {
    let (place, error) = (url.authority(), anyhow::Error::from(error.without_url()));
    let cause = error.root_cause();
    let mut inner: &(dyn std::error::Error + 'static) = cause;
    while let Some(wrapped) =
        inner.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref())
    {
        inner = wrapped;
    }
    match inner.downcast_ref() {
        Some(rustls::Error::InvalidMessage(_)) => NoTls(place.to_owned()).into(),
        Some(rustls::Error::InvalidCertificate(_)) => {
            anyhow!("can't trust {place} ({cause}): see --registry-ca")
        }
        _ => anyhow!("can't reach {place}: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn challenges_are_read_in_any_order_case_and_quoting() {
        for challenge in [
            r#"Bearer realm="https://a.example/Token",service="R x",scope="repository:a:pull,push""#,
            r#"Basic realm="other", bearer Service="R x", Realm=https://a.example/Token"#,
        ] {
            assert_eq!(
                token_url(challenge).unwrap().as_str(),
                "https://a.example/Token?service=R+x"
            );
        }
        assert_eq!(token_url(r#"Basic realm="https://a.example/""#), None);
    }
}

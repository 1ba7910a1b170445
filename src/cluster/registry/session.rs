//! The registry API for one repository and one login: logging in, and fetching by digest.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::allow_list::is_loopback;
use super::login::Login;
use super::reference::{self, ImageReference};
use super::transport::{NoTls, Transport, read_body};

/// A 401, 403 or 404, which another login might not get. Registries also say "not found" of what a
/// login may not see.
#[derive(Debug, thiserror::Error)]
#[error("{host} answered {status}")]
pub struct AccessRefused {
    host: String,
    pub status: StatusCode,
}

/// The requests of one look-up. Its first request logs in, and the others use that token.
pub struct RepositorySession<'a> {
    transport: &'a Transport,
    image: &'a ImageReference,
    login: Option<&'a Login>,
    /// The repository's URL, which ends in `/`.
    base: Url,
    authorization: Option<HeaderValue>,
}

/// What a token server answers. Either field may hold the token.
#[derive(Deserialize)]
struct TokenGrant {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> RepositorySession<'a> {
    pub fn new(
        transport: &'a Transport,
        image: &'a ImageReference,
        login: Option<&'a Login>,
    ) -> Result<Self> {
        let base =
            |scheme| Url::parse(&format!("{scheme}://{}/v2/{}/", image.host(), image.repository));
        let plain = base("http").context("the registry's name is not valid")?;
        let is_plain = transport.allow_list.allows_plain_http(&plain);
        let base = if is_plain { plain } else { base("https")? };
        Ok(Self { transport, image, login, base, authorization: None })
    }

    /// The digest that the image's name stands for now, if the registry tells. This is a HEAD
    /// request, which registries don't count toward their pull limits.
    pub async fn current_digest(&mut self) -> Result<Option<String>> {
        let response = match self.request_root(&Method::HEAD).await {
            Ok(response) => response,
            Err(error) if error.is::<AccessRefused>() => return Err(error),
            // Not every registry knows HEAD. Any other cause shows again in the GET that follows.
            Err(_) => return Ok(None),
        };
        let digest = response.headers().get("docker-content-digest");
        Ok(digest.and_then(|digest| digest.to_str().ok()).map(str::to_owned))
    }

    /// The manifest or index that the image's name stands for.
    pub async fn root_manifest(&mut self) -> Result<Vec<u8>> {
        let response = self.request_root(&Method::GET).await?;
        verify_digest(read_body(response).await?, &self.image.version)
    }

    /// A document that the root manifest leads to. `kind` is `manifests` or `blobs`.
    pub async fn fetch(&self, kind: &str, digest: &str) -> Result<Vec<u8>> {
        ensure!(
            reference::is_digest(digest),
            "the image's manifest holds a digest that is not valid"
        );
        let response = require_ok(self.send(&Method::GET, kind, digest).await?)?;
        verify_digest(read_body(response).await?, digest)
    }

    async fn send(&self, method: &Method, kind: &str, version: &str) -> Result<Response> {
        let url = self.base.join(&format!("{kind}/{version}"))?;
        self.transport.send(method, &url, self.authorization.as_ref()).await
    }

    /// Asks for the root manifest, and logs in if the registry wants that.
    async fn request_root(&mut self, method: &Method) -> Result<Response> {
        let image = self.image;
        let mut response = match self.send(method, "manifests", &image.version).await {
            // Container runtimes accept a registry on their own machine without TLS.
            Err(error) if is_loopback(&self.base) && error.is::<NoTls>() => {
                self.base = format!("http://{}{}", image.host(), self.base.path()).parse()?;
                self.send(method, "manifests", &image.version).await?
            }
            sent => sent?,
        };
        // A host that the registry redirects to must not get to say where the login goes.
        let is_from_registry = response.url().origin() == self.base.origin();
        if response.status() == StatusCode::UNAUTHORIZED && is_from_registry {
            self.authorization = self.answer_challenge(&response).await?;
            if self.authorization.is_some() {
                response = self.send(method, "manifests", &image.version).await?;
            }
        }
        require_ok(response)
    }

    /// The `Authorization` header that a 401 asks for: a token if it names a token server, or else
    /// the login itself, if there is one.
    async fn answer_challenge(&self, response: &Response) -> Result<Option<HeaderValue>> {
        let basic = self.login.map(basic_authorization).transpose()?;
        let challenges = response.headers().get_all(WWW_AUTHENTICATE);
        match challenges.iter().find_map(|challenge| token_url(challenge.to_str().ok()?)) {
            Some(url) => self.bearer_authorization(url, basic).await.map(Some),
            None => Ok(basic),
        }
    }

    /// Gets a token to pull from this repository, from the token server at `url`.
    async fn bearer_authorization(
        &self,
        mut url: Url,
        basic: Option<HeaderValue>,
    ) -> Result<HeaderValue> {
        let scope = format!("repository:{}:pull", self.image.repository);
        url.query_pairs_mut().append_pair("scope", &scope);
        let sent = self.transport.send(&Method::GET, &url, basic.as_ref()).await;
        let response = require_ok(sent.context("can't get a token")?)?;
        let grant = serde_json::from_slice::<TokenGrant>(&read_body(response).await?).ok();
        let token = grant
            .and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        let token = token.with_context(|| format!("{} gave no token", url.authority()))?;
        authorization("Bearer", &token)
    }
}

/// The token server's URL in a challenge of the form `Bearer realm="URL",service="NAME"`.
fn token_url(challenge: &str) -> Option<Url> {
    let start = challenge.to_ascii_lowercase().find("bearer ")?;
    let bearer = &challenge[start..];
    let mut url = Url::parse(challenge_parameter(bearer, "realm=")?).ok()?;
    let has_service = url.query_pairs().any(|(name, _)| name == "service");
    if !has_service && let Some(service) = challenge_parameter(bearer, "service=") {
        url.query_pairs_mut().append_pair("service", service);
    }
    Some(url)
}

/// The value, quoted or not, after `prefix`. That is given in lower case, and matches in any.
fn challenge_parameter<'a>(challenge: &'a str, prefix: &str) -> Option<&'a str> {
    let start = challenge.to_ascii_lowercase().find(prefix)? + prefix.len();
    let rest = &challenge[start..];
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split([',', ' ']).next(),
    }
}

fn basic_authorization(login: &Login) -> Result<HeaderValue> {
    authorization("Basic", &BASE64_STANDARD.encode(format!("{}:{}", login.user, login.password)))
}

fn authorization(scheme: &str, value: &str) -> Result<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{scheme} {value}"))
        .context("the registry's token is not valid")?;
    header.set_sensitive(true);
    Ok(header)
}

/// Turns any status but 200 into an error. That never quotes the body: a tenant could otherwise
/// read from whatever the server can reach.
fn require_ok(response: Response) -> Result<Response> {
    let host = response.url().authority().to_owned();
    let status = response.status();
    match status.as_u16() {
        200 => Ok(response),
        401 | 403 | 404 => Err(AccessRefused { host, status }.into()),
        _ => bail!("{host} answered {status}"),
    }
}

/// Returns the document if it has the digest that it was asked for by. A tag can't be verified.
fn verify_digest(bytes: Vec<u8>, version: &str) -> Result<Vec<u8>> {
    let is_valid = !reference::is_digest(version) || reference::digest(&bytes, version) == version;
    ensure!(is_valid, "what the registry sent for {version} has another digest");
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn challenges_are_read_in_any_order_case_and_quoting() {
        for challenge in [
            concat!(
                r#"Bearer realm="https://a.example/Token",service="R x","#,
                r#"scope="repository:a:pull,push""#
            ),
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

//! HTTP requests to registries. Redirects are followed here, so that the allow list sees every URL.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Method, Response};
use rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::allow_list::AllowList;
use crate::cluster::certs::crypto;

const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 5;
const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";

/// An HTTP client that contacts only what the allow list permits. All tenants share it, so it holds
/// no login, token or cookie.
pub struct Transport {
    http: reqwest::Client,
    pub allow_list: Arc<AllowList>,
}

/// A resolver that checks the very addresses that are then connected to. A separate check could be
/// fooled by a name whose address changes in between.
struct CheckedResolver(Arc<AllowList>);

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allow_list = self.0.clone();
        Box::pin(async move {
            let found: Vec<SocketAddr> =
                tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            for address in &found {
                allow_list.check_address(name.as_str(), address.ip())?;
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

impl Transport {
    pub fn new(allow_list: AllowList, mut roots: RootCertStore) -> Result<Self> {
        // trialtap's own image has no CA files.
        roots.add_parsable_certificates(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().cloned());
        let tls =
            ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let allow_list = Arc::new(allow_list);
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
            .dns_resolver(CheckedResolver(allow_list.clone()))
            .redirect(reqwest::redirect::Policy::none())
            // A proxy would resolve names where the allow list can't see them.
            .no_proxy()
            .connect_timeout(Duration::from_secs(3))
            .pool_max_idle_per_host(2)
            .pool_idle_timeout(Duration::from_secs(20))
            .user_agent(concat!("trialtap/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { http, allow_list })
    }

    /// Sends a request and follows its redirects. Only the first URL's origin gets `authorization`.
    pub async fn send(
        &self,
        method: &Method,
        first: &Url,
        authorization: Option<&HeaderValue>,
    ) -> Result<Response> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            self.allow_list.check_url(&url)?;
            let mut request =
                self.http.request(method.clone(), url.clone()).header(ACCEPT, MEDIA_TYPES);
            if let Some(authorization) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = request.send().await.map_err(|error| connection_error(&url, error))?;
            let location = match response.headers().get(LOCATION) {
                Some(location) if response.status().is_redirection() => location.to_str()?,
                _ => return Ok(response),
            };
            url = url.join(location).context("the registry's redirect is no URL")?;
        }
        bail!("{} redirects more than {MAX_REDIRECTS} times", first.authority())
    }
}

/// Reads a response's body, up to the limit on a document.
pub async fn read_body(mut response: Response) -> Result<Vec<u8>> {
    let url = response.url().clone();
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| connection_error(&url, error))? {
        ensure!(
            bytes.len() + chunk.len() <= MAX_DOCUMENT_BYTES,
            "{} sent a document of over 1 MiB",
            url.authority()
        );
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// A host answered a TLS handshake with something else, such as plain HTTP.
#[derive(Debug, thiserror::Error)]
#[error("{0} doesn't speak TLS, and http://{0} is not in --registry-allow")]
pub struct NoTls(String);

/// Describes a failed request by its host and root cause. The rest of the URL is left out, since it
/// may hold a signature that grants access.
fn connection_error(url: &Url, error: reqwest::Error) -> anyhow::Error {
    let host = url.authority();
    let error = anyhow::Error::from(error.without_url());
    let cause = error.root_cause();
    // rustls's error is wrapped in I/O errors, whose `source` skips it.
    let mut inner: &(dyn std::error::Error + 'static) = cause;
    while let Some(wrapped) =
        inner.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref())
    {
        inner = wrapped;
    }
    match inner.downcast_ref() {
        Some(rustls::Error::InvalidMessage(_)) => NoTls(host.to_owned()).into(),
        Some(rustls::Error::InvalidCertificate(_)) => {
            anyhow!("can't trust {host} ({cause}): see --registry-ca")
        }
        _ => anyhow!("can't reach {host}: {cause}"),
    }
}

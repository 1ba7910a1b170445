//! Checks an address that sidecars send to, by what the API server says of the Service that it
//! names. The address is never connected to.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client};

use super::api;
use super::check::Check;
use crate::cluster::lookup::cause;
use crate::documents::items;

/// An address under check, and the words for what is found.
pub struct Destination {
    pub subject: &'static str,
    pub code: &'static str,
    /// How each message begins, as in "runs go to URL".
    pub opening: String,
    /// The fix for a wrong address.
    pub readdress: &'static str,
    /// A first word by which a host of two words is known to be a Service.
    pub usual_service: Option<&'static str>,
}

/// A Service that has a ready endpoint.
pub struct ReadyService<'a> {
    pub namespace: &'a str,
    pub selector: BTreeMap<String, String>,
}

impl Destination {
    pub fn works(&self, how: &str) -> Check {
        Check::ok(self.subject, self.code, format!("{}, which {how}", self.opening))
    }

    pub fn unchecked(&self, why: &str) -> Check {
        Check::unchecked(self.subject, format!("{}, which is unchecked: {why}", self.opening))
    }

    pub fn broken(&self, why: &str) -> Check {
        Check::error(self.subject, self.code, format!("{}, but {why}", self.opening))
    }

    /// The Service that `host` names. An error is the check of one that is not known to be ready.
    ///
    /// None for a host that is not `NAME.NAMESPACE`, with or without `.svc`. Two words could also
    /// be a public name, so they count only if that namespace exists, or the name is the usual one.
    pub async fn ready_service<'a>(
        &self,
        client: &Client,
        host: &'a str,
        port: &str,
    ) -> Result<Option<ReadyService<'a>>, Check> {
        let unknown = |error| self.unchecked(&cause(&error));
        let namespaces = Api::<Namespace>::all(client.clone());
        let (name, namespace) = match host.trim_end_matches('.').split('.').collect::<Vec<_>>()[..]
        {
            [name, namespace, "svc", ..] => (name, namespace),
            [name, namespace]
                if Some(name) == self.usual_service
                    || namespaces.get_opt(namespace).await.map_err(unknown)?.is_some() =>
            {
                (name, namespace)
            }
            _ => return Ok(None),
        };
        let services = Api::<Service>::namespaced(client.clone(), namespace);
        let Some(service) = services.get_opt(name).await.map_err(unknown)? else {
            let why = format!("there is no Service {name} in the namespace {namespace}");
            return Err(self.broken(&why).fix(self.readdress));
        };
        let service = service.spec.unwrap_or_default();
        if service.external_name.is_some() {
            return Err(self.unchecked("that Service is an ExternalName"));
        }
        let is_headless = service.cluster_ip.as_deref() == Some("None");
        if !is_headless && !service.ports.iter().flatten().any(|it| it.port.to_string() == port) {
            let why = format!("that Service has no port {port}");
            return Err(self.broken(&why).fix(self.readdress));
        }
        let its_own = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        // Read untyped, since a slice with no endpoints has a `null` that the typed form refuses.
        let slices = api::untyped::<EndpointSlice>(client, namespace);
        let slices = slices.list(&its_own).await.map_err(unknown)?;
        let mut endpoints = slices.iter().flat_map(|slice| items(&slice.data["endpoints"]));
        if !endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false) {
            return Err(self.broken("that Service has no ready endpoint").fix(format!(
                "kubectl -n {namespace} describe service {name} && kubectl -n {namespace} get pods"
            )));
        }
        Ok(Some(ReadyService { namespace, selector: service.selector.unwrap_or_default() }))
    }
}

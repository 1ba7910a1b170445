//! What the API server says of the Service that an address names. The address is never connected
//! to.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};

pub struct NamedService<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
}

pub enum ServiceState {
    /// The address is wrong, for this reason.
    Misaddressed(String),
    ExternalName,
    NoReadyEndpoint,
    /// It has a ready endpoint, and selects its pods by these labels.
    Ready(BTreeMap<String, String>),
}

impl<'a> NamedService<'a> {
    /// None for a host that is not `NAME.NAMESPACE`, with or without `.svc`. Two words could also
    /// be a public name, so they count only if that namespace exists, or the first is `usual_name`.
    pub async fn of_host(
        client: &Client,
        host: &'a str,
        usual_name: Option<&str>,
    ) -> Result<Option<Self>, kube::Error> {
        let namespaces = Api::<Namespace>::all(client.clone());
        Ok(match host.trim_end_matches('.').split('.').collect::<Vec<_>>()[..] {
            [name, namespace, "svc", ..] => Some(Self { name, namespace }),
            [name, namespace]
                if Some(name) == usual_name || namespaces.get_opt(namespace).await?.is_some() =>
            {
                Some(Self { name, namespace })
            }
            _ => None,
        })
    }

    pub async fn state(&self, client: &Client, port: &str) -> Result<ServiceState, kube::Error> {
        let Self { name, namespace } = *self;
        let Some(service) =
            Api::<Service>::namespaced(client.clone(), namespace).get_opt(name).await?
        else {
            let why = format!("there is no Service {name} in the namespace {namespace}");
            return Ok(ServiceState::Misaddressed(why));
        };
        let service = service.spec.unwrap_or_default();
        if service.external_name.is_some() {
            return Ok(ServiceState::ExternalName);
        }
        let is_headless = service.cluster_ip.as_deref() == Some("None");
        if !is_headless && !service.ports.iter().flatten().any(|it| it.port.to_string() == port) {
            return Ok(ServiceState::Misaddressed(format!("that Service has no port {port}")));
        }
        let of_service =
            ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        // Read untyped, since a slice with no endpoints has a `null` that the typed form refuses.
        let resource = ApiResource::erase::<EndpointSlice>(&());
        let slices = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource)
            .list(&of_service)
            .await?;
        let mut endpoints =
            slices.iter().filter_map(|slice| slice.data["endpoints"].as_array()).flatten();
        Ok(match endpoints.any(|endpoint| endpoint["conditions"]["ready"] != false) {
            true => ServiceState::Ready(service.selector.unwrap_or_default()),
            false => ServiceState::NoReadyEndpoint,
        })
    }

    /// The command that shows why the Service has no ready endpoint.
    pub fn inspection(&self) -> String {
        let Self { name, namespace } = self;
        format!("kubectl -n {namespace} describe service {name} && kubectl -n {namespace} get pods")
    }
}

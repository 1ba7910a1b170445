//! Whether Trials have somewhere to report to. Only the API server is asked: the address is
//! never connected to.

use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client};

use super::check::Check;
use crate::cluster::lookup::cause;

const SUBJECT: &str = "DB manager";

/// `address` is the server's `--db-manager`.
pub async fn check(client: &Client, address: &str) -> Check {
    examine(client, address).await.unwrap_or_else(|error| unchecked(address, &cause(&error)))
}

fn unchecked(address: &str, why: &str) -> Check {
    Check::warning(
        SUBJECT,
        "not_checked",
        format!("Trials report to {address}, which is unchecked: {why}"),
    )
}

/// Looks for the Service that the address names, and for a ready endpoint of it.
async fn examine(client: &Client, address: &str) -> Result<Check, kube::Error> {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let (name, namespace) = match host.trim_end_matches('.').split('.').collect::<Vec<_>>()[..] {
        [name, namespace, "svc", ..] | [name @ "katib-db-manager", namespace] => (name, namespace),
        [name, namespace]
            if Api::<Namespace>::all(client.clone()).get_opt(namespace).await?.is_some() =>
        {
            (name, namespace)
        }
        _ => return Ok(unchecked(address, "it is not a Service's NAME.NAMESPACE")),
    };
    let broken = |why: &str| {
        Check::error(SUBJECT, "db_manager", format!("Trials report to {address}, but {why}"))
    };
    let readdress = "set TRIALTAP_DB_MANAGER to the NAME.NAMESPACE:PORT of Katib's DB manager, \
        in your kustomization";
    let Some(service) = Api::<Service>::namespaced(client.clone(), namespace).get_opt(name).await?
    else {
        return Ok(broken(&format!("there is no Service {name} in the namespace {namespace}"))
            .fix(readdress));
    };
    let service = service.spec.unwrap_or_default();
    if service.external_name.is_some() {
        return Ok(unchecked(address, "that Service is an ExternalName"));
    }
    let is_headless = service.cluster_ip.as_deref() == Some("None");
    if !is_headless && !service.ports.iter().flatten().any(|it| it.port.to_string() == port) {
        return Ok(broken(&format!("that Service has no port {port}")).fix(readdress));
    }
    let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    // Read untyped, since a slice with no endpoints has a `null` that the typed form refuses.
    let resource = ApiResource::erase::<EndpointSlice>(&());
    let slices = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource)
        .list(&of_service)
        .await?;
    let endpoints = slices.iter().filter_map(|slice| slice.data["endpoints"].as_array()).flatten();
    Ok(match endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false).count() {
        0 => broken("that Service has no ready endpoint").fix(format!(
            "kubectl -n {namespace} describe service {name} && kubectl -n {namespace} get pods"
        )),
        _ => Check::ok(
            SUBJECT,
            "db_manager",
            format!("Trials report to {address}, which has a ready endpoint"),
        ),
    })
}

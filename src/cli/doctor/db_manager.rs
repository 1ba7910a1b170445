//! Whether Trials have somewhere to report to. Only the API server is asked: the address is
//! never connected to.

use kube::Client;

use super::check::Check;
use super::service::{NamedService, ServiceState};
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
    let Some(service) = NamedService::of_host(client, host, Some("katib-db-manager")).await? else {
        return Ok(unchecked(address, "it is not a Service's NAME.NAMESPACE"));
    };
    let broken = |why: &str| {
        Check::error(SUBJECT, "db_manager", format!("Trials report to {address}, but {why}"))
    };
    let readdress = "set TRIALTAP_DB_MANAGER to the NAME.NAMESPACE:PORT of Katib's DB manager, \
        in your kustomization or as the Helm value katib.dbManager";
    Ok(match service.state(client, port).await? {
        ServiceState::Misaddressed(why) => broken(&why).fix(readdress),
        ServiceState::ExternalName => unchecked(address, "that Service is an ExternalName"),
        ServiceState::NoReadyEndpoint => {
            broken("that Service has no ready endpoint").fix(service.inspection())
        }
        ServiceState::Ready(_) => Check::ok(
            SUBJECT,
            "db_manager",
            format!("Trials report to {address}, which has a ready endpoint"),
        ),
    })
}

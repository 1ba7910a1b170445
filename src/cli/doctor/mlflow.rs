//! Whether pods can send their runs to the operator's MLflow server, as far as that shows from
//! here.
//!
//! A Service is judged by what the API server says of it and its pods. Any other address gets one
//! call from this machine, with no credentials.

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use kube::api::ListParams;
use regex::Regex;
use serde_json::{Value, json};
use trialtap_collector::mlflow::{ErrorClass, MlflowClient, MlflowError, ServerAccess};
use trialtap_core::spec::{MlflowTarget, MlflowUrl};

use super::api;
use super::check::Check;
use super::deployment::{ServerDeployment, words};
use super::destination::{Destination, ReadyService};
use crate::cluster::lookup::cause;
use crate::documents::{items, text};

const SUBJECT: &str = "MLflow";
const CODE: &str = "mlflow";
const READDRESS: &str = "set TRIALTAP_MLFLOW to http://NAME.NAMESPACE.svc.cluster.local:PORT, \
    in your kustomization or as the Helm value mlflow.url";

/// Checks the server's `--mlflow`, or `given` in its place. None if there is no such address. An
/// error is the check that ended the search early.
pub async fn check(
    client: &Client,
    server: &ServerDeployment,
    given: Option<&MlflowTarget>,
) -> Result<Option<Check>, Check> {
    let invalid = |cause| Check::error(SUBJECT, CODE, format!("TRIALTAP_MLFLOW: {cause}"));
    let url: MlflowUrl = match given.and_then(|target| target.default_url.clone()) {
        Some(url) => url,
        None => match server.setting("mlflow")?.as_str() {
            "" => return Ok(None),
            text => text.parse().map_err(invalid)?,
        },
    };
    let mlflow = destination(&url);
    let host = url.as_url().host_str().unwrap_or_default();
    if url.is_loopback() {
        return Err(mlflow.broken("in a pod that address is the pod itself").fix(READDRESS));
    }
    if !host.contains(['.', ':']) {
        let why = "a name with no namespace is looked for in each pod's own";
        return Err(mlflow.unchecked(why).fix(READDRESS));
    }
    let port = url.as_url().port_or_known_default().unwrap_or_default();
    let Some(service) = mlflow.ready_service(client, host, &port.to_string()).await? else {
        let has_secret = given.is_some_and(|target| target.secret.is_some())
            || server.setting("mlflow-secret").is_ok_and(|name| !name.is_empty());
        return Ok(Some(call_from_here(&url, has_secret).await));
    };
    let pod = first_pod(client, &service).await.map_err(|it| mlflow.unchecked(&cause(&it)))?;
    Ok(Some(host_check(&url, &pod)))
}

fn destination(url: &MlflowUrl) -> Destination {
    let opening = format!("runs go to {url}");
    Destination { subject: SUBJECT, code: CODE, opening, readdress: READDRESS, usual_service: None }
}

/// Null if the Service selects no pod.
async fn first_pod(client: &Client, service: &ReadyService<'_>) -> Result<Value, kube::Error> {
    let ReadyService { namespace, selector } = service;
    if selector.is_empty() {
        return Ok(Value::Null);
    }
    let labels: Vec<_> = selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let selected = ListParams::default().labels(&labels.join(",")).limit(1);
    Ok(json!(api::untyped::<Pod>(client, namespace).list(&selected).await?.items.first()))
}

/// MLflow answers 403 to a host name that it was not told of, while its health check passes.
fn host_check(url: &MlflowUrl, pod: &Value) -> Check {
    let host = url.as_url().authority();
    let fix =
        format!("add {host} to the server's --allowed-hosts, which replaces its default list");
    match allowed_hosts(pod) {
        Some(list) if list.split(',').any(|pattern| matches_pattern(host, pattern.trim())) => {
            destination(url).works("has a ready endpoint and allows that host name")
        }
        Some(_) => destination(url)
            .broken("the server's --allowed-hosts lacks that name, so it answers 403")
            .fix(fix),
        None => {
            let message = format!(
                "runs go to {url}, which has a ready endpoint, but no pod of it shows \
                 --allowed-hosts. Without that, MLflow 3.18 answers 403 to a Service's name, and \
                 3.19 to one that does not end in .svc.cluster.local"
            );
            Check::unchecked(SUBJECT, message).fix(fix)
        }
    }
}

/// The list that a pod gives MLflow, as a flag or as a variable. The flag may be inside a script.
fn allowed_hosts(pod: &Value) -> Option<String> {
    let of_container = |container: &Value| {
        let mut parts = words(container).flat_map(|word| word.split([' ', '\n', '=', '"', '\'']));
        let by_flag = parts
            .find(|part| *part == "--allowed-hosts")
            .and_then(|_| parts.find(|part| !part.is_empty()));
        let variable =
            items(&container["env"]).rfind(|it| it["name"] == "MLFLOW_SERVER_ALLOWED_HOSTS");
        by_flag.or(variable.map(|it| text(&it["value"]))).map(str::to_owned)
    };
    let list = items(&pod["spec"]["containers"]).find_map(of_container);
    list.filter(|list| !list.is_empty() && !list.contains('$'))
}

fn matches_pattern(host: &str, pattern: &str) -> bool {
    let expression = format!("^{}$", regex::escape(pattern).replace(r"\*", ".*"));
    Regex::new(&expression).is_ok_and(|expression| expression.is_match(host))
}

async fn call_from_here(url: &MlflowUrl, has_secret: bool) -> Check {
    let mlflow = destination(url);
    let access = ServerAccess::anonymous(url.clone());
    let call = move || {
        let client = MlflowClient::new(access);
        client.map_err(|cause| MlflowError::new(ErrorClass::Unreachable, cause))?.check_access()
    };
    let error = match tokio::task::spawn_blocking(call).await {
        Ok(Ok(())) => return mlflow.works("answers this machine as MLflow does"),
        Ok(Err(error)) => error,
        Err(error) => return mlflow.unchecked(&error.to_string()),
    };
    match error.class {
        ErrorClass::Unauthorized if has_secret => {
            mlflow.unchecked("it asks for credentials, and doctor reads no Secret")
        }
        ErrorClass::Unauthorized => {
            Check::warning(SUBJECT, CODE, format!("runs go to {url}, which asks for credentials"))
                .fix("set TRIALTAP_MLFLOW_SECRET, or give each pod trialtap.dev/mlflow-secret")
        }
        _ if error.is_transient() => mlflow.unchecked(&format!("from this machine, {error}")),
        _ => Check::error(SUBJECT, CODE, error),
    }
}

#[cfg(test)]
mod tests {
    use super::super::check::Severity;
    use super::*;

    #[test]
    fn the_allowed_hosts_are_found_wherever_a_pod_gives_them() {
        let variable =
            |value| json!({"env": [{"name": "MLFLOW_SERVER_ALLOWED_HOSTS", "value": value}]});
        for (container, severity) in [
            (json!({"args": ["--allowed-hosts", "localhost:*,mlflow.ml:5000"]}), Severity::Ok),
            (
                json!({"command": ["sh", "-c", "mlflow server --allowed-hosts='*.ml:*' -p 1"]}),
                Severity::Ok,
            ),
            (variable("a, *"), Severity::Ok),
            (json!({"args": ["--allowed-hosts=mlflow.ml"]}), Severity::Error),
            (variable("mlflowxml:5000"), Severity::Error),
            (variable("$(HOSTS)"), Severity::Warning),
            (json!({"args": ["server"]}), Severity::Warning),
        ] {
            let pod = json!({"spec": {"containers": [container]}});
            let check = host_check(&"http://mlflow.ml:5000".parse().unwrap(), &pod);
            assert_eq!(check.severity, severity, "{pod}");
        }
    }
}

//! Checks of a running installation. They read, ask the API server for decisions and try a dry run: nothing is stored.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::Client;
use kube::api::{Api, ApiResource, ListParams, PostParams, ResourceExt};
use serde_json::{Value, json};

use super::check::Check;
use super::namespaces::Entries;
use super::stored;
use crate::cluster::lookup::{cause, resource_of};
use crate::inject::{INJECT_LABEL, INJECTED_LABEL};

const WEBHOOK: &str = "webhook";
const RBAC: &str = "RBAC";

/// `VERB RESOURCE.GROUP`, in one namespace or in all.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Access {
    verb: &'static str,
    resource: String,
    namespace: Option<String>,
}

pub async fn entries(client: &Client) -> Result<Entries, kube::Error> {
    Ok(Entries::new(Api::all(client.clone()).list(&ListParams::default()).await?.items))
}

pub async fn check(client: &Client) -> Result<Vec<Check>> {
    let plain = |error| anyhow::anyhow!(cause(&error));
    let entries = entries(client).await.map_err(plain).context("the webhook registrations can't be read")?;
    let Some(entry) = entries.ours().next() else {
        let missing =
            Check::error(WEBHOOK, "not_installed", "no MutatingWebhookConfiguration has an entry of trialtap's");
        return Ok(vec![missing.fix("kubectl apply --kustomize manifests")]);
    };
    let service = entry.client_config.service.clone().unwrap_or_default();
    let inspect =
        format!("kubectl -n {} describe pods, and kubectl -n {0} logs deployment/{}", service.namespace, service.name);
    let mut checks = vec![ca_bundle(&entries, &inspect), probe(client, &inspect).await];

    let experiments = stored::experiments(client, None).await?;
    let mut needs = needs(&entries);
    let namespaces: Vec<Namespace> = Api::all(client.clone()).list(&ListParams::default()).await.map_err(plain)?.items;
    let mut routing = Vec::new();
    for namespace in namespaces.iter().filter(|namespace| namespace.metadata.deletion_timestamp.is_none()) {
        let here: Vec<_> =
            experiments.iter().filter(|it| it["metadata"]["namespace"] == namespace.name_any()).collect();
        routing.extend(entries.check(namespace, !here.is_empty()));
        for experiment in here.into_iter().filter(|_| entries.moved(namespace)) {
            let job = stored::template(client, experiment).await.unwrap_or_default();
            let get = |resource| Access { verb: "get", resource, namespace: Some(namespace.name_any()) };
            needs.extend(owner_chain(&job).into_iter().map(get));
        }
    }
    checks.extend(access(client, &service.namespace, &service.name, needs).await);
    checks.extend(routing);
    checks.extend(missed_pods(client).await.map_err(plain)?);
    Ok(checks)
}

fn ca_bundle(entries: &Entries, inspect: &str) -> Check {
    let bare =
        entries.ours().filter(|entry| entry.client_config.ca_bundle.as_ref().is_none_or(|bundle| bundle.0.is_empty()));
    match bare.map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => Check::ok(WEBHOOK, "ca_bundle", "every entry has a caBundle"),
        names => {
            let message = format!("no caBundle in {names}: the server, or cert-manager, fills it in once it runs");
            Check::error(WEBHOOK, "ca_bundle", message).fix(inspect)
        }
    }
}

/// Only the API server can tell whether it reaches the webhook and trusts it.
async fn probe(client: &Client, inspect: &str) -> Check {
    let small = json!({"cpu": "100m", "memory": "64Mi"});
    let pod = json!({
        "metadata": {"generateName": "trialtap-doctor-", "labels": {INJECT_LABEL: "true"}},
        "spec": {"containers": [{
            "name": "probe", "image": "localhost/never-pulled:1", "command": ["true"],
            "resources": {"requests": small, "limits": small},
            "securityContext": {
                "runAsNonRoot": true, "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
        }]},
    });
    let pod: Pod = serde_json::from_value(pod).expect("the probe is a pod");
    let (dry_run, namespace) = (PostParams { dry_run: true, ..Default::default() }, client.default_namespace());
    let elsewhere = "use a context whose namespace is one where you run training";
    match Api::default_namespaced(client.clone()).create(&dry_run, &pod).await.map_err(|error| cause(&error)) {
        Ok(pod) if pod.labels().contains_key(INJECTED_LABEL) => {
            Check::ok(WEBHOOK, "reachable", format!("a dry-run pod in the namespace {namespace} was injected"))
        }
        Ok(_) => {
            let message = format!(
                "a labelled dry-run pod was not injected: the registration leaves out the namespace {namespace}"
            );
            Check::warning(WEBHOOK, "not_checked", message).fix(elsewhere)
        }
        Err(why) if why.contains(".trialtap.dev") => Check::error(WEBHOOK, "reachable", why).fix(inspect),
        Err(why) => Check::warning(WEBHOOK, "not_checked", format!("a dry-run pod was refused: {why}")).fix(elsewhere),
    }
}

fn needs(entries: &Entries) -> BTreeSet<Access> {
    let mut needs = vec![("list", "pods"), ("watch", "pods"), ("create", "events"), ("get", "jobs.batch")];
    if entries.serves_katib() {
        needs.extend([("get", "trials.kubeflow.org"), ("get", "suggestions.kubeflow.org")]);
    }
    needs.into_iter().map(|(verb, resource)| Access { verb, resource: resource.into(), namespace: None }).collect()
}

/// The resources between a Trial with this job and its pods.
fn owner_chain(job: &Value) -> Vec<String> {
    let Some(ApiResource { plural, group, kind, .. }) = resource_of(job) else { return Vec::new() };
    let below = match kind.as_str() {
        "TrainJob" => Some("jobsets.jobset.x-k8s.io"),
        "PipelineRun" => Some("taskruns.tekton.dev"),
        _ => None,
    };
    [format!("{plural}.{group}")].into_iter().chain(below.map(str::to_owned)).collect()
}

async fn access(client: &Client, namespace: &str, deployment: &str, needs: BTreeSet<Access>) -> Vec<Check> {
    let denied = async {
        let server: Deployment = Api::namespaced(client.clone(), namespace).get(deployment).await?;
        let account = server.spec.and_then(|spec| spec.template.spec?.service_account_name).unwrap_or("default".into());
        let mut denied = BTreeSet::new();
        for need in &needs {
            if !is_allowed(client, namespace, &account, need).await? {
                denied.insert((need.verb, &need.resource));
            }
        }
        Ok((account, denied))
    };
    match denied.await {
        Ok((_, denied)) if denied.is_empty() => {
            vec![Check::ok(RBAC, "access", "the server may watch pods, record Events and read the owner kinds in use")]
        }
        Ok((account, denied)) => Vec::from_iter(denied.into_iter().map(|(verb, resource)| {
            let role = format!("trialtap-{verb}-{resource}");
            Check::error(RBAC, "access", format!("the server may not {verb} {resource}")).fix(format!(
                "kubectl create clusterrole {role} --verb {verb} --resource {resource} && \
                 kubectl create clusterrolebinding {role} --clusterrole {role} --serviceaccount {namespace}:{account}"
            ))
        })),
        Err(error) => {
            vec![Check::warning(RBAC, "not_checked", cause(&error)).fix("run this as a cluster administrator")]
        }
    }
}

async fn is_allowed(client: &Client, namespace: &str, account: &str, need: &Access) -> Result<bool, kube::Error> {
    let (resource, group) = need.resource.split_once('.').unwrap_or((&need.resource, ""));
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{namespace}:{account}"),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
        "resourceAttributes": {"verb": need.verb, "resource": resource, "group": group, "namespace": need.namespace},
    }});
    let review: SubjectAccessReview = serde_json::from_value(review).map_err(kube::Error::SerdeError)?;
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

async fn missed_pods(client: &Client) -> Result<Vec<Check>, kube::Error> {
    let missed = ListParams::default().labels(&format!("{INJECT_LABEL}=true,!{INJECTED_LABEL}")).limit(10);
    let pods = Api::<Pod>::all(client.clone()).list_metadata(&missed).await?;
    Ok(Vec::from_iter(pods.into_iter().map(|pod| {
        let subject = format!("pod/{} in {}", pod.name_any(), pod.namespace().unwrap_or_default());
        Check::warning(subject, "not_injected", format!("it has the label {INJECT_LABEL} but no collector"))
            .fix("create it again, with the label, in a namespace that the entry pods.trialtap.dev selects")
    })))
}

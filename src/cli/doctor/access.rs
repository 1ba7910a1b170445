//! Whether the server has the rights that it needs, as the API server decides.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Client;
use kube::api::{Api, ApiResource, PostParams};
use serde_json::{Value, json};

use super::check::Check;
use super::namespaces::APPLY_AGAIN;
use super::server::Server;
use crate::cluster::lookup::{cause, resource_of};
use crate::documents;

const RBAC: &str = "RBAC";
const OWNERS_ROLE: &[u8] = include_bytes!("../../../manifests/katib/rbac.yaml");

/// `VERB RESOURCE.GROUP`. An empty namespace or name stands for all.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    resource: String,
    verb: &'static str,
    namespace: String,
    name: String,
}

fn rights(verbs: &[&'static str], resource: &str, namespace: &str, name: &str) -> Vec<Access> {
    let right = |&verb| Access {
        resource: resource.into(),
        verb,
        namespace: namespace.into(),
        name: name.into(),
    };
    verbs.iter().map(right).collect()
}

/// To read what is between a Trial with this job and its pods.
pub fn to_owners(job: &Value, namespace: &str) -> Vec<Access> {
    let Some(ApiResource { plural, group, kind, .. }) = resource_of(job) else { return Vec::new() };
    let below = match kind.as_str() {
        "TrainJob" => Some("jobsets.jobset.x-k8s.io"),
        "PipelineRun" => Some("taskruns.tekton.dev"),
        _ => None,
    };
    let own = format!("{plural}.{group}");
    [&*own]
        .into_iter()
        .chain(below)
        .flat_map(|resource| rights(&["get"], resource, namespace, ""))
        .collect()
}

fn to_certificates(server: &Server) -> Result<Vec<Access>, Check> {
    let secret = server.setting("cert-secret")?;
    if secret.is_empty() {
        return Ok(Vec::new());
    }
    let registrations = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
    let mut needs = rights(
        &["get", "list", "watch", "patch"],
        registrations,
        "",
        &server.setting("registration")?,
    );
    needs.extend(rights(
        &["get", "list", "watch", "update"],
        "secrets",
        &server.namespace,
        &secret,
    ));
    needs.extend(rights(&["create"], "secrets", &server.namespace, ""));
    Ok(needs)
}

pub async fn check(
    client: &Client,
    server: &Server,
    serves_katib: bool,
    owners: BTreeSet<Access>,
) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut needs =
        to_certificates(server).map_err(|unknown| checks.push(unknown)).unwrap_or_default();
    needs.extend(rights(&["list", "watch"], "pods", "", ""));
    needs.extend(rights(&["list", "watch"], "limitranges", "", ""));
    needs.extend(rights(&["create"], "events", "", ""));
    needs.extend(rights(&["get"], "jobs.batch", "", ""));
    for resource in
        ["trials.kubeflow.org", "suggestions.kubeflow.org"].into_iter().filter(|_| serves_katib)
    {
        needs.extend(rights(&["get"], resource, "", ""));
    }
    let (mut lost, mut unlisted) = (IndexMap::<&str, IndexSet<_>>::new(), BTreeSet::new());
    for need in needs.iter().chain(&owners) {
        match is_allowed(client, server, need).await {
            Ok(true) => {}
            Ok(false) if owners.contains(need) && !is_listed(&need.resource) => {
                _ = unlisted.insert(&need.resource)
            }
            Ok(false) => _ = lost.entry(&need.resource).or_default().insert(need.verb),
            Err(error) => {
                return vec![
                    Check::warning(RBAC, "not_checked", cause(&error))
                        .fix("run this as a cluster administrator"),
                ];
            }
        }
    }
    if !lost.is_empty() {
        let spelled = |(resource, verbs)| format!("{} {resource}", Vec::from_iter(verbs).join("/"));
        let lost: Vec<_> = lost.into_iter().map(spelled).collect();
        checks.push(
            Check::error(RBAC, "access", format!("the server may not {}", lost.join(", ")))
                .fix(APPLY_AGAIN),
        );
    }
    checks.extend(unlisted.into_iter().map(|resource| {
        let (role, account) =
            (format!("trialtap-get-{resource}"), format!("{}:{}", server.namespace, server.account()));
        Check::error(RBAC, "access", format!("the server may not get {resource}")).fix(format!(
            "kubectl create clusterrole {role} --verb get --resource {resource} && \
             kubectl create clusterrolebinding {role} --clusterrole {role} --serviceaccount {account}"
        ))
    }));
    if checks.is_empty() {
        checks.push(Check::ok(RBAC, "access", "the server has the rights that it needs"));
    }
    checks
}

fn split(resource: &str) -> (&str, &str) {
    resource.split_once('.').unwrap_or((resource, ""))
}

/// Whether the manifests let the server read this kind of owner.
fn is_listed(resource: &str) -> bool {
    let (plural, group) = split(resource);
    let objects = documents::parse(OWNERS_ROLE).expect("the manifest is YAML");
    let holds =
        |list: &Value, word| list.as_array().is_some_and(|list| list.contains(&json!(word)));
    let mut rules = objects.iter().filter_map(|object| object["rules"].as_array()).flatten();
    rules.any(|rule| holds(&rule["apiGroups"], group) && holds(&rule["resources"], plural))
}

async fn is_allowed(client: &Client, server: &Server, need: &Access) -> Result<bool, kube::Error> {
    let ((resource, group), namespace) = (split(&need.resource), &server.namespace);
    let review = json!({"spec": {
        "user": format!("system:serviceaccount:{namespace}:{}", server.account()),
        "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{namespace}")],
        "resourceAttributes": {
            "verb": need.verb, "resource": resource, "group": group, "namespace": need.namespace, "name": need.name,
        },
    }});
    let review: SubjectAccessReview =
        serde_json::from_value(review).map_err(kube::Error::SerdeError)?;
    let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

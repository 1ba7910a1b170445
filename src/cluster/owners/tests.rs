//! The look-up against a scripted API server.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Mutex;

use axum::http::{Request, Response, header};
use kube::client::Body;
use serde_json::{Value, json};

use super::*;
use crate::workload::{KATIB_API_VERSION, Workload};

const JOBS: &str = "/apis/batch/v1/namespaces/team/jobs";
const TRIAL: &str = "/apis/kubeflow.org/v1beta1/namespaces/team/trials/t";

/// A number stands for a status to answer with, and null for no answer at all.
#[derive(Clone, Default)]
struct Api {
    objects: Arc<Mutex<HashMap<String, Value>>>,
    /// Each path asked for, and whether only its metadata was.
    reads: Arc<Mutex<Vec<(String, bool)>>>,
}

impl Api {
    fn set(&self, path: &str, object: Value) -> &Self {
        self.objects.lock().unwrap().insert(path.to_owned(), object);
        self
    }

    fn reads(&self) -> Vec<(String, bool)> {
        self.reads.lock().unwrap().clone()
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let accepted =
            request.headers().get(header::ACCEPT).map(|accepted| accepted.to_str().unwrap());
        let path = request.uri().path().to_owned();
        let object = self.objects.lock().unwrap().get(&path).cloned().unwrap_or(json!(404));
        self.reads
            .lock()
            .unwrap()
            .push((path, accepted.is_some_and(|kind| kind.contains("PartialObjectMetadata"))));
        tokio::time::sleep(Duration::from_millis(if object.is_null() { 60_000 } else { 5 })).await;
        let (status, body) =
            object.as_u64().map_or((200, object), |code| (code, json!({"code": code})));
        Ok(Response::builder()
            .status(status as u16)
            .body(body.to_string().into_bytes().into())
            .unwrap())
    }

    fn owners(&self) -> Owners {
        let api = self.clone();
        Owners::new(Arc::new(ObjectStore::cluster(kube::Client::new(
            tower::service_fn(move |request| api.clone().answer(request)),
            "default",
        ))))
    }
}

fn reference(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": format!("uid-{name}")})
}

fn job(name: &str) -> Value {
    reference("batch/v1", "Job", name)
}

fn object(name: &str, owners: &[Value]) -> Value {
    json!({
        "metadata": {"name": name, "uid": format!("uid-{name}"), "ownerReferences": owners},
        "spec": {},
    })
}

/// The Job `j` of the Trial `t`.
fn api() -> Api {
    let api = Api::default();
    api.set(&format!("{JOBS}/j"), object("j", &[reference(KATIB_API_VERSION, "Trial", "t")]));
    api.set(TRIAL, object("t", &[]));
    api
}

/// The Trial's name or the denial's code, then the codes of the warnings.
async fn find(owners: &Owners, namespace: &str, references: &[Value]) -> String {
    let references: Vec<Owner> = serde_json::from_value(json!(references)).unwrap();
    let (deadline, mut warnings) = (Instant::now() + Duration::from_secs(2), Vec::new());
    let found = owners.trial(namespace, &references, deadline, &mut warnings).await;
    let first = match &found {
        Ok(owning) => owning.as_ref().map_or("none", |owning| owning.trial.name()),
        Err(denial) => denial.code.name(),
    };
    warnings.iter().fold(first.to_owned(), |all, warning| format!("{all} {}", warning.code.name()))
}

#[tokio::test]
async fn the_pods_of_one_job_share_one_read_of_each_owner() {
    let api = api();
    let (owners, references) = (api.owners(), [job("j")]);
    let found =
        futures_util::future::join_all((0..50).map(|_| find(&owners, "team", &references))).await;
    assert_eq!(found, ["t"; 50]);
    assert_eq!(find(&owners, "team", &references).await, "t");
    assert_eq!(api.reads(), [(format!("{JOBS}/j"), true), (TRIAL.to_owned(), false)]);
}

#[tokio::test]
async fn an_owner_is_found_only_in_its_namespace_and_by_its_uid() {
    let owners = api().owners();
    assert_eq!(find(&owners, "team", &[job("j")]).await, "t");
    assert_eq!(find(&owners, "other", &[job("j")]).await, "none");
    let mut earlier = job("j");
    earlier["uid"] = json!("another");
    assert_eq!(find(&owners, "team", &[earlier]).await, "none");
}

#[tokio::test]
async fn other_kinds_are_discovered() {
    let api = api();
    let resource = |name| {
        json!({
            "name": name, "kind": "Study", "namespaced": true, "singularName": "", "verbs": [],
        })
    };
    api.set(
        "/apis/x.io/v1",
        json!({
            "groupVersion": "x.io/v1",
            "resources": [resource("studies/status"), resource("studies")],
        }),
    );
    api.set("/apis/x.io/v1/namespaces/team/studies/s", object("s", &[job("j")]));
    assert_eq!(find(&api.owners(), "team", &[reference("x.io/v1", "Study", "s")]).await, "t");
    assert_eq!(find(&api.owners(), "team", &[reference("x.io/v1", "Unknown", "s")]).await, "none");
}

#[tokio::test]
async fn apps_owners_and_malformed_references_cause_no_read() {
    let api = api();
    let odd = [
        reference("apps/v1", "ReplicaSet", "r"),
        reference("../v1", "Job", "j"),
        job("../j"),
        job(""),
    ];
    assert_eq!(find(&api.owners(), "team", &odd).await, "none");
    assert_eq!(api.reads(), []);
}

#[tokio::test]
async fn a_passing_failure_denies_and_is_not_remembered() {
    let api = api();
    let owners = api.owners();
    for failure in [json!(500), json!(403), Value::Null] {
        api.set(TRIAL, failure);
        assert_eq!(find(&owners, "team", &[job("j")]).await, "owner_unavailable");
    }
    api.set(TRIAL, object("t", &[]));
    assert_eq!(find(&owners, "team", &[job("j")]).await, "t");
}

#[tokio::test]
async fn a_forbidden_kind_ends_its_chain_with_a_warning() {
    let api = api();
    api.set(&format!("{JOBS}/closed"), json!(403));
    assert_eq!(find(&api.owners(), "team", &[job("closed")]).await, "none owner_forbidden");
    assert_eq!(find(&api.owners(), "team", &[job("closed"), job("j")]).await, "t");
}

#[tokio::test]
async fn chains_are_bounded_and_cycles_end() {
    let api = api();
    api.set(&format!("{JOBS}/1"), object("1", &[job("j")]))
        .set(&format!("{JOBS}/loop"), object("loop", &[job("loop")]));
    for step in 2..=7 {
        api.set(
            &format!("{JOBS}/{step}"),
            object(&step.to_string(), &[job(&(step - 1).to_string())]),
        );
    }
    assert_eq!(find(&api.owners(), "team", &[job("6")]).await, "t");
    assert_eq!(find(&api.owners(), "team", &[job("7")]).await, "none owner_limit");
    assert_eq!(find(&api.owners(), "team", &[job("loop")]).await, "none");
    let many: Vec<_> = (0..=MAX_READS).map(|number| job(&format!("gone-{number}"))).collect();
    assert_eq!(find(&api.owners(), "team", &many).await, "none owner_limit");
}

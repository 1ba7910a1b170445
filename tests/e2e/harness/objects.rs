//! Builders for Jobs and Trials, and readers of what the cluster gives back.

use std::fmt;
use std::path::Path;

use serde_json::{Value, json};

use super::{BASE, Namespace};

/// The name of the training container in every built Job.
pub const TRAINING: &str = "training";

/// A Job with `restartPolicy: Never` and no resource requests. Each setter takes a JSON merge
/// patch.
#[derive(Clone)]
pub struct Job(pub Value);

impl Job {
    /// Has the inject label, and `backoffLimit: 0`.
    pub fn new(name: &str, command: &[&str]) -> Self {
        let labels = json!({"trialtap.dev/inject": "true"});
        Self::plain(name, command)
            .spec(json!({"backoffLimit": 0, "template": {"metadata": {"labels": labels}}}))
    }

    /// As [`Job::new`], for `bash -c SCRIPT`.
    pub fn bash(name: &str, script: &str) -> Self {
        Self::new(name, &["/bin/bash", "-c", script])
    }

    /// Has no label and no `backoffLimit`, as a Trial's Job.
    pub fn plain(name: &str, command: &[&str]) -> Self {
        let container = json!({"name": TRAINING, "image": BASE, "command": command});
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
        Self(
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}}),
        )
    }

    pub fn spec(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"], &patch);
        self
    }

    pub fn pod_spec(self, patch: Value) -> Self {
        self.spec(json!({"template": {"spec": patch}}))
    }

    pub fn container(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0["spec"]["template"]["spec"]["containers"][0], &patch);
        self
    }

    pub fn image(self, image: &str) -> Self {
        self.container(json!({"image": image}))
    }

    /// Sets `trialtap.dev/KEY` on the pod.
    pub fn annotate(self, key: &str, value: &str) -> Self {
        self.spec(json!({"template": {"metadata": {"annotations": {format!("trialtap.dev/{key}"): value}}}}))
    }

    /// The Job's pod by itself, under the Job's name.
    pub fn into_pod(mut self) -> Value {
        let mut pod = self.0["spec"]["template"].take();
        json_patch::merge(
            &mut pod,
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": self.0["metadata"]}),
        );
        pod
    }
}

impl fmt::Display for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// An Experiment and its Suggestion. Katib's controller does not run, so the test makes its Trials.
pub struct Experiment<'a> {
    namespace: &'a Namespace,
    pub object: Value,
}

impl Namespace {
    /// Minimises `loss` with the algorithm `random`, unless the merge patch for its spec says
    /// otherwise.
    #[track_caller]
    pub fn experiment(&self, name: &str, patch: Value) -> Experiment<'_> {
        let mut spec = json!({
            "objective": {"type": "minimize", "objectiveMetricName": "loss"},
            "algorithm": {"algorithmName": "random"},
            "metricsCollectorSpec": {"collector": {"kind": "StdOut"}},
        });
        json_patch::merge(&mut spec, &patch);
        let object = self.create(katib_object("Experiment", name, spec));
        let experiment = Experiment { namespace: self, object };
        experiment.create_child(
            "Suggestion",
            name,
            json!({"algorithm": experiment.object["spec"]["algorithm"]}),
        );
        experiment
    }

    /// A claim of this name and size, on a volume that is a directory of the node.
    #[track_caller]
    pub fn claim_on(&self, directory: &Path, name: &str, size: &str) {
        let size = json!({"storage": size});
        self.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": self.name},
            "spec": {"capacity": size, "accessModes": ["ReadWriteMany"], "hostPath": {"path": directory}},
        }));
        self.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {"volumeName": self.name, "accessModes": ["ReadWriteMany"], "resources": {"requests": size}},
        }));
    }

    /// One Trial with its Job, in an Experiment of the same name. The merge patch is for the
    /// Trial's spec.
    #[track_caller]
    pub fn trial(&self, job: Job, patch: Value) -> Value {
        self.experiment(name(&job.0), json!({})).trial(job.0, patch)
    }
}

impl Experiment<'_> {
    /// Creates a Trial and then the job that it owns, of any kind, under the job's name. Gives the
    /// Trial.
    #[track_caller]
    pub fn trial(&self, mut job: Value, patch: Value) -> Value {
        job["metadata"]["namespace"] = json!(self.namespace.name);
        let mut spec = json!({
            "objective": self.object["spec"]["objective"],
            "metricsCollector": self.object["spec"]["metricsCollectorSpec"],
            "primaryContainerName": TRAINING,
            "runSpec": job,
        });
        json_patch::merge(&mut spec, &patch);
        let trial = self.create_child("Trial", name(&job), spec);
        self.namespace.create(owned_by(job, &trial));
        trial
    }

    #[track_caller]
    fn create_child(&self, kind: &str, child: &str, spec: Value) -> Value {
        let mut child = owned_by(katib_object(kind, child, spec), &self.object);
        child["metadata"]["labels"] = json!({"katib.kubeflow.org/experiment": name(&self.object)});
        self.namespace.create(child)
    }
}

fn katib_object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kubeflow.org/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Makes a stored object the controller of one that is yet to be created.
pub fn owned_by(mut object: Value, owner: &Value) -> Value {
    object["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner), "uid": owner["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    }]);
    object
}

#[track_caller]
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("the object has a name")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn has_condition(object: &Value, kind: &str) -> bool {
    items(&object["status"]["conditions"])
        .any(|condition| condition["type"] == kind && condition["status"] == "True")
}

/// The status of an init or ordinary container, or null.
pub fn container_status<'a>(pod: &'a Value, container: &str) -> &'a Value {
    let mut all = items(&pod["status"]["initContainerStatuses"])
        .chain(items(&pod["status"]["containerStatuses"]));
    all.find(|status| status["name"] == container).unwrap_or(&Value::Null)
}

pub fn is_training(pod: &Value) -> bool {
    container_status(pod, TRAINING)["state"]["running"].is_object()
}

pub fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

/// The training container's exit code, once it has ended.
pub fn exit_code(pod: &Value) -> Option<i64> {
    container_status(pod, TRAINING)["state"]["terminated"]["exitCode"].as_i64()
}

/// The sidecar's termination message, from a pod that has ended.
#[track_caller]
pub fn summary(pod: &Value) -> Value {
    let message =
        |sidecar| container_status(pod, sidecar)["state"]["terminated"]["message"].as_str();
    match message("metrics-collector")
        .or(message("metrics-logger-and-collector"))
        .map(serde_json::from_str)
    {
        Some(Ok(summary)) => summary,
        _ => panic!("no summary in {:#}", pod["status"]),
    }
}

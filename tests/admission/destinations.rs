//! The settings `mlflow`, `export-port` and `trainer-status` at admission.

use serde_json::{Value, json};

use crate::webhook::{Webhook, annotated, merged, pod};

const OURS: &str = "http://mlflow.ml.svc.cluster.local:5000";

#[test]
fn the_operators_server_holds_for_every_pod_that_does_not_opt_out() {
    let webhook = Webhook::start(&["--mlflow", OURS]);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "sweep", "uid": "u", "controller": true});
    let owned = merged(annotated(&[]), json!({"metadata": {"ownerReferences": [owner]}}));
    let spec = webhook.admit(&owned).spec();
    assert_eq!(spec["mlflow"], json!({"default_url": OURS}));
    assert_eq!(spec["place"]["job"], json!({"kind": "Job", "name": "sweep", "uid": "u"}));

    let labels =
        json!({"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/jobset-uid": "s"});
    let spec = webhook.admit(&merged(owned, json!({"metadata": {"labels": labels}}))).spec();
    assert_eq!(spec["place"]["job"], json!({"kind": "JobSet", "name": "set", "uid": "s"}));

    let opted_out = webhook.admit(&annotated(&[("mlflow", "false")]));
    assert!(opted_out.spec()["mlflow"].is_null() && opted_out.added_variables() == json!([]));
}

#[test]
fn the_secret_is_an_optional_volume_of_the_sidecar_alone() {
    let answer = Webhook::start(&[]).admit(&annotated(&[("mlflow-secret", "login")]));
    let volume =
        json!({"name": "trialtap-secret", "secret": {"secretName": "login", "optional": true}});
    assert_eq!(answer.object["spec"]["volumes"][1], volume);
    assert_eq!(answer.sidecar()["volumeMounts"][1]["name"], "trialtap-secret");
    assert!(!answer.object["spec"]["containers"].to_string().contains("secret"));
}

#[test]
fn a_bad_destination_is_denied_with_the_fix() {
    let webhook = Webhook::start(&[]);
    for (name, value, fix) in [
        ("mlflow", "http://me:hunter2@mlflow", "trialtap.dev/mlflow-secret"),
        ("mlflow", "mlflow:5000", "with http://"),
        ("mlflow", "true", "give a URL"),
        ("mlflow-secret", "team/login", "own namespace"),
        ("export-port", "80", "from 1024"),
    ] {
        webhook.admit(&annotated(&[(name, value)])).assert_denied("bad_annotation", &[name, fix]);
    }
    webhook.admit(&annotated(&[("mlflow-experiment", "e")])).assert_warned("no MLflow server");
}

#[test]
fn the_export_port_is_declared_unless_that_would_harm_training() {
    let webhook = Webhook::start(&[]);
    let port = ("export-port", "9464");
    let ports = |spec| webhook.admit(&pod(&[port], json!({}), spec)).sidecar()["ports"].clone();
    assert_eq!(ports(json!({})), json!([{"name": "trialtap", "containerPort": 9464}]));
    assert_eq!(ports(json!({"hostNetwork": true})), Value::Null);
    for clash in [
        pod(&[port], json!({"ports": [{"containerPort": 9464}]}), json!({})),
        annotated(&[port, ("source", "http://localhost:9464/metrics")]),
    ] {
        webhook.admit(&clash).assert_denied("bad_annotation", &["uses the port 9464"]);
    }
}

#[test]
fn only_the_first_pod_of_a_train_job_gets_trainers_variables_and_token() {
    let webhook = Webhook::start(&[]);
    let variables = json!([
        {"name": "KUBEFLOW_TRAINER_SERVER_URL", "value": "https://trainer/status"},
        {"name": "KUBEFLOW_TRAINER_SERVER_CA_CERT", "value": "/var/run/secrets/kubeflow/trainer/ca.crt"},
        {"name": "KUBEFLOW_TRAINER_SERVER_TOKEN", "value": "/var/run/secrets/kubeflow/trainer/token"},
    ]);
    let mount = json!({"name": "token", "mountPath": "/var/run/secrets/kubeflow/trainer", "readOnly": true});
    let switch = [("trainer-status", "true")];
    let admit = |index: &str| {
        let container = json!({"env": variables, "volumeMounts": [mount]});
        let mut object =
            pod(&switch, container, json!({"volumes": [{"name": "token", "projected": {}}]}));
        object["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"] =
            json!(index);
        webhook.admit(&object)
    };
    let first = admit("0");
    assert_eq!(first.spec()["trainer_status"], true);
    assert_eq!(
        (&first.added_variables(), &first.sidecar()["volumeMounts"][1]),
        (&variables, &mount)
    );
    let second = admit("1");
    assert!(second.spec()["trainer_status"].is_null() && second.added_variables() == json!([]));
    assert!(second.warnings.is_empty());
    webhook.admit(&annotated(&switch)).assert_warned("TrainJobStatus");
}

//! What the Helm chart renders, beside what the kustomization does.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::harness::*;
use crate::support::{Ran, run};

fn template(major: u8, release: &str, namespace: &str, flags: &[&str]) -> Ran {
    let chart = ["template", release, "manifests/chart", "--namespace", namespace];
    run(helm(major).args(chart).args(flags))
}

/// The objects by kind and name. Lists that Kubernetes merges by name are put in order.
fn objects(yaml: &str) -> BTreeMap<String, Value> {
    let sort = |list: Option<&mut Value>| {
        if let Some(Value::Array(items)) = list {
            items.sort_by_key(|it| it["name"].to_string());
        }
    };
    let documents = yaml.split("\n---\n").map(|text| serde_saphyr::from_str(text).unwrap());
    let keyed = documents.filter(Value::is_object).map(|mut object| {
        sort(object.pointer_mut("/spec/template/spec/containers/0/env"));
        sort(object.get_mut("webhooks"));
        (format!("{} {}", object["kind"].as_str().unwrap(), name(&object)), object)
    });
    keyed.collect()
}

#[test]
#[ignore = "needs Helm and kubectl: run `make e2e`"]
fn the_chart_and_the_kustomization_give_the_same_objects() {
    let (katib, cert_manager) = ("--set=katib.enabled=true", "--set=certManager.enabled=true");
    let variants: [(&[&str], &[&str]); 4] = [
        (&[], &[]),
        (&["katib"], &[katib]),
        (&["cert-manager"], &[cert_manager]),
        (&["katib", "cert-manager"], &[katib, cert_manager]),
    ];
    for (components, flags) in variants {
        let mut expected = objects(&kustomized(components, json!([])));
        // Helm makes the namespace itself, to keep the release in it.
        expected.remove("Namespace trialtap-system").unwrap();
        for major in [3, 4] {
            let rendered = template(major, "trialtap", "trialtap-system", flags).success();
            let found = objects(&rendered.stdout);
            assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
            for (key, object) in &expected {
                assert_eq!(found[key], *object, "{key} with {components:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs Helm: run `make e2e`"]
fn another_name_and_namespace_reach_every_object() {
    let all = "--set=katib.enabled=true,certManager.enabled=true,serviceMonitor.enabled=true";
    for flags in [&[][..], &[all]] {
        let yaml = template(4, "1.x", "123", flags).success().stdout;
        assert!(!yaml.contains("trialtap-system"), "{yaml}");
        for (key, object) in objects(&yaml) {
            assert!(name(&object).starts_with("trialtap-1-x"), "{key}");
            let namespace = &object["metadata"]["namespace"];
            assert!(namespace.is_null() || namespace == "123", "{key}");
            for entry in object["webhooks"].as_array().into_iter().flatten() {
                let excluded = &entry["namespaceSelector"]["matchExpressions"][0]["values"];
                assert_eq!(*excluded, json!(["123", "kube-system"]));
            }
        }
    }
}

#[test]
#[ignore = "needs Helm: run `make e2e`"]
fn each_value_has_its_effect() {
    let values = json!({
        "image": {"repository": "r.example:5000/tap", "tag": 20_260_101},
        "mlflow": {"url": "http://mlflow.ml:5000", "secret": "login"},
        "networkPolicy": {"enabled": false},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "env": {"TRIALTAP_DRAIN_DELAY": "9s", "TRIALTAP_KEEP_RETRIES": true},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let flags = ["--values", file.path().to_str().unwrap()];
    for major in [3, 4] {
        let found = objects(&template(major, "trialtap", "tap", &flags).success().stdout);
        let pod = &found["Deployment trialtap"]["spec"]["template"];
        let server = &pod["spec"]["containers"][0];
        assert_eq!(server["image"], "r.example:5000/tap:20260101");
        assert_eq!(pod["metadata"]["annotations"]["trialtap.dev/sidecar-image"], server["image"]);
        for (variable, value) in [
            ("TRIALTAP_MLFLOW", "http://mlflow.ml:5000"),
            ("TRIALTAP_MLFLOW_SECRET", "login"),
            ("TRIALTAP_DRAIN_DELAY", "9s"),
            ("TRIALTAP_KEEP_RETRIES", "true"),
        ] {
            let given =
                server["env"].as_array().unwrap().iter().filter(|it| it["name"] == variable);
            assert_eq!(Vec::from_iter(given.map(|it| &it["value"])), [value]);
        }
        assert!(!found.contains_key("NetworkPolicy trialtap"));
        let (monitor, service) = (&found["ServiceMonitor trialtap"], &found["Service trialtap"]);
        assert_eq!(monitor["metadata"]["labels"]["release"], "prometheus");
        assert_eq!(monitor["spec"]["selector"]["matchLabels"], service["metadata"]["labels"]);
        assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][1]["name"]);
    }
}

#[test]
#[ignore = "needs Helm: run `make e2e`"]
fn a_wrong_value_is_refused_by_its_name() {
    for (value, cause) in [
        ("katib.enable=true", "enable"),
        ("env.TRIALTAP_LOG_LEVL=debug", "TRIALTAP_LOG_LEVEL"),
        ("resources.limit.memory=1Gi", "limit"),
        ("replicas=0", "replicas"),
        ("image.repository=r.example/tap:1", "image.tag"),
        ("mlflow.url=mlflow:5000", "http://HOST:PORT"),
        ("mlflow.url=https://me:hunter2@mlflow", "mlflow.secret"),
        ("mlflow.secret=login", "set mlflow.url"),
        ("env.TRIALTAP_KATIB=true", "katib.enabled"),
    ] {
        for major in [3, 4] {
            let ran = template(major, "trialtap", "tap", &["--set", value]);
            assert!(ran.code != 0 && ran.stderr.contains(cause), "{value}: {ran:?}");
        }
    }
}

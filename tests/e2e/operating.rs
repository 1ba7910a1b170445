//! The installation itself: its manifests, outages, updates, certificates and access to registries.

use std::fs;
use std::net::ToSocketAddrs;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::docker_registry::{LOGIN, Registry};
use crate::harness::*;
use crate::pki::write_pair;
use crate::support::{eventually, run};

const SERVICE: &str = "trialtap.trialtap-system.svc";
const REGISTRATION: &str = "mutatingwebhookconfiguration/trialtap";

fn decode(field: &Value) -> String {
    let bytes = BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).expect("base64");
    String::from_utf8(bytes).expect("PEM text")
}

fn bundles() -> Vec<String> {
    let registration = system(&["get", REGISTRATION, "--output=json"]).json();
    let entries = registration["webhooks"].as_array().expect("a list");
    entries.iter().map(|entry| decode(&entry["clientConfig"]["caBundle"])).collect()
}

fn wipe_bundles() {
    let wipe =
        |entry| json!({"op": "remove", "path": format!("/webhooks/{entry}/clientConfig/caBundle")});
    let patch: Value = (0..bundles().len()).map(wipe).collect();
    system(&["patch", REGISTRATION, "--type=json", "--patch", &patch.to_string()]);
}

/// The Secret's CA, once it is another one than `before`.
fn new_ca(before: &str) -> String {
    eventually("a new CA in the Secret", 60, || {
        let found =
            system(&["get", "secret/trialtap-tls", "--ignore-not-found", "--output=json"]).stdout;
        Some(decode(&found.parse::<Value>().ok()?["data"]["ca.crt"])).filter(|ca| ca != before)
    })
}

/// Whether a new connection to the replica succeeds for a client that trusts only these CAs.
fn shakes_hands(replica: &str, cas: &str) -> bool {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    fs::write(&file, cas).expect("the file is writable");
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--max-time",
        "30",
        "--resolve",
        &format!("{SERVICE}:8443:{replica}"),
        "--cacert",
    ]);
    run(curl.arg(file.path()).arg(format!("https://{SERVICE}:8443/"))).code == 0
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn no_pod_is_refused_or_missed_during_a_renewal_a_rotation_and_a_rolling_update() {
    alone();
    let ns = Namespace::new("rolling");
    let created = while_creating_pods(&ns, |have_created| {
        // This pair dates from 1975, so it is due for renewal.
        let (first, dir) = (new_ca(""), tempfile::tempdir().unwrap());
        let aged = write_pair(dir.path(), &[SERVICE], time::OffsetDateTime::now_utc().year() + 2);
        let file = |name: &str| fs::read_to_string(aged.join(name)).unwrap();
        let files = json!({"stringData": {"ca.crt": file("ca.crt"), "tls.crt": file("tls.crt"), "tls.key": file("tls.key")}});
        system(&["patch", "secret/trialtap-tls", "--patch", &files.to_string()]);
        let (second, running) = (new_ca(&file("ca.crt")), replicas());
        // API servers keep their connections, so handshakes are tried beside them.
        eventually("both replicas to use the renewed pair", 60, || {
            assert!(running.iter().all(|replica| shakes_hands(replica, &bundles()[0])));
            running.iter().all(|replica| shakes_hands(replica, &second)).then_some(())
        });
        assert!(bundles().iter().all(|bundle| bundle.contains(&first) && bundle.contains(&second)));

        let mut ca = second;
        loop {
            system(&["delete", "secret/trialtap-tls"]);
            system(&["rollout", "restart", "deployment/trialtap"]);
            await_rollout();
            ca = new_ca(&ca);
            assert!(
                replicas()
                    .iter()
                    .all(|replica| !running.contains(replica) && shakes_hands(replica, &ca))
            );
            if have_created(2000) {
                break;
            }
        }
    });
    eprintln!("{created} pods were created meanwhile");

    wipe_bundles();
    let ca = new_ca("");
    eventually("caBundle to be repaired", 20, || {
        bundles().iter().all(|bundle| *bundle == ca).then_some(())
    });
    eventually("a pod to be admitted", 20, || {
        (ns.try_create(Job::bash("pod", "true").into_pod(), &["--dry-run=server"]).code == 0)
            .then_some(())
    });
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn an_outage_holds_back_only_pods_that_need_a_collector_and_the_server_starts_from_nothing() {
    alone();
    let ns = Namespace::katib("outage");
    let restore = Finally(|| {
        system(&["scale", "deployment/trialtap", "--replicas=2"]);
        await_rollout();
    });
    system(&["scale", "deployment/trialtap", "--replicas=0"]);
    eventually("the replicas to end", 100, || replicas().is_empty().then_some(()));
    system(&["delete", "secret/trialtap-tls"]);
    wipe_bundles();

    let refused = ns.try_create(Job::bash("labelled", "true").into_pod(), &["--dry-run=server"]);
    assert!(refused.code != 0 && refused.stderr.contains("pods.trialtap.dev"), "{refused:?}");
    let plain = || Job::plain("plain", &["true"]).into_pod();
    let replica_set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web", "uid": "1"}});
    for pod in [plain(), owned_by(plain(), &replica_set)] {
        ns.try_create(pod, &["--dry-run=server"]).success();
    }
    let exempt = "run exempt --namespace=kube-system --labels=trialtap.dev/inject=true --image=none --dry-run=server";
    kubectl(&exempt.split(' ').collect::<Vec<_>>()).success();

    ns.trial(Job::plain("trial", &["sleep", "600"]), json!({}));
    ns.wait("events", |event| {
        event["message"].as_str().is_some_and(|text| text.contains("trial-pods.trialtap.dev"))
    });
    assert_eq!(ns.pods("trial"), [Value::Null; 0]);

    drop(restore);
    let pod = ns.pod("trial", |_| true);
    assert_eq!(pod["spec"]["initContainers"][0]["name"], "metrics-logger-and-collector");
    let ca = new_ca("");
    assert!(bundles().iter().all(|bundle| *bundle == ca));
    assert!(replicas().iter().all(|replica| shakes_hands(replica, &ca)));
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn a_pod_with_no_command_runs_its_private_image_as_it_would_alone_once_its_namespace_opts_in() {
    let ns = Namespace::new("entrypoint");
    let mut registry = Registry::start(NODE_IP, None, Registry::basic_auth);
    // By a name, since the static server in its empty image must be able to resolve one.
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "images"}, "spec": {"clusterIP": "None"}});
    ns.create(service);
    ns.create(json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "images", "labels": {"kubernetes.io/service-name": "images"}},
        "endpoints": [{"addresses": [NODE_IP]}], "ports": [{"port": 80}],
    }));
    registry.host =
        registry.host.replace(NODE_IP, &format!("images.{}.svc.cluster.local", ns.name));
    eventually("the name to resolve", 60, || registry.host.to_socket_addrs().ok());
    registry.layer =
        Command::new("tar").args(["-C", "/bin", "-c", "busybox"]).output().unwrap().stdout;
    let words = ["$$", "$(KUBERNETES_SERVICE_PORT)", "a 'b'", "", "loss=1"];
    let config = json!({"Entrypoint": ["/busybox", "printf", "[%s]\n"], "Cmd": words});
    let (image, _) = registry.push("train:1", &[("", config)], &[]);
    // The kubelet itself pulls only over TLS.
    run(Command::new("ctr").args([
        "-n",
        "k8s.io",
        "images",
        "pull",
        "--plain-http",
        "--user",
        LOGIN,
        &image,
    ]))
    .success();
    let (user, password) = LOGIN.split_once(':').unwrap();
    let login = [
        "--docker-server",
        &registry.host,
        "--docker-username",
        user,
        "--docker-password",
        password,
    ];
    ns.kubectl(&[&["create", "secret", "docker-registry", "pull"], &login[..]].concat()).success();
    ns.kubectl(&[
        "patch",
        "serviceaccount/default",
        "--patch",
        r#"{"imagePullSecrets": [{"name": "pull"}]}"#,
    ])
    .success();
    let [alone, injected] =
        [Job::plain("alone", &[]), Job::new("injected", &[])].map(|job| job.image(&image));
    ns.create(alone);

    let try_pod = || ns.try_create(injected.clone().into_pod(), &["--dry-run=server"]);
    let refused = try_pod();
    assert!(
        refused.stderr.contains("401") && refused.stderr.contains("trialtap-pull-secrets"),
        "{refused:?}"
    );
    let grant =
        ["--clusterrole=trialtap-pull-secrets", "--serviceaccount=trialtap-system:trialtap"];
    ns.kubectl(&[&["create", "rolebinding", "trialtap-pull-secrets"], &grant[..]].concat())
        .success();
    eventually("the grant to take effect", 30, || (try_pod().code == 0).then_some(()));
    ns.create(injected);

    let pods = ["alone", "injected"].map(|job| ns.completed(job));
    for pod in &pods {
        assert_eq!(ns.logs(pod, TRAINING), words.map(|word| format!("[{word}]\n")).concat());
    }
    assert_eq!(summary(&pods[1])["metrics"]["loss"]["latest"], "1");
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn one_edit_changes_both_images_and_cert_manager_replaces_the_servers_own_certificates() {
    let images = json!([{"name": "localhost/trialtap", "newName": "r.example/tap", "newTag": "9"}]);
    let built = kustomized(&["cert-manager"], images);
    assert_eq!(built.matches("image: r.example/tap:9").count(), 2, "{built}");
    for gone in ["localhost/trialtap", "TRIALTAP_CERT_SECRET", "trialtap-certificates"] {
        assert!(!built.contains(gone), "{gone}");
    }
    assert_eq!(
        built.matches("secretName: trialtap-cert-manager").count(),
        2,
        "the Certificate and the volume"
    );
}

#[test]
#[ignore = "needs a cluster: run `make e2e`"]
fn the_server_may_read_no_secret_but_its_own_and_change_no_workload() {
    for (request, expected) in [
        ("get secrets/trialtap-tls --namespace=trialtap-system", "yes"),
        ("get secrets/other --namespace=trialtap-system", "no"),
        ("get secrets --namespace=default", "no"),
        ("create pods --namespace=default", "no"),
        ("patch jobs --namespace=default", "no"),
        ("patch mutatingwebhookconfigurations/katib.kubeflow.org", "no"),
    ] {
        let question =
            format!("auth can-i --as=system:serviceaccount:trialtap-system:trialtap {request}");
        assert_eq!(
            kubectl(&question.split(' ').collect::<Vec<_>>()).stdout.trim(),
            expected,
            "{request}"
        );
    }
}

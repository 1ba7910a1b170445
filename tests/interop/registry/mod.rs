//! The entrypoint look-up against docker-registry, with images that skopeo pushed.

mod tokens;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::docker_registry::{LOGIN, Registry};
use crate::lookup::{admit, assert_denied, with_pull_secrets, write_pull_secret};
use crate::pki::write_pair;
use crate::server::Server;
use tokens::token_service;

/// A registry with a CA of its own, and a directory for `--objects`.
struct Site {
    registry: Registry,
    certs: TempDir,
    objects: TempDir,
}

impl Site {
    fn start(auth: impl FnOnce(&std::path::Path) -> Value) -> Self {
        let [certs, objects] =
            [(); 2].map(|()| tempfile::tempdir().expect("a temporary directory"));
        write_pair(certs.path(), &["127.0.0.1"], 2100);
        Self { registry: Registry::start("127.0.0.1", Some(certs.path()), auth), certs, objects }
    }

    fn serve(&self, also_allow: &[&str]) -> Server {
        Server::start(&[
            &format!(
                "--registry-allow={}",
                [&[&*self.registry.host], also_allow].concat().join(",")
            ),
            &format!("--registry-ca={}/ca.crt", self.certs.path().display()),
            &format!("--objects={}", self.objects.path().display()),
        ])
    }

    fn push(&self, name: &str, config: Value) -> String {
        self.registry.push(name, &[("", config)], &[]).0
    }

    fn add_secret(&self, namespace: &str, name: &str, login: &str) {
        write_pull_secret(self.objects.path(), namespace, name, &self.registry.host, login);
    }
}

fn starts(program: &str) -> Value {
    json!({"Entrypoint": [program]})
}

#[test]
#[ignore = "needs docker-registry and skopeo: run `make interop`"]
fn entrypoint_cmd_and_args_combine_as_in_kubernetes() {
    let site = Site::start(|_| Value::Null);
    let server = site.serve(&[]);
    let args = || json!({"container": {"args": ["$(RANK)"]}});
    let config = json!({"Entrypoint": ["python", "a b"], "Cmd": ["$$", "$(HOME)"]});
    for (tag, format) in [("both:oci", "oci"), ("both:docker", "v2s2")] {
        let (both, _) = site.registry.push(tag, &[("", config.clone())], &["--format", format]);
        assert_eq!(
            admit(&server, "team", &both, json!({})),
            Ok(json!(["python", "a b", "$$$$", "$$(HOME)"]))
        );
        assert_eq!(admit(&server, "team", &both, args()), Ok(json!(["python", "a b", "$(RANK)"])));
    }
    let only_cmd = site.push("cmd", json!({"Cmd": ["bash"]}));
    assert_eq!(admit(&server, "team", &only_cmd, json!({})), Ok(json!(["bash"])));
    assert_eq!(admit(&server, "team", &only_cmd, args()), Ok(json!(["$(RANK)"])));
    assert_denied(
        admit(&server, "team", &site.push("neither", json!({})), json!({})),
        "ENTRYPOINT",
    );
    assert_denied(
        admit(&server, "team", &format!("{only_cmd}:missing"), json!({})),
        "404 Not Found",
    );

    let without_the_ca = Server::start(&["--registry-allow", &site.registry.host]);
    assert_denied(admit(&without_the_ca, "team", &only_cmd, json!({})), "--registry-ca");
}

#[test]
#[ignore = "needs docker-registry and skopeo: run `make interop`"]
fn a_tag_that_moves_is_followed_only_if_the_pod_always_pulls() {
    let site = Site::start(|_| Value::Null);
    let server = site.serve(&[]);
    let with = |image: &str, policy| {
        admit(&server, "team", image, json!({"container": {"imagePullPolicy": policy}}))
    };
    let (image, digest) = site.registry.push("team/train:1", &[("", starts("old"))], &[]);
    for policy in ["IfNotPresent", "Always"] {
        assert_eq!(with(&image, policy), Ok(json!(["old"])));
    }
    site.push("team/train:1", starts("new"));
    assert_eq!(with(&image, "IfNotPresent"), Ok(json!(["old"])));
    assert_eq!(with(&image, "Always"), Ok(json!(["new"])));
    assert_eq!(with(&format!("{image}@{digest}"), "Always"), Ok(json!(["old"])));
}

#[test]
#[ignore = "needs docker-registry and skopeo: run `make interop`"]
fn the_pod_chooses_the_platform_and_the_server_never_does() {
    let site = Site::start(|_| Value::Null);
    let server = site.serve(&[]);
    let index = |name, platforms: &[_], format| {
        site.registry.push(name, platforms, &["--format", format]).0
    };
    let on = |architecture: &str| json!({"spec": {"nodeSelector": {"kubernetes.io/arch": architecture}}});

    let only_arm = index("arm", &[("linux/arm64/v8", starts("arm"))], "v2s2");
    assert_eq!(admit(&server, "team", &only_arm, json!({})), Ok(json!(["arm"])));
    assert_eq!(admit(&server, "team", &only_arm, on("arm64")), Ok(json!(["arm"])));
    assert_denied(admit(&server, "team", &only_arm, on("amd64")), "only [linux/arm64/v8]");

    let agreeing = ["linux/amd64", "linux/arm64"].map(|platform| (platform, starts("same")));
    let never_run = [("unknown/unknown", json!({})), ("windows/amd64", starts("cmd.exe"))];
    let agreeing = index("same", &[agreeing, never_run].concat(), "oci");
    assert_eq!(admit(&server, "team", &agreeing, json!({})), Ok(json!(["same"])));

    let differing = index(
        "differing",
        &[("linux/amd64", starts("intel")), ("linux/arm64", starts("arm"))],
        "oci",
    );
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    assert_eq!(admit(&server, "team", &differing, on("amd64")), Ok(json!(["intel"])));
    assert_eq!(
        admit(&server, "team", &differing, json!({"spec": {"affinity": affinity}})),
        Ok(json!(["arm"]))
    );
    assert_denied(
        admit(&server, "team", &differing, json!({})),
        "linux/amd64 and linux/arm64 differ",
    );
}

#[test]
#[ignore = "needs docker-registry and skopeo: run `make interop`"]
fn a_login_and_its_answer_serve_only_the_pods_that_hold_it() {
    let site = Site::start(Registry::basic_auth);
    site.add_secret("team", "good", LOGIN);
    site.add_secret("team", "outdated", "reader:before");
    site.add_secret("rival", "outdated", "reader:guess");
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: team, name: trainer}, imagePullSecrets: [{name: good}]}";
    std::fs::write(site.objects.path().join("account.yaml"), account).unwrap();
    let (server, image) = (site.serve(&[]), site.push("private:1", starts("train")));

    let as_trainer = || json!({"spec": {"serviceAccountName": "trainer"}});
    for changes in [
        with_pull_secrets(&["good"]),
        with_pull_secrets(&["missing", "outdated", "good"]),
        as_trainer(),
    ] {
        assert_eq!(admit(&server, "team", &image, changes), Ok(json!(["train"])));
    }
    for (namespace, changes) in [
        ("team", json!({})),
        ("team", with_pull_secrets(&["outdated"])),
        ("rival", with_pull_secrets(&["outdated"])),
        ("rival", as_trainer()),
    ] {
        assert_denied(admit(&server, namespace, &image, changes), "401 Unauthorized");
    }
    assert_denied(
        admit(&server, "rival", &image, with_pull_secrets(&["good"])),
        "Secret good doesn't exist",
    );
    server.logged("namespace", "rival");
    let log = Value::from(server.log()).to_string();
    assert!(!log.contains("sesame") && !log.contains("cmVhZGVy"), "{log}");
}

#[test]
#[ignore = "needs docker-registry and skopeo: run `make interop`"]
fn tokens_are_fetched_with_and_without_a_login() {
    let dir = tempfile::tempdir().unwrap();
    let (tokens, auth) = token_service(dir.path());
    let site = Site::start(|_| auth);
    site.add_secret("team", "good", LOGIN);
    site.add_secret("team", "outdated", "reader:before");
    let server = site.serve(&[&tokens.host]);
    let [public, private] = ["public", "private"].map(|name| site.push(name, starts(name)));

    assert_eq!(admit(&server, "team", &public, json!({})), Ok(json!(["public"])));
    assert_eq!(
        admit(&server, "team", &public, with_pull_secrets(&["outdated"])),
        Ok(json!(["public"]))
    );
    assert_eq!(
        admit(&server, "team", &private, with_pull_secrets(&["good"])),
        Ok(json!(["private"]))
    );
    assert_denied(admit(&server, "team", &private, json!({})), "401 Unauthorized");
    assert_denied(admit(&site.serve(&[]), "team", &public, json!({})), "can't get a token");
}

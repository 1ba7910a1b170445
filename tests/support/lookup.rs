//! For tests of the entrypoint look-up: pods with no `command`, pull secrets, and scripted HTTP
//! servers.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::server::Server;

/// Admits a labelled pod, with `changes` merged into its container and its spec. Gives the words
/// that the launcher will start, `args` included, or the denial.
pub fn admit(
    server: &Server,
    namespace: &str,
    image: &str,
    changes: Value,
) -> Result<Value, String> {
    let mut parts = json!({"container": {"name": "main", "image": image, "imagePullPolicy": "IfNotPresent"}, "spec": {}});
    json_patch::merge(&mut parts, &changes);
    parts["spec"]["containers"] = json!([parts["container"]]);
    let metadata = json!({"name": "train", "labels": {"trialtap.dev/inject": "true"}});
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": parts["spec"]});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "namespace": namespace, "operation": "CREATE", "object": pod,
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    }});
    let path = format!("/mutate-pod?timeout={}", changes["timeout"].as_str().unwrap_or("10s"));
    let response = server.post(&path, review.to_string()).json()["response"].take();
    if let Some(denial) = response["status"]["message"].as_str() {
        assert!(
            response["allowed"] == false && denial.to_lowercase().contains("set `command`"),
            "{response}"
        );
        return Err(denial.to_owned());
    }
    let patch =
        BASE64_STANDARD.decode(response["patch"].as_str().expect("a patch")).expect("base64");
    json_patch::patch(
        &mut pod,
        &serde_json::from_slice::<json_patch::Patch>(&patch).expect("JSON"),
    )
    .expect("it applies");
    let container = &pod["spec"]["containers"][0];
    let words =
        ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten();
    Ok(words.skip_while(|word| *word != "--").skip(1).cloned().collect())
}

#[track_caller]
pub fn assert_denied(answer: Result<Value, String>, cause: &str) {
    assert!(
        answer.as_ref().is_err_and(|denial| denial.contains(cause)),
        "expected {cause:?} in {answer:?}"
    );
}

/// Writes a pull secret for `serve --objects`. `login` is `USER:PASSWORD`.
pub fn write_pull_secret(objects: &Path, namespace: &str, name: &str, registry: &str, login: &str) {
    let config = json!({"auths": {registry: {"auth": BASE64_STANDARD.encode(login)}}});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name},
        "type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())},
    });
    std::fs::write(objects.join(format!("{namespace}-{name}.yaml")), secret.to_string())
        .expect("a writable directory");
}

pub fn with_pull_secrets(names: &[&str]) -> Value {
    json!({"spec": {"imagePullSecrets": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()}})
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes.as_ref());
    format!(
        "sha256:{}",
        digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>()
    )
}

/// A plain HTTP server on loopback.
pub struct Scripted {
    pub host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    /// `script` gets a request's head, and gives the status with any headers, and the body.
    pub fn start(script: impl Fn(&str) -> (String, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let host = listener.local_addr().expect("an address").to_string();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let is_http = reader
                    .fill_buf()
                    .is_ok_and(|bytes| bytes.first().is_some_and(u8::is_ascii_uppercase));
                let (status, body) = if is_http {
                    let lines =
                        reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                    let head: String = lines.map(|line| line + "\n").collect();
                    seen.lock().expect("no panic").push(head.clone());
                    script(&head)
                } else {
                    ("400 Bad Request".to_owned(), String::new())
                };
                let length = body.len();
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
                );
            }
        });
        Self { host, requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().expect("no panic").clone()
    }
}

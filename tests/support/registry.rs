//! Debian's docker-registry over TLS, and images pushed to it by skopeo.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lookup::sha256;
use crate::support::{Background, eventually, run};

pub const LOGIN: &str = "reader:sesame";
/// `LOGIN`, hashed with bcrypt.
const HTPASSWD: &str = "reader:$2b$04$Si8jLnWvuZVaohxky/xcquDQarynnTlIIa9STwezneukpbrd55Fr2";

pub struct Registry {
    process: Background,
    pub host: String,
    /// The files of the images that are pushed, as a tar archive: none, unless a test sets this.
    pub layer: Vec<u8>,
    dir: TempDir,
}

impl Registry {
    /// `certs` holds tls.crt and tls.key, or is `None` for plain HTTP. `auth` is that section of
    /// the configuration.
    pub fn start(ip: &str, certs: Option<&Path>, auth: impl FnOnce(&Path) -> Value) -> Self {
        let dir = tempfile::tempdir().expect("a temporary directory");
        let (config, log) = (dir.path().join("config.yaml"), dir.path().join("log"));
        let tls = certs.map(
            |certs| json!({"certificate": certs.join("tls.crt"), "key": certs.join("tls.key")}),
        );
        let settings = json!({
            "version": "0.1", "auth": auth(dir.path()), "http": {"addr": format!("{ip}:0"), "tls": tls},
            "storage": {"filesystem": {"rootdirectory": dir.path().join("storage")}},
        });
        fs::write(&config, settings.to_string()).expect("the directory is writable");
        let output = File::create(&log).expect("the directory is writable");
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config).stdout(output.try_clone().expect("a file")).stderr(output);
        let mut process = Background::start(&mut command);
        let host = eventually("docker-registry to listen", 60, || {
            let text = fs::read_to_string(&log).ok()?;
            assert!(matches!(process.0.try_wait(), Ok(None)), "docker-registry ended: {text}");
            Some(text.split_once("listening on ")?.1.split_once([',', '"'])?.0.to_owned())
        });
        Self { process, host, layer: vec![0; 1024], dir }
    }

    /// For `start`: only `LOGIN` gets in.
    pub fn basic_auth(dir: &Path) -> Value {
        let path = dir.join("htpasswd");
        fs::write(&path, HTPASSWD).expect("the directory is writable");
        json!({"htpasswd": {"realm": "test", "path": path}})
    }

    /// Pushes an image with a `config` for each `OS/ARCHITECTURE[/VARIANT]`, or a plain one if the
    /// only platform is "". Gives its name and its digest.
    pub fn push(
        &self,
        name: &str,
        platforms: &[(&str, Value)],
        flags: &[&str],
    ) -> (String, String) {
        let layout = tempfile::tempdir().expect("a temporary directory");
        let write = |name: &str, bytes: &[u8]| {
            fs::write(layout.path().join(name), bytes).expect("a writable directory")
        };
        fs::create_dir_all(layout.path().join("blobs/sha256")).expect("a writable directory");
        let blob = |kind: &str, bytes: &[u8]| {
            write(&format!("blobs/{}", sha256(bytes).replace(':', "/")), bytes);
            json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": sha256(bytes), "size": bytes.len()})
        };
        let document = |kind: &str, value: Value| {
            blob(&format!("{kind}.v1+json"), value.to_string().as_bytes())
        };

        let layer = blob("layer.v1.tar", &self.layer);
        let manifest = |(platform, config): &(&str, Value)| {
            let names = if platform.is_empty() { "linux/amd64" } else { platform }.split('/');
            let platform: Value =
                ["os", "architecture", "variant"].into_iter().zip(names).collect();
            let mut image = json!({"config": config, "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}});
            json_patch::merge(&mut image, &platform);
            let manifest =
                json!({"schemaVersion": 2, "config": document("config", image), "layers": [layer]});
            let mut descriptor = document("manifest", manifest);
            descriptor["platform"] = platform;
            descriptor
        };
        let top = match platforms {
            [only @ ("", _)] => manifest(only),
            _ => document(
                "index",
                json!({"schemaVersion": 2, "manifests": platforms.iter().map(manifest).collect::<Value>()}),
            ),
        };
        write("index.json", json!({"schemaVersion": 2, "manifests": [top]}).to_string().as_bytes());
        write("oci-layout", br#"{"imageLayoutVersion": "1.0.0"}"#);

        let (image, digest) = (format!("{}/{name}", self.host), layout.path().join("digest"));
        let mut skopeo = Command::new("skopeo");
        skopeo.args([
            "--insecure-policy",
            "copy",
            "--quiet",
            "--all",
            "--dest-tls-verify=false",
            "--dest-creds",
            LOGIN,
        ]);
        skopeo.args(flags).arg("--digestfile").arg(&digest).env("NO_PROXY", "*");
        run(skopeo.args([format!("oci:{}", layout.path().display()), format!("docker://{image}")]))
            .success();
        (image, fs::read_to_string(digest).expect("skopeo wrote the digest"))
    }
}

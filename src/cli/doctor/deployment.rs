//! The server's settings, read from its Deployment.

use clap::Args;
use serde_json::Value;

use super::check::Check;
use crate::cli::serve;
use crate::documents::{self, items, text};

/// The Deployment that runs `trialtap serve`.
pub struct ServerDeployment {
    pub namespace: String,
    /// `deployment/NAME`
    subject: String,
    /// Its pod template.
    template: Value,
    unavailable_replicas: u64,
}

impl ServerDeployment {
    pub fn new(deployment: &Value) -> Self {
        Self {
            namespace: text(&deployment["metadata"]["namespace"]).to_owned(),
            subject: format!("deployment/{}", documents::name(deployment)),
            template: deployment["spec"]["template"].clone(),
            unavailable_replicas: deployment["status"]["unavailableReplicas"].as_u64().unwrap_or(0),
        }
    }

    /// The name of the server's service account.
    pub fn account(&self) -> &str {
        self.template["spec"]["serviceAccountName"].as_str().unwrap_or("default")
    }

    /// The container that runs `serve`.
    fn container(&self) -> &Value {
        let containers = &self.template["spec"]["containers"];
        items(containers)
            .find(|container| words(container).any(|word| word == "serve"))
            .unwrap_or(&containers[0])
    }

    /// The value that the server has for a flag of `serve`. Empty if it has none. An error is the
    /// warning that the Deployment does not tell.
    pub fn setting(&self, flag: &str) -> Result<String, Check> {
        let serve = serve::ServeArgs::augment_args(clap::Command::new("serve"));
        let definition =
            serve.get_arguments().find(|it| it.get_long() == Some(flag)).expect("a flag of serve");
        let variable = definition.get_env().unwrap_or_default().to_string_lossy();
        match self.given_value(flag, &variable, definition) {
            Some(value) if !value.contains("$(") => Ok(value.trim().to_owned()),
            _ => {
                let message = format!(
                    "{variable} is not known: it may come from a ConfigMap, a Secret or another \
                     variable"
                );
                Err(Check::unchecked(&self.subject, message))
            }
        }
    }

    /// The flag's argument, or else its variable, or else its default. `None` if the variable may
    /// come from outside the Deployment.
    fn given_value<'a>(
        &'a self,
        flag: &str,
        variable: &str,
        definition: &'a clap::Arg,
    ) -> Option<&'a str> {
        let container = self.container();
        let spelled = format!("--{flag}");
        let mut rest = words(container).skip_while(|word| word.split('=').next() != Some(&spelled));
        if let Some(word) = rest.next() {
            if !definition.get_action().takes_values() {
                return Some("true");
            }
            return word.split_once('=').map(|(_, value)| value).or_else(|| rest.next());
        }
        if let Some(entry) = items(&container["env"]).rfind(|entry| entry["name"] == variable) {
            if entry["valueFrom"].is_null() {
                return Some(text(&entry["value"]));
            }
            // The manifests pass the image through an annotation of the pod.
            let field = text(&entry["valueFrom"]["fieldRef"]["fieldPath"]);
            let key = field.strip_prefix("metadata.annotations['")?.trim_end_matches("']");
            return Some(text(&self.template["metadata"]["annotations"][key]));
        }
        if container["envFrom"].is_array() {
            return None;
        }
        let default = definition.get_default_values().first();
        Some(default.and_then(|value| value.to_str()).unwrap_or(""))
    }

    /// Checks that the server has `--katib`, as it must once the entries for Trials are registered.
    pub fn katib(&self) -> Result<Check, Check> {
        let is_on = matches!(
            &*self.setting("katib")?.to_lowercase(),
            "true" | "t" | "yes" | "y" | "on" | "1"
        );
        Ok(if is_on {
            Check::ok(&self.subject, "katib", "it injects Trials")
        } else {
            let message = "the entries for Trials are registered, but the server has neither \
                TRIALTAP_KATIB=true nor --katib, so it refuses the pods of Trials";
            let Self { namespace, subject, .. } = self;
            let fix = format!("kubectl -n {namespace} set env {subject} TRIALTAP_KATIB=true");
            Check::error(&self.subject, "katib", message).fix(fix)
        })
    }

    /// A warning if a replica is not ready. Older ones may still answer, and hide a failed upgrade.
    pub fn unready_replicas(&self) -> Option<Check> {
        let count = self.unavailable_replicas;
        let message =
            format!("{count} of its replicas can't serve: an update is under way or has failed");
        (count > 0).then(|| Check::warning(&self.subject, "unready_replicas", message))
    }

    /// Checks that the sidecars run the server's own image.
    pub fn sidecar_image(&self) -> Result<Check, Check> {
        let sidecar = self.setting("image")?;
        let own = text(&self.container()["image"]);
        Ok(if sidecar == own {
            Check::ok(
                &self.subject,
                "sidecar_image",
                format!("the server and its sidecars run {own}"),
            )
        } else {
            let message = format!("the server runs {own}, but injects {sidecar}");
            let fix = "set the image with the Helm value `image`, or with `images:` in your \
                kustomization: each changes both";
            Check::warning(&self.subject, "sidecar_image", message).fix(fix)
        })
    }
}

/// A container's `command` and `args`.
pub fn words(container: &Value) -> impl Iterator<Item = &str> {
    items(&container["command"]).chain(items(&container["args"])).map(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_is_read_as_the_server_would_read_it() {
        let env = |entry: Value| {
            let name = "TRIALTAP_DB_MANAGER";
            json!([{"name": name, "value": entry["value"], "valueFrom": entry["from"]}])
        };
        let annotation = json!({"fieldRef": {"fieldPath": "metadata.annotations['a/b']"}});
        for (container, flag, expected) in [
            (json!({}), "db-manager", Some("katib-db-manager.kubeflow:6789")),
            (json!({}), "katib", Some("")),
            (json!({"args": ["--katib", "--image", "i"]}), "katib", Some("true")),
            (json!({"args": ["--katib", "--image", "i"]}), "image", Some("i")),
            (
                json!({"args": ["--db-manager=a:1"], "env": env(json!({"value": "b:1"}))}),
                "db-manager",
                Some("a:1"),
            ),
            (json!({"env": env(json!({"value": "b:1"}))}), "db-manager", Some("b:1")),
            (json!({"env": env(json!({"from": annotation}))}), "db-manager", Some("c:1")),
            (json!({"env": env(json!({"from": {"secretKeyRef": {}}}))}), "db-manager", None),
            (json!({"env": env(json!({"value": "$(HOST):1"}))}), "db-manager", None),
            (json!({"envFrom": [{}]}), "katib", None),
        ] {
            let metadata = json!({"annotations": {"a/b": "c:1"}});
            let template = json!({"metadata": metadata, "spec": {"containers": [container]}});
            let server = ServerDeployment::new(&json!({"spec": {"template": template}}));
            assert_eq!(server.setting(flag).ok().as_deref(), expected, "{container}");
        }
    }
}

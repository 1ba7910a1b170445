//! The server's settings, read from its Deployment.

use clap::Args;
use serde_json::Value;

use super::check::Check;
use crate::cli::serve;
use crate::documents::{items, text};

pub struct Server {
    pub namespace: String,
    name: String,
    template: Value,
}

impl Server {
    pub fn new(deployment: &Value) -> Self {
        let [namespace, name] =
            ["namespace", "name"].map(|it| text(&deployment["metadata"][it]).to_owned());
        Self { namespace, name, template: deployment["spec"]["template"].clone() }
    }

    pub fn account(&self) -> &str {
        self.template["spec"]["serviceAccountName"].as_str().unwrap_or("default")
    }

    fn subject(&self) -> String {
        format!("deployment/{}", self.name)
    }

    fn container(&self) -> &Value {
        let containers = &self.template["spec"]["containers"];
        items(containers)
            .find(|container| words(container).any(|word| word == "serve"))
            .unwrap_or(&containers[0])
    }

    /// What a flag of `serve` comes to: its argument, or else its variable, or else its default. Empty for none.
    pub fn setting(&self, flag: &str) -> Result<String, Check> {
        let serve = serve::Args::augment_args(clap::Command::new("serve"));
        let definition =
            serve.get_arguments().find(|it| it.get_long() == Some(flag)).expect("a flag of serve");
        let (container, spelled) = (self.container(), format!("--{flag}"));
        let mut rest = words(container).skip_while(|word| word.split('=').next() != Some(&spelled));
        let variable = definition.get_env().unwrap_or_default().to_string_lossy();
        let value =
            match (rest.next(), items(&container["env"]).rfind(|it| it["name"] == *variable)) {
                (Some(_), _) if !definition.get_action().takes_values() => Some("true"),
                (Some(word), _) => {
                    word.split_once('=').map(|(_, value)| value).or_else(|| rest.next())
                }
                (None, Some(entry)) if entry["valueFrom"].is_null() => Some(text(&entry["value"])),
                (None, Some(entry)) => text(&entry["valueFrom"]["fieldRef"]["fieldPath"])
                    .strip_prefix("metadata.annotations['")
                    .map(|key| {
                        text(&self.template["metadata"]["annotations"][key.trim_end_matches("']")])
                    }),
                (None, None) if container["envFrom"].is_array() => None,
                (None, None) => Some(
                    definition
                        .get_default_values()
                        .first()
                        .and_then(|it| it.to_str())
                        .unwrap_or(""),
                ),
            };
        value.filter(|value| !value.contains("$(")).map(|value| value.trim().to_owned()).ok_or_else(|| {
            let message =
                format!("{variable} is not known: it may come from a ConfigMap, a Secret or another variable");
            Check::warning(self.subject(), "not_checked", message)
        })
    }

    /// For a cluster where the entries for Trials are registered.
    pub fn katib(&self) -> Result<Check, Check> {
        let is_on = matches!(
            &*self.setting("katib")?.to_lowercase(),
            "true" | "t" | "yes" | "y" | "on" | "1"
        );
        Ok(if is_on {
            Check::ok(self.subject(), "katib", "it injects Trials")
        } else {
            let message = "the entries for Trials are registered, but the server has neither TRIALTAP_KATIB=true nor \
                           --katib, so it refuses the pods of Trials";
            let fix = format!(
                "kubectl -n {} set env {} TRIALTAP_KATIB=true",
                self.namespace,
                self.subject()
            );
            Check::error(self.subject(), "katib", message).fix(fix)
        })
    }

    pub fn sidecar_image(&self) -> Result<Check, Check> {
        let (sidecar, own) = (self.setting("image")?, text(&self.container()["image"]));
        Ok(if sidecar == own {
            Check::ok(
                self.subject(),
                "sidecar_image",
                format!("the server and its sidecars run {own}"),
            )
        } else {
            Check::warning(self.subject(), "sidecar_image", format!("the server runs {own}, but injects {sidecar}"))
                .fix("set the image with `images:` in your kustomization, which changes both, and apply it")
        })
    }
}

fn words(container: &Value) -> impl Iterator<Item = &str> {
    items(&container["command"]).chain(items(&container["args"])).map(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_setting_is_read_as_the_server_would_read_it() {
        let env = |entry: Value| json!([{"name": "TRIALTAP_DB_MANAGER", "value": entry["value"], "valueFrom": entry["from"]}]);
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
            let template = json!({"metadata": {"annotations": {"a/b": "c:1"}}, "spec": {"containers": [container]}});
            let server = Server::new(&json!({"spec": {"template": template}}));
            assert_eq!(server.setting(flag).ok().as_deref(), expected, "{container}");
        }
    }
}

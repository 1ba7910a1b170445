//! `trialtap inject`: the webhook's own admission, on files.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use console::style;
use json_patch::Patch;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::injection_flags::InjectionFlags;
use crate::cluster::owners::Owners;
use crate::documents;
use crate::inject::{Code, Verdict, near_misses, templates};
use crate::text::printable;
use crate::webhook::admit::{Admitter, Route};
use crate::webhook::review::API_VERSION;

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON, with one or more documents; - reads standard input
    file: PathBuf,
    /// What to print
    #[arg(short, long, value_enum, default_value = "yaml", ignore_case = true)]
    output: Output,
    /// A directory of YAML or JSON files in which to look up owners, Trials and Suggestions
    #[arg(long, value_name = "DIR")]
    objects: Option<PathBuf>,
    #[command(flatten)]
    injection: InjectionFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    /// The objects after injection
    Yaml,
    /// The same as JSON; several objects become a List
    Json,
    /// One JSON Patch for each object
    Patch,
    /// What changes, as a unified diff of the YAML
    Diff,
}

/// One object of the input, and what admission does to it.
struct Change {
    title: String,
    before: Value,
    after: Value,
    patch: Vec<Value>,
}

/// A request that the API server would make for an object, and the part of the object that it is about.
struct Call {
    route: Route,
    review: Value,
    pointer: String,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let documents =
        read(&args.file).with_context(|| format!("can't read {}", args.file.display()))?;
    let owners = args.objects.as_deref().map(Owners::from_directory).transpose()?;
    let admitter = Admitter {
        settings: args.injection.settings(),
        owners,
        serves_trials: true,
        registry: None,
        events: None,
        limit_ranges: Default::default(),
    };
    let changes = super::block_on(async {
        let mut changes = Vec::new();
        for document in documents {
            changes.push(admit(&admitter, document).await?);
        }
        Ok(changes)
    })?;
    // Half a manifest must not reach a `kubectl apply` further down the pipe.
    let Some(changes): Option<Vec<_>> = changes.into_iter().collect() else {
        return Ok(ExitCode::FAILURE);
    };
    io::stdout().write_all(render(&changes, args.output)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> anyhow::Result<Vec<Value>> {
    let mut bytes = Vec::new();
    if path == "-" {
        io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path)?.read_to_end(&mut bytes)
    }?;
    let documents = documents::parse(&bytes)?;
    if documents.is_empty() {
        bail!("it holds no object: give a pod, a workload or an AdmissionReview");
    }
    Ok(documents)
}

/// Says on standard error what is skipped, warned of or denied. Gives `None` after a denial.
async fn admit(admitter: &Admitter, document: Value) -> anyhow::Result<Option<Change>> {
    let (before, calls) = if document["kind"] == "AdmissionReview" {
        let object = document["request"]["object"].clone();
        let route = if object["kind"] == "Job" { Route::Job } else { Route::Pod };
        (object, vec![Call { route, review: document, pointer: String::new() }])
    } else {
        let calls = calls_for(&document);
        (document, calls)
    };
    let name =
        ["name", "generateName"].into_iter().find_map(|key| before["metadata"][key].as_str());
    let title = format!(
        "{}/{}",
        before["kind"].as_str().unwrap_or("object").to_lowercase(),
        name.unwrap_or_default()
    );
    let say = |level: &str, message: &str, code: Code| {
        let _ = writeln!(
            io::stderr(),
            "{}",
            printable(&format!("{level}: {title}: {message} [{}]", code.name()))
        );
    };
    if calls.is_empty() {
        say("skipped", "it has no pod template to inject", Code::NotApplicable);
    } else {
        near_misses::find(&before)
            .iter()
            .for_each(|warning| say("warning", &warning.message, warning.code));
    }
    let owners_unread =
        admitter.owners.is_none() && before["metadata"]["ownerReferences"][0].is_object();
    let (mut patch, mut denied) = (Vec::new(), false);
    for Call { route, review, pointer } in calls {
        let deadline = Instant::now() + Duration::from_secs(60);
        let admission = admitter.admit(route, &mut review.to_string().into_bytes(), deadline).await;
        let decision = admission.with_context(|| title.clone())?.decision;
        decision.warnings.iter().for_each(|warning| say("warning", &warning.message, warning.code));
        match decision.verdict {
            Verdict::Skip(_) if decision.code == Code::NotAsked && owners_unread => {
                let label = if route == Route::Pod {
                    r#"the pod has no label `trialtap.dev/inject: "true"`, and "#
                } else {
                    ""
                };
                let reason = format!(
                    "{label}its owners were not looked up: if it is a Trial's, give `--objects DIR`"
                );
                say("skipped", &reason, decision.code);
            }
            Verdict::Skip(reason) => say("skipped", reason, decision.code),
            Verdict::Deny(mut message) => {
                if decision.code == Code::UnreadableObject && !pointer.is_empty() {
                    message = format!("in {}, {message}", templates::dotted(&pointer));
                }
                say("denied", &message, decision.code);
                denied = true;
            }
            Verdict::Patch(bytes) => {
                if !pointer.is_empty()
                    && before.pointer(&format!("{pointer}/metadata")).is_none_or(Value::is_null)
                {
                    patch.push(
                        json!({"op": "add", "path": format!("{pointer}/metadata"), "value": {}}),
                    );
                }
                for mut operation in serde_json::from_slice::<Vec<Value>>(&bytes)? {
                    operation["path"] =
                        format!("{pointer}{}", documents::text(&operation["path"])).into();
                    patch.push(operation);
                }
            }
        }
    }
    let mut after = before.clone();
    json_patch::patch(&mut after, &serde_json::from_value::<Patch>(json!(patch))?)?;
    Ok((!denied).then_some(Change { title, before, after, patch }))
}

fn calls_for(document: &Value) -> Vec<Call> {
    // Their templates are injected once Katib has made jobs of them; `doctor` previews that.
    if document["kind"] == "Experiment" || document["kind"] == "Trial" {
        return Vec::new();
    }
    let call = |route, object: &Value, pointer| {
        let request = json!({"uid": "offline", "namespace": document["metadata"]["namespace"], "object": object});
        Call {
            route,
            review: json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "request": request}),
            pointer,
        }
    };
    let owners = &document["metadata"]["ownerReferences"];
    let mut calls = Vec::new();
    if document["kind"] == "Job" && owners.is_array() {
        calls.push(call(Route::Job, document, String::new()));
    }
    for templates::Template { pointer, mut pod } in templates::find(document) {
        // A workload's owners are its pods' owners too, one step further up.
        if !pointer.is_empty() && (pod["metadata"].is_object() || pod["metadata"].is_null()) {
            pod["metadata"]["ownerReferences"] = owners.clone();
        }
        calls.push(call(Route::Pod, &pod, pointer));
    }
    calls
}

fn render(changes: &[Change], output: Output) -> anyhow::Result<String> {
    let each = |part: fn(&Change) -> anyhow::Result<String>| {
        changes.iter().map(part).collect::<Result<Vec<_>, _>>()
    };
    Ok(match (output, changes) {
        (Output::Yaml, _) => each(|change| yaml(&change.after))?.join("---\n"),
        (Output::Json, [only]) => format!("{:#}\n", only.after),
        (Output::Json, _) => {
            let items: Vec<_> = changes.iter().map(|change| &change.after).collect();
            format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": items}))
        }
        (Output::Patch, _) => each(|change| Ok(format!("{:#}\n", json!(change.patch))))?.concat(),
        (Output::Diff, _) => each(diff)?.concat(),
    })
}

fn yaml(value: &Value) -> anyhow::Result<String> {
    // Folding would spread one long word of a command over several lines.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

fn diff(change: &Change) -> anyhow::Result<String> {
    let (before, after, title) =
        (yaml(&change.before)?, yaml(&change.after)?, printable(&change.title));
    let lines = similar::TextDiff::from_lines(&before, &after);
    let unified = lines.unified_diff().header(&title, &format!("{title} (injected)")).to_string();
    let coloured = unified.lines().map(|line| {
        let text = style(printable(line));
        let text = match line.chars().next() {
            Some('+') => text.green(),
            Some('-') => text.red(),
            Some('@') => text.cyan(),
            _ => text,
        };
        format!("{text}\n")
    });
    Ok(coloured.collect())
}

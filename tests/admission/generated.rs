//! What holds for every pod that is injected.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::trials::{reference, trial};
use crate::webhook::Webhook;

const ABSENT: &str = "absent";

fn word() -> impl Strategy<Value = String> {
    let awkward = [
        "",
        "--",
        "-c",
        "$(RANK)",
        "$$",
        "a b",
        "'\"\\",
        "cd /code && x\n",
        "~/0",
        "\u{0}\u{2028}",
    ];
    prop_oneof![select(awkward.to_vec()).prop_map(str::to_owned), "\\PC{0,8}"]
}

/// A list that may also be null or absent.
fn list(item: impl Strategy<Value = Value> + 'static) -> impl Strategy<Value = Value> {
    prop_oneof![
        3 => vec(item, 0..4).prop_map(Value::from),
        1 => Just(Value::Null),
        1 => Just(json!(ABSENT)),
    ]
}

fn named(prefix: &'static str) -> impl Strategy<Value = Value> {
    (0..9, word()).prop_map(move |(number, text)| {
        json!({
            "name": format!("{prefix}{number}"),
            "mountPath": format!("/m{number}"),
            "futureField": {"a": [text, null]},
        })
    })
}

fn container() -> impl Strategy<Value = Value> {
    let lists = (list(word().prop_map(Value::from)), list(named("v")), list(named("E")));
    (vec(word(), 1..4), lists).prop_map(|(command, (args, mounts, env))| {
        json!({
            "name": "other", "command": command, "args": args, "volumeMounts": mounts, "env": env,
            "futureField": 1,
            "restartPolicyRules": [{
                "action": "Restart", "exitCodes": {"operator": "In", "values": [42]},
            }],
        })
    })
}

/// A pod, and the position of its training container.
fn pod() -> impl Strategy<Value = (Value, usize)> {
    let source = select(vec!["stdout", "/log/a.log", "/m1/a.log", "/m2/", "http://localhost:1/m"]);
    let parts =
        (vec(container(), 1..5), 0..4_usize, list(named("init")), list(named("v")), source, 0..3);
    parts.prop_map(|(mut containers, index, init, volumes, source, asker)| {
        let index = index % containers.len();
        containers[index]["name"] = json!("main");
        let annotations = json!({"trialtap.dev/container": "main", "trialtap.dev/source": source});
        let metadata = match asker {
            0 => json!({"ownerReferences": reference(&trial(json!({}))), "futureField": 1}),
            _ => json!({
                "labels": {"trialtap.dev/inject": "true", "a~/b": ""}, "annotations": annotations,
            }),
        };
        let spec = json!({
            "containers": containers,
            "initContainers": init,
            "volumes": volumes,
            "futureField": 1.5,
        });
        let mut pod = json!({"metadata": metadata, "spec": spec});
        remove_absent(&mut pod);
        (pod, index)
    })
}

fn remove_absent(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| member != ABSENT);
            members.values_mut().for_each(remove_absent);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_absent),
        _ => {}
    }
}

/// Whether `after` is `before` with nothing but more members, and more items at the ends of lists.
fn only_grew(before: &Value, after: &Value) -> bool {
    match before {
        Value::Object(members) => {
            members.iter().all(|(key, old)| after.get(key).is_some_and(|new| only_grew(old, new)))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .all(|(at, old)| after.get(at).is_some_and(|new| only_grew(old, new))),
        _ => before.is_null() || before == after,
    }
}

#[test]
fn injection_only_adds_and_only_once() {
    let webhook = Webhook::with_objects(&[trial(json!({}))], &[]);
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&pod(), |(before, index)| {
        let answer = webhook.admit(&before);
        assert_eq!(answer.sidecar()["restartPolicy"], "Always");
        for operation in answer.patch.as_array().unwrap() {
            let path = operation["path"].as_str().unwrap();
            assert!(
                !["args", "futureField", "restartPolicyRules"]
                    .iter()
                    .any(|field| path.contains(field)),
                "{path}"
            );
        }
        webhook.admit(&answer.object).assert_skipped("already_injected");

        let (mut after, original) = (answer.object, &before["spec"]["containers"][index]);
        let training = &mut after["spec"]["containers"][index];
        assert_eq!(training.get("args"), original.get("args"));
        let command = training["command"].as_array_mut().unwrap();
        let end = command.iter().position(|word| word == "--").unwrap();
        assert_eq!(command.drain(..=end).next().unwrap(), "/trialtap/launch");
        assert_eq!(training["command"], original["command"]);
        assert!(only_grew(&before, &after), "{after}");
        Ok(())
    });
    outcome.unwrap();
}

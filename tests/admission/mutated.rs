//! Damaged reviews against a server with 64 MiB. `MUTATED_REVIEWS=100000` is the full run.

use std::collections::BTreeMap;
use std::process::Command;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{TRIALTAP, repo};
use crate::webhook::{Answer, Webhook, review_fixtures, route};

const CAP_KIB: usize = 64 * 1024;
/// Room for the release build's code. The unoptimised code under test is far larger, and is not
/// counted.
const CODE_KIB: usize = 16 * 1024;
const KEYS: &str = "command args env volumeMounts volumes initContainers containers labels \
    annotations metadata spec name mountPath subPathExpr securityContext runAsUser resources \
    limits affinity nodeAffinity os restartPolicy workingDir";
const ANNOTATIONS: &str = "metrics container source format filters stop wrap shell-join unknown";
const TEXTS: &str = "|true|false|auto|json|tensorboard|stdout|/|/log/a|/data/|/code/../x|\
    /trialtap|http://localhost:1/é|a<1|a>1e999 after 0|a=1,,b|(a)=(b)|(a{999}){999}(b)|\
    (\\Q|[\\w-.|$(A)$$|~1/~0|\u{1b}[2J\n|é\u{202e}|Always|windows|\
    training-container|metrics-collector";

fn pick<'a>(rng: &mut Rng, list: &'a str, separator: char) -> &'a str {
    rng.choice(list.split(separator).collect::<Vec<_>>()).unwrap()
}

fn text(rng: &mut Rng) -> Value {
    let times = if rng.u8(..20) == 0 { rng.usize(..3000) } else { 1 };
    json!(pick(rng, TEXTS, '|').repeat(times))
}

fn anything(rng: &mut Rng) -> Value {
    let plain =
        [Value::Null, json!(true), json!(0), json!(-1.5), json!(u64::MAX), json!([]), json!({})];
    match rng.u8(..6) {
        0 => text(rng),
        1 => json!([anything(rng)]),
        2 => json!({pick(rng, KEYS, ' '): anything(rng)}),
        _ => rng.choice(plain).unwrap(),
    }
}

/// Walks down at random, then replaces, removes, adds or repeats something there.
fn mutate(rng: &mut Rng, value: &mut Value) {
    let descend = rng.u8(..5) > 0;
    match value {
        Value::Object(members) if !members.is_empty() => {
            let key = rng.choice(members.keys()).unwrap().clone();
            match (descend, rng.bool()) {
                (true, _) => mutate(rng, &mut members[&key]),
                (false, true) => _ = members.remove(&key),
                (false, false) => {
                    _ = members.insert(pick(rng, KEYS, ' ').to_owned(), anything(rng))
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            let index = rng.usize(..items.len());
            match (descend, rng.u8(..3)) {
                (true, _) => mutate(rng, &mut items[index]),
                (false, 0) => items.push(items[index].clone()),
                (false, 1) => _ = items.remove(index),
                (false, _) => *value = anything(rng),
            }
        }
        Value::String(_) if descend => *value = text(rng),
        _ => *value = anything(rng),
    }
}

fn damaged(rng: &mut Rng, original: &Value) -> Vec<u8> {
    let mut review = original.clone();
    for _ in 0..rng.u8(..3) {
        let key = format!("trialtap.dev/{}", pick(rng, ANNOTATIONS, ' '));
        review["request"]["object"]["metadata"]["annotations"][key] = text(rng);
    }
    let parts =
        ["", "/request/object", "/request/object/metadata", "/request/object/spec/containers"];
    for _ in 0..rng.u8(..4) {
        if let Some(part) = review.pointer_mut(rng.choice(parts).unwrap()) {
            mutate(rng, part);
        }
    }
    let mut bytes = review.to_string().into_bytes();
    let at = rng.usize(..bytes.len());
    let mut insert = |after: &str, piece: &str, times: usize| {
        let start =
            memchr::memmem::find(&bytes, after.as_bytes()).map_or(at, |start| start + after.len());
        bytes.splice(start..start, piece.repeat(times).into_bytes());
    };
    match rng.u16(..1000) {
        0 => insert(r#""containers":["#, r#"{"name":""},"#, rng.usize(..60_000)),
        1 => insert(r#""command":[""#, "$x\\n", rng.usize(..2_000_000)),
        2 => insert(r#""trialtap.dev/metrics":""#, "a,", rng.usize(..4_000_000)),
        3 => insert(r#""kind":"Job","name":""#, "a", rng.usize(..8_000_000)),
        4 => insert(
            r#""containers":[{"#,
            &format!(r#""ports":"{}","#, "\u{7f}".repeat(rng.usize(..8_000_000))),
            1,
        ),
        5..12 => insert(r#""status":"#, "[", 100_000),
        12..50 => bytes.truncate(at),
        50..120 => bytes[at] = rng.u8(..),
        _ => {}
    }
    bytes
}

#[test]
fn no_damage_crashes_the_server_and_every_patch_applies() {
    let count = std::env::var("MUTATED_REVIEWS").map_or(2000, |count| count.parse().unwrap());
    let mut capped = Command::new("sh");
    capped.args([
        "-c",
        &format!(r#"ulimit -d {CAP_KIB} && exec "$@""#),
        "sh",
        TRIALTAP,
        "serve",
        "--objects",
    ]);
    let webhook = Webhook::start_command(capped.arg(repo("tests/fixtures/objects")));
    let mut originals: Vec<Value> =
        review_fixtures().iter().map(|(_, text)| text.parse().unwrap()).collect();
    // Nothing reads these, and they would take most of the damage.
    originals
        .iter_mut()
        .for_each(|review| review["request"]["object"]["metadata"]["managedFields"] = json!([]));

    let mut outcomes = BTreeMap::<String, u64>::new();
    for seed in 0..count {
        let mut rng = Rng::with_seed(seed);
        let original = rng.choice(&originals).unwrap();
        let body = damaged(&mut rng, original);
        let outcome = match webhook.post(route(original), body.clone()) {
            (400, _) => "400".to_owned(),
            // A number or an escape that JSON allows and a `Value` can't hold leaves nothing to
            // compare with.
            (200, reply) => serde_json::from_slice(&body)
                .map_or("200".into(), |review| Answer::to(&review, &reply).code),
            other => panic!("seed {seed}: {other:?}"),
        };
        *outcomes.entry(outcome).or_default() += 1;
    }

    let data = webhook.server.process.kib("VmHWM") - webhook.server.process.kib("RssFile");
    println!("{count} reviews, at most {data} KiB of data: {outcomes:?}");
    assert!(data + CODE_KIB < CAP_KIB);
    for common in [
        "400",
        "injected",
        "not_asked",
        "bad_annotation",
        "unreadable_object",
        "failure_policy_added",
    ] {
        assert!(
            outcomes[common] > count / 100,
            "the damage is too one-sided to test much: {outcomes:?}"
        );
    }
}

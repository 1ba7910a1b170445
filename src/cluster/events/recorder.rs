//! Writes Warning Events. An Event's name comes from its content, so replicas that see the same thing make one Event.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta, PostParams};
use lru::LruCache;
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::cluster::lookup::COMPONENT;
use crate::health::Finding;
use crate::text::{clip, printable};

/// The limit of a message in the events.k8s.io API.
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_SUBJECTS: NonZeroUsize = NonZeroUsize::new(2048).expect("not zero");
const MAX_EVENTS_A_SUBJECT: usize = 20;
/// How long an Event counts as recorded. The API server keeps one for an hour by default.
const WINDOW: Duration = Duration::from_secs(30 * 60);
const MAX_IN_FLIGHT: usize = 64;
/// So many Events that could not be stored are tried again, for as long as the window lasts.
const MAX_RETRYING: usize = 1024;
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(120));
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Recorder {
    client: kube::Client,
    recent: Arc<Mutex<Recent>>,
    in_flight: Arc<Semaphore>,
    retrying: Arc<Semaphore>,
}

pub struct Warning {
    pub subject: ObjectReference,
    /// The pod that it is about, where that is not the subject.
    pub related: Option<ObjectReference>,
    pub reason: String,
    pub message: String,
    /// Warnings with the same subject, reason and identity are one Event.
    pub identity: String,
}

impl Recorder {
    pub fn new(client: kube::Client) -> Self {
        let [in_flight, retrying] =
            [MAX_IN_FLIGHT, MAX_RETRYING].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { client, recent: Arc::default(), in_flight, retrying }
    }

    /// Whether any further Event on this subject would be dropped for now.
    pub fn has_enough_of(&self, subject: &ObjectReference) -> bool {
        self.recent().within_window(subject_id(subject), Instant::now()).len()
            >= MAX_EVENTS_A_SUBJECT
    }

    /// Returns at once. A repeat is dropped, and so is a warning for which too many others are waiting.
    pub fn warn(&self, subject: ObjectReference, reason: &str, message: &str) {
        let Ok(permit) = self.in_flight.clone().try_acquire_owned() else { return };
        let (reason, message) = (reason.to_owned(), message.to_owned());
        let warning =
            Warning { subject, related: None, reason, identity: message.clone(), message };
        let recorder = self.clone();
        tokio::spawn(async move {
            recorder.record(warning).await;
            drop(permit);
        });
    }

    /// Returns after one try. An Event that could not be stored is tried again in the background.
    pub async fn record(&self, warning: Warning) {
        let subject = subject_id(&warning.subject);
        let id =
            hash(&[Some(&subject.to_string()), Some(&warning.reason), Some(&warning.identity)]);
        if !self.recent().admit(subject, id, Instant::now()) {
            return;
        }
        let event = warning.into_event(id, jiff::Timestamp::now());
        let Err(error) = self.create(&event).await else { return };
        let permit = self.retrying.clone().try_acquire_owned();
        let (namespace, reason) = (event.metadata.namespace.as_deref(), event.reason.as_deref());
        tracing::warn!(
            namespace,
            reason,
            error,
            will_retry = permit.is_ok(),
            "an Event could not be recorded"
        );
        let Ok(permit) = permit else { return self.recent().forget(subject, id) };
        let recorder = self.clone();
        tokio::spawn(async move {
            recorder.retry(&event).await;
            drop(permit);
        });
    }

    /// A refusal is tried again too: a role or a quota may be mended, and a pod that has ended gives no second chance.
    async fn retry(&self, event: &Event) {
        let start = Instant::now();
        while start.elapsed() < WINDOW {
            tokio::time::sleep((start.elapsed() / 3).clamp(RETRY_DELAYS.0, RETRY_DELAYS.1)).await;
            if self.create(event).await.is_ok() {
                return;
            }
        }
    }

    /// Also succeeds where another replica has stored the Event, or its namespace is going away.
    async fn create(&self, event: &Event) -> Result<(), String> {
        let events = Api::namespaced(
            self.client.clone(),
            event.metadata.namespace.as_deref().unwrap_or("default"),
        );
        match tokio::time::timeout(REQUEST_TIMEOUT, events.create(&PostParams::default(), event))
            .await
        {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) => {
                let mut causes = status.details.iter().flat_map(|details| &details.causes);
                let is_moot = matches!(status.code, 404 | 409)
                    || causes.any(|it| it.reason == "NamespaceTerminating");
                if is_moot { Ok(()) } else { Err(status.message) }
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(elapsed) => Err(elapsed.to_string()),
        }
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Warning {
    /// `related` is the finding's pod, if it has one.
    pub fn of(
        finding: &Finding,
        subject: ObjectReference,
        related: Option<ObjectReference>,
    ) -> Self {
        let uid = related.as_ref().and_then(|pod| pod.uid.as_deref()).unwrap_or_default();
        Self {
            subject,
            reason: finding.code.clone(),
            message: finding.to_event_message(MAX_MESSAGE_BYTES),
            // Not the message, which differs with each turn of a crash loop.
            identity: format!("{uid}/{}", finding.container.as_deref().unwrap_or_default()),
            related,
        }
    }

    fn into_event(self, id: u64, now: jiff::Timestamp) -> Event {
        let subject = self.subject.name.as_deref().unwrap_or_default();
        let prefix = subject[..subject.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let name = format!("{}.{id:016x}", if prefix.is_empty() { COMPONENT } else { prefix });
        Event {
            metadata: ObjectMeta {
                name: Some(name),
                namespace: self.subject.namespace.clone(),
                ..Default::default()
            },
            involved_object: self.subject,
            related: self.related,
            type_: Some("Warning".into()),
            reason: Some(self.reason),
            message: Some(clip(&printable(&self.message), MAX_MESSAGE_BYTES).into_owned()),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            reporting_component: Some(COMPONENT.into()),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Default::default()
        }
    }
}

pub fn reference_to(object: &Value) -> ObjectReference {
    let field = |value: &Value| value.as_str().map(str::to_owned);
    ObjectReference {
        api_version: field(&object["apiVersion"]),
        kind: field(&object["kind"]),
        name: field(&object["metadata"]["name"]),
        namespace: field(&object["metadata"]["namespace"]),
        uid: field(&object["metadata"]["uid"]),
        ..Default::default()
    }
}

fn subject_id(subject: &ObjectReference) -> u64 {
    hash(&[&subject.kind, &subject.namespace, &subject.name, &subject.uid].map(Option::as_deref))
}

/// The same in every replica and release.
fn hash(parts: &[Option<&str>]) -> u64 {
    let joined = parts.iter().map(|part| part.unwrap_or_default()).collect::<Vec<_>>().join("\0");
    digest(&SHA256, joined.as_bytes())
        .as_ref()
        .iter()
        .take(8)
        .fold(0, |id, byte| id << 8 | u64::from(*byte))
}

/// The Events of each subject within the window.
struct Recent(LruCache<u64, Vec<(u64, Instant)>>);

impl Default for Recent {
    fn default() -> Self {
        Self(LruCache::new(MAX_SUBJECTS))
    }
}

impl Recent {
    fn within_window(&mut self, subject: u64, now: Instant) -> &mut Vec<(u64, Instant)> {
        let events = self.0.get_or_insert_mut(subject, Vec::new);
        events.retain(|(_, at)| now.duration_since(*at) < WINDOW);
        events
    }

    fn admit(&mut self, subject: u64, event: u64, now: Instant) -> bool {
        let events = self.within_window(subject, now);
        let admitted =
            events.len() < MAX_EVENTS_A_SUBJECT && events.iter().all(|(known, _)| *known != event);
        if admitted {
            events.push((event, now));
        }
        admitted
    }

    fn forget(&mut self, subject: u64, event: u64) {
        if let Some(events) = self.0.get_mut(&subject) {
            events.retain(|(known, _)| *known != event);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_held_back_for_the_window() {
        let (mut recent, now) = (Recent::default(), Instant::now());
        assert!(recent.admit(1, 0, now));
        assert!(!recent.admit(1, 0, now));
        assert_eq!(
            (1..100).filter(|event| recent.admit(1, *event, now)).count(),
            MAX_EVENTS_A_SUBJECT - 1
        );
        assert!(recent.admit(2, 0, now));
        recent.forget(2, 0);
        assert!(recent.admit(2, 0, now));
        assert!(recent.admit(1, 0, now + WINDOW));
    }

    #[test]
    fn any_subject_and_message_give_a_valid_event() {
        for (subject, expected) in
            [(Some("train-"), "train.00000000000000ff"), (None, "trialtap.00000000000000ff")]
        {
            let subject = ObjectReference { name: subject.map(Into::into), ..Default::default() };
            let message = "\x1b[2J".repeat(1000);
            let warning = Warning {
                subject,
                related: None,
                reason: "R".into(),
                message,
                identity: String::new(),
            };
            let event = warning.into_event(255, jiff::Timestamp::UNIX_EPOCH);
            assert_eq!(event.metadata.name.unwrap(), expected);
            assert!(
                event
                    .message
                    .is_some_and(|message| message.len() <= 1024 && !message.contains('\x1b'))
            );
        }
    }
}

//! Reads an image's ENTRYPOINT and CMD from its registry.

mod guard;
mod login;
mod manifest;
mod reference;
mod session;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lru::LruCache;
use reqwest::StatusCode;
use rustls::RootCertStore;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

pub use self::guard::Allowed;
use self::guard::Guard;
use self::login::{Login, Logins};
use self::reference::Reference;
use self::session::{Refused, Session, Transport};
use super::owners::store::Store;
use crate::inject::{ImageCommand, ImageQuery, PullPolicy};

const CACHED_IMAGES: NonZeroUsize = NonZeroUsize::new(256).expect("not zero");
/// After this the registry is asked again whatever the pull policy, since a new node would pull the tag anew.
const FRESH_FOR: Duration = Duration::from_secs(300);
const LOOK_UPS_AT_ONCE: usize = 16;

pub struct Registry {
    transport: Transport,
    secrets: Option<Store>,
    cache: Mutex<LruCache<Key, Arc<tokio::sync::Mutex<Option<Answer>>>>>,
    turns: Semaphore,
}

/// An answer serves only pods of one namespace that hold the same logins.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    namespace: String,
    logins: Vec<Login>,
    image: Reference,
    architectures: Vec<String>,
}

struct Answer {
    asked: Instant,
    found: Result<Found, String>,
}

#[derive(Clone)]
struct Found {
    digest: String,
    command: ImageCommand,
}

impl Registry {
    /// `roots` are trusted beside the public CAs.
    pub fn new(
        allowed: Vec<Allowed>,
        roots: RootCertStore,
        secrets: Option<Store>,
    ) -> Result<Self> {
        let transport = Transport::new(Guard::new(allowed), roots)?;
        Ok(Self {
            transport,
            secrets,
            cache: LruCache::new(CACHED_IMAGES).into(),
            turns: Semaphore::new(LOOK_UPS_AT_ONCE),
        })
    }

    pub async fn command(
        &self,
        namespace: &str,
        query: &ImageQuery,
        deadline: Instant,
    ) -> Result<ImageCommand> {
        let (start, image) = (Instant::now(), Reference::parse(&query.image)?);
        // Read every time, so that a login that is taken away stops working at once.
        let logins =
            timeout_at(deadline, Logins::read(self.secrets.as_ref(), namespace, query, &image))
                .await;
        let Logins { found: logins, obstacle } =
            logins.ok().context("its pull secrets couldn't be read in time")?;
        let key = Key {
            namespace: namespace.to_owned(),
            logins,
            image,
            architectures: query.architectures.clone(),
        };
        let may_reuse = query.pull_policy != PullPolicy::Always || key.image.is_pinned();
        let answer = timeout_at(deadline, self.answer(&key, start, may_reuse)).await;
        let answer =
            answer.ok().with_context(|| format!("{} didn't answer in time", key.image.host()))?;
        answer.map_err(|cause| {
            anyhow!([Some(cause), obstacle].into_iter().flatten().collect::<Vec<_>>().join("; "))
        })
    }

    /// Pods that come together wait for one look-up. One that began after a pod came is as good as its own.
    async fn answer(
        &self,
        key: &Key,
        start: Instant,
        may_reuse: bool,
    ) -> Result<ImageCommand, String> {
        let slot = self
            .cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_insert_ref(key, Arc::default)
            .clone();
        let mut slot = slot.lock().await;
        let serves = |answer: &Answer| {
            answer.asked >= start
                || (may_reuse && answer.found.is_ok() && answer.asked.elapsed() < FRESH_FOR)
        };
        let answer = match slot.as_ref().filter(|answer| serves(answer)) {
            Some(answer) => answer,
            None => {
                let _turn = self.turns.acquire().await;
                let (asked, known) =
                    (Instant::now(), slot.as_ref().and_then(|answer| answer.found.as_ref().ok()));
                let found =
                    self.with_each_login(key, known).await.map_err(|error| format!("{error:#}"));
                slot.insert(Answer { asked, found })
            }
        };
        answer.found.clone().map(|found| found.command)
    }

    /// At last with none, since an outdated login must not hide a public image.
    async fn with_each_login(&self, key: &Key, known: Option<&Found>) -> Result<Found> {
        let mut most_telling = None;
        for login in &key.logins {
            match self.look_up(key, Some(login), known).await {
                Err(error) => match error.downcast_ref::<Refused>().map(|refused| refused.status) {
                    Some(StatusCode::NOT_FOUND) => most_telling = Some(error),
                    Some(_) => {
                        most_telling =
                            most_telling.or(Some(error.context("the pull secret was not accepted")))
                    }
                    None => return Err(error),
                },
                found => return found,
            }
        }
        self.look_up(key, None, known).await.map_err(|error| most_telling.unwrap_or(error))
    }

    async fn look_up(
        &self,
        key: &Key,
        login: Option<&Login>,
        known: Option<&Found>,
    ) -> Result<Found> {
        let mut session = Session::new(&self.transport, &key.image, login)?;
        if let Some(known) = known
            && session.current_digest().await?.as_ref() == Some(&known.digest)
        {
            return Ok(known.clone());
        }
        let top = session.top().await?;
        let digest = reference::digest(&top, &key.image.version);
        Ok(Found { digest, command: manifest::command(&session, top, &key.architectures).await? })
    }
}

//! Reads an image's ENTRYPOINT and CMD from its registry.
//!
//! A [`RegistryClient`] parses the image's name into an `ImageReference`, reads the pod's `Logins`
//! for it, and caches the answers. For each login it opens a `RepositorySession`, from which
//! `manifest` follows the index and the manifests to the command. Every request goes through one
//! `Transport`, which holds each URL and address against the operator's `AllowList`.

mod allow_list;
mod login;
mod manifest;
mod reference;
mod session;
mod transport;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lru::LruCache;
use parking_lot::Mutex;
use reqwest::StatusCode;
use rustls::RootCertStore;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

pub use self::allow_list::AllowEntry;
use self::allow_list::AllowList;
use self::login::{Login, Logins};
use self::reference::ImageReference;
use self::session::{AccessRefused, RepositorySession};
use self::transport::Transport;
use crate::cluster::owners::store::ObjectStore;
use crate::inject::{ImageCommand, ImageQuery};

const CACHED_IMAGES: NonZeroUsize = NonZeroUsize::new(256).expect("not zero");
/// How long an answer is reused. After that the registry is asked again whatever the pull policy,
/// since a new node would pull the tag anew.
const FRESH_FOR: Duration = Duration::from_secs(300);
const LOOK_UPS_AT_ONCE: usize = 16;

/// The server's one client for all image registries.
pub struct RegistryClient {
    transport: Transport,
    /// Where pull secrets are read. `None` if there is no cluster.
    secrets: Option<Arc<ObjectStore>>,
    cache: Mutex<LruCache<ImageCacheKey, ImageCacheSlot>>,
    look_up_permits: Semaphore,
}

/// What a look-up depends on. An answer serves only pods of one namespace with the same logins.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ImageCacheKey {
    namespace: String,
    logins: Vec<Login>,
    image: ImageReference,
    architectures: Vec<String>,
}

/// The latest look-up for one key. It stays locked during a look-up, so that others wait for it.
type ImageCacheSlot = Arc<tokio::sync::Mutex<Option<CachedLookUp>>>;

/// A look-up that has ended, well or with a cause.
struct CachedLookUp {
    began: Instant,
    result: Result<ResolvedImage, String>,
}

/// An image's command, with the digest that its name stood for.
#[derive(Clone)]
struct ResolvedImage {
    digest: String,
    command: ImageCommand,
}

impl CachedLookUp {
    /// True if this answers a request that came at `requested_at`. A look-up that began after the
    /// request is as good as the request's own, even if it failed or the pull policy is `Always`.
    fn answers(&self, requested_at: Instant, may_reuse: bool) -> bool {
        let is_fresh = self.result.is_ok() && self.began.elapsed() < FRESH_FOR;
        self.began >= requested_at || (may_reuse && is_fresh)
    }
}

impl RegistryClient {
    /// `roots` are trusted beside the public CAs.
    pub fn new(
        allowed: Vec<AllowEntry>,
        roots: RootCertStore,
        secrets: Option<Arc<ObjectStore>>,
    ) -> Result<Self> {
        Ok(Self {
            transport: Transport::new(AllowList::new(allowed), roots)?,
            secrets,
            cache: LruCache::new(CACHED_IMAGES).into(),
            look_up_permits: Semaphore::new(LOOK_UPS_AT_ONCE),
        })
    }

    /// The ENTRYPOINT and CMD of the image in `query`, as a pod in `namespace` would get them.
    pub async fn command(
        &self,
        namespace: &str,
        query: &ImageQuery,
        deadline: Instant,
    ) -> Result<ImageCommand> {
        let requested_at = Instant::now();
        let image = ImageReference::parse(&query.image)?;
        // Logins are read every time, so that one that is taken away stops working at once.
        let logins = Logins::read(self.secrets.as_deref(), namespace, query, &image);
        let logins = timeout_at(deadline, logins).await.ok();
        let logins = logins.context("its pull secrets couldn't be read in time")?;
        let key = ImageCacheKey {
            namespace: namespace.to_owned(),
            logins: logins.found,
            image,
            architectures: query.architectures.clone(),
        };
        let may_reuse = !query.always_pulls || key.image.is_pinned();
        let answer = timeout_at(deadline, self.cached(&key, requested_at, may_reuse)).await.ok();
        let answer =
            answer.with_context(|| format!("{} didn't answer in time", key.image.host()))?;
        answer.map_err(|cause| match logins.problem {
            Some(problem) => anyhow!("{cause}; {problem}"),
            None => anyhow!(cause),
        })
    }

    /// Answers from the cache, or else by a look-up. Pods that come together share one.
    async fn cached(
        &self,
        key: &ImageCacheKey,
        requested_at: Instant,
        may_reuse: bool,
    ) -> Result<ImageCommand, String> {
        let slot = {
            let mut cache = self.cache.lock();
            cache.get_or_insert_ref(key, Arc::default).clone()
        };
        let mut slot = slot.lock().await;
        let look_up = match slot.as_ref() {
            Some(cached) if cached.answers(requested_at, may_reuse) => cached,
            outdated => {
                let _permit = self.look_up_permits.acquire().await;
                let began = Instant::now();
                let known = outdated.and_then(|cached| cached.result.as_ref().ok());
                let result = self.try_each_login(key, known).await;
                let result = result.map_err(|error| format!("{error:#}"));
                slot.insert(CachedLookUp { began, result })
            }
        };
        look_up.result.clone().map(|image| image.command)
    }

    /// Tries anonymous access last: an expired login must not block a public image.
    async fn try_each_login(
        &self,
        key: &ImageCacheKey,
        known: Option<&ResolvedImage>,
    ) -> Result<ResolvedImage> {
        // If all fail, a login's "not found" says the most, then a login's rejection.
        let mut best_error = None;
        for login in &key.logins {
            let error = match self.look_up(key, Some(login), known).await {
                Ok(image) => return Ok(image),
                Err(error) => error,
            };
            let Some(refused) = error.downcast_ref::<AccessRefused>() else { return Err(error) };
            if refused.status == StatusCode::NOT_FOUND {
                best_error = Some(error);
            } else if best_error.is_none() {
                best_error = Some(error.context("the pull secret was not accepted"));
            }
        }
        self.look_up(key, None, known).await.map_err(|error| best_error.unwrap_or(error))
    }

    /// Asks the registry with one login. If the image is still the `known` one, a HEAD is enough.
    async fn look_up(
        &self,
        key: &ImageCacheKey,
        login: Option<&Login>,
        known: Option<&ResolvedImage>,
    ) -> Result<ResolvedImage> {
        let mut session = RepositorySession::new(&self.transport, &key.image, login)?;
        if let Some(known) = known
            && session.current_digest().await?.as_ref() == Some(&known.digest)
        {
            return Ok(known.clone());
        }
        let root = session.root_manifest().await?;
        let digest = reference::digest(&root, &key.image.version);
        let command = manifest::command(&session, root, &key.architectures).await?;
        Ok(ResolvedImage { digest, command })
    }
}

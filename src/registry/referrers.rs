//! Finds the NFD compatibility artifact that is attached to a manifest.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use jiff::Timestamp;
use reqwest::header::{HeaderMap, LINK};
use url::Url;

use super::{
    Error,
    exchange::HttpResponse,
    manifest::{Descriptor, Manifest},
    repository::Repository,
};
use crate::{
    compat::{NamedSpec, Spec},
    model::Labels,
};

pub const ARTIFACT_TYPE: &str = "application/vnd.nfd.image-compatibility.v1alpha1";
const MOST_PAGES: usize = 10;
const MOST_CANDIDATES: usize = 16;

#[derive(Clone)]
pub struct Artifact {
    /// `None`, the oldest of all, if it is missing or malformed.
    pub created: Option<Timestamp>,
    pub spec: Arc<NamedSpec>,
}

pub struct Referrers<'a> {
    repository: &'a Repository<'a>,
    lacks_api: AtomicBool,
}

fn created(annotations: &Option<Labels>) -> Option<Timestamp> {
    annotations.as_ref()?.get("org.opencontainers.image.created")?.parse().ok()
}

impl<'a> Referrers<'a> {
    pub fn new(repository: &'a Repository<'a>) -> Self {
        Self { repository, lacks_api: AtomicBool::new(false) }
    }

    /// The newest artifact of `subject`. In a tie the later listed wins, as it was attached later.
    pub async fn newest(&self, subject: &str) -> Result<Option<Artifact>, Error> {
        let mut candidates = self.list(subject).await?;
        candidates.retain(may_be_ours);
        candidates.sort_by_key(|entry| {
            (entry.artifact_type.as_deref() == Some(ARTIFACT_TYPE), created(&entry.annotations))
        });
        let unread = candidates.len().saturating_sub(MOST_CANDIDATES);

        let mut verified = Vec::new();
        for candidate in &candidates[unread..] {
            match self.repository.manifest(candidate.digest.as_ref()).await {
                Ok(manifest) if is_ours(&manifest, subject) => {
                    let time = created(&candidate.annotations).or(created(&manifest.annotations));
                    verified.push((time, candidate, manifest));
                }
                // A fallback index can outlive what it lists.
                Err(error) if !error.has_status(&[404]) => return Err(error),
                _ => {}
            }
        }
        let Some((created, candidate, manifest)) = verified.into_iter().max_by_key(|it| it.0)
        else {
            return if unread > 0 { Err(Error::BadAnswer("too many referrers")) } else { Ok(None) };
        };
        let spec = match manifest.layers.iter().flatten().next() {
            Some(layer) => {
                let content = self.repository.blob(layer.digest.as_ref()).await?;
                str::from_utf8(&content).map_err(|it| it.to_string()).and_then(Spec::parse)
            }
            None => Err("it has no layer".into()),
        };
        let origin = format!("artifact {:.19}", candidate.digest.as_ref());
        Ok(Some(Artifact { created, spec: NamedSpec::new(origin, spec) }))
    }

    /// Only a 404 for the fallback tag means that there is nothing.
    async fn list(&self, subject: &str) -> Result<Vec<Descriptor>, Error> {
        if !self.lacks_api.load(Relaxed) {
            match self.list_by_api(subject).await? {
                Some(all) => return Ok(all),
                None => self.lacks_api.store(true, Relaxed),
            }
        }
        match self.repository.resolve(&fallback_tag(subject)).await {
            Ok(digest) => Ok(self.repository.manifest(&digest).await?.entries().to_vec()),
            Err(error) if error.has_status(&[404]) => Ok(vec![]),
            Err(error) => Err(error),
        }
    }

    async fn list_by_api(&self, subject: &str) -> Result<Option<Vec<Descriptor>>, Error> {
        let mut url = self.repository.url("referrers", subject)?;
        url.query_pairs_mut().append_pair("artifactType", ARTIFACT_TYPE);
        let Some(mut page) = self.first_page(url.clone()).await? else { return Ok(None) };
        let (base, mut all) = (&self.repository.base, Vec::new());
        for number in 1.. {
            let index = Manifest::read(&page.body)?;
            all.extend(index.entries().iter().filter(|it| may_be_ours(it)).cloned());
            let Some(next) = next_page(&page.headers, &url) else { break };
            if next.origin() != base.origin() {
                return Err(Error::BadAnswer("a link to another host"));
            } else if number == MOST_PAGES {
                return Err(Error::BadAnswer("too many referrers"));
            }
            url = next;
            page = self.repository.get(url.clone()).await?;
        }
        if !all.is_empty() {
            self.repository.shared.with_referrers_api.insert(base.clone(), ());
        }
        Ok(Some(all))
    }

    /// `None` if the registry has no referrers API. The spec has it say so with 404, but some
    /// answer 400 or a web page, Harbor before 2.8 answers 401, and GHCR redirects to a web site.
    async fn first_page(&self, url: Url) -> Result<Option<HttpResponse>, Error> {
        let repository = self.repository;
        // Where the API has worked, such an answer is a fault, and the tag would hide an artifact.
        let page = if repository.shared.with_referrers_api.get(&repository.base).is_some() {
            repository.get(url).await.map(Some)
        } else {
            let is_json = |page: &HttpResponse| page.body.trim_ascii_start().starts_with(b"{");
            match repository.get_unless_redirect_fails(url).await {
                Err(error) if error.has_status(&[400, 401]) => Ok(None),
                other => other.map(|page| page.filter(is_json)),
            }
        };
        page.or_else(|it| if it.has_status(&[404, 405, 406, 501]) { Ok(None) } else { Err(it) })
    }
}

/// The spec cuts the digits at 64, as a whole SHA-512 digest would not fit in a tag.
fn fallback_tag(digest: &str) -> String {
    let (algorithm, digits) = digest.split_once(':').unwrap_or_default();
    format!("{algorithm:.32}-{digits:.64}")
}

/// Some clients list an artifact with no type, or with that of its empty config. GitLab answers
/// the fallback tag with the image itself, whose entries have platforms.
fn may_be_ours(entry: &Descriptor) -> bool {
    match entry.artifact_type.as_deref() {
        Some(ARTIFACT_TYPE) => true,
        None | Some("" | "application/vnd.oci.empty.v1+json") => entry.platform().is_none(),
        Some(_) => false,
    }
}

fn is_ours(manifest: &Manifest, subject: &str) -> bool {
    let kind =
        manifest.artifact_type.as_ref().or(manifest.config.as_ref().map(|it| &it.media_type));
    kind.is_some_and(|it| it == ARTIFACT_TYPE)
        && manifest.subject.as_ref().is_some_and(|it| it.digest.as_ref() == subject)
}

pub fn next_page(headers: &HeaderMap, current: &Url) -> Option<Url> {
    let mut links =
        headers.get_all(LINK).iter().filter_map(|it| it.to_str().ok()).flat_map(|it| it.split('<'));
    let is_next = |parameters: &str| {
        let plain = parameters.replace(['"', ' '], "");
        plain.split([';', ',']).any(|it| it.eq_ignore_ascii_case("rel=next"))
    };
    let (target, _) = links.find_map(|link| link.split_once('>').filter(|it| is_next(it.1)))?;
    current.join(target).ok()
}

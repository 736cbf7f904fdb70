//! From an image's digest to its builds, and to the configs of those that a node would pull.

use std::sync::Arc;

use super::{Error, exchange::TOO_LARGE, manifest, repository::Repository};
use crate::compat::{Build, Config, ImageConfig, NodePlatforms, Platform};

const MOST_BUILDS: usize = 64;
const MOST_NESTED_INDEXES: usize = 8;

/// What a manifest's config says. The platform is the default if it states none.
pub type Described = (Platform, Config);

/// Each build with its manifest's digest, and no artifact yet. What cannot be listed in full is an
/// error, not a shorter list.
pub async fn list(
    repository: &Repository<'_>,
    digest: &str,
    platforms: &NodePlatforms,
) -> Result<Vec<(Build, String)>, Error> {
    let mut builds = walk(repository, digest).await?;
    let pulled_by = |host| Build::choose(builds.iter().map(|it| &it.0.platform), host);
    let wanted = if *platforms == NodePlatforms::all() {
        Vec::from_iter(0..builds.len())
    } else {
        platforms.iter().filter_map(pulled_by).map(|(place, _)| place).collect()
    };
    for place in wanted {
        let (build, digest) = &mut builds[place];
        if build.config == Config::Unread {
            build.config = describe(repository, digest).await.map_or_else(failed, |it| it.1);
        }
    }
    Ok(builds)
}

/// The index has said enough to check the platform, so this costs only what the config would add.
fn failed(error: Error) -> Config {
    if error.is_outage() || error.has_status(&[429]) || matches!(error, Error::Paused(_)) {
        Config::Failed(error.to_string())
    } else {
        Config::Withheld(error.to_string())
    }
}

async fn walk(repository: &Repository<'_>, top: &str) -> Result<Vec<(Build, String)>, Error> {
    let (mut found, mut unread, mut fallback) = (Vec::new(), vec![top.to_owned()], None);
    for _ in 0..=MOST_NESTED_INDEXES {
        let Some(digest) = unread.pop() else { break };
        let manifest = repository.manifest(&digest).await?;
        if manifest.config.is_some() {
            let (platform, config) = describe(repository, &digest).await?;
            let is_listed = digest != top;
            found.push((Build { is_listed, config, ..Build::new(platform) }, digest));
        }
        for entry in manifest.entries() {
            if entry.is_index() {
                unread.push(entry.digest.to_string());
            } else if let Some(platform) = entry.platform() {
                found.push((Build::new(platform), entry.digest.to_string()));
            } else if entry.omits_platform() {
                fallback.get_or_insert(entry.digest.to_string());
            }
        }
        if found.len() > MOST_BUILDS {
            return Err(Error::BadAnswer("an index of over 64 platforms"));
        }
    }
    // Where no entry matches, runtimes take the first that has no platform, and no later one.
    if let Some(digest) = fallback {
        match describe(repository, &digest).await {
            Ok((platform, config)) if platform.is_stated() || found.is_empty() => {
                found.push((Build { config, ..Build::new(platform) }, digest));
            }
            Err(error) if !error.has_status(&[404]) => return Err(error),
            _ => {}
        }
    }
    match (found.is_empty(), unread.is_empty()) {
        (_, false) => Err(Error::BadAnswer("over 8 nested indexes")),
        (true, _) => Err(Error::BadAnswer("an image that names no platform")),
        _ => Ok(found),
    }
}

/// A digest's content never changes, so even a config that is too large is fetched only once.
async fn describe(repository: &Repository<'_>, digest: &str) -> Result<Described, Error> {
    let (url, known) = (repository.url("manifests", digest)?, &repository.shared.configs);
    if let Some(described) = known.get(&url) {
        return Ok(described);
    }
    let malformed = |why| Config::Malformed(format!("its config {why}"));
    let content = match repository.manifest(digest).await?.config {
        Some(config) => Some(repository.uncached("blobs", config.digest.as_ref()).await),
        None => None,
    };
    let described = match content {
        None => (Platform::default(), malformed("is missing")),
        Some(Err(error)) if error == TOO_LARGE => (Platform::default(), malformed("is over 4 MiB")),
        Some(content) => {
            let content = content?;
            let config = ImageConfig::parse(&content).map(Arc::new);
            let platform = manifest::platform_in_config(&content).unwrap_or_default();
            (platform, config.map_or_else(malformed, Config::Read))
        }
    };
    known.insert(url, described.clone());
    Ok(described)
}

//! Finds out which version of Kueue's API the cluster serves.

use std::time::Duration;

use anyhow::Result;
use kube::Client;
use tokio::time::timeout;

use crate::api::kinds::{Kind, KueueVersion};

const DEADLINE: Duration = Duration::from_secs(10);

/// A version of Kueue's API that has every kind that Tollgate needs.
pub struct KueueApi {
    pub version: KueueVersion,
    /// Whether it also has kinds that the embedded admitter's CRDs do not define.
    pub has_more_kinds: bool,
}

/// The preferred version of those that the cluster serves, if it serves any.
pub async fn kueue_api(client: &Client) -> Result<Option<KueueApi>> {
    for version in KueueVersion::BY_PREFERENCE {
        let group = version.api_version();
        let served = match timeout(DEADLINE, client.list_api_group_resources(&group)).await? {
            Ok(list) => Vec::from_iter(list.resources.into_iter().map(|it| it.kind)),
            Err(kube::Error::Api(status)) if status.code == 404 => continue,
            Err(error) => return Err(error.into()),
        };
        let name = |kind: Kind| kind.resource(version).kind;
        if Kind::OF_KUEUE.iter().all(|&it| it.may_be_absent() || served.contains(&name(it))) {
            let ours = Kind::OF_KUEUE.map(name);
            let has_more_kinds = served.iter().any(|it| !ours.contains(it));
            return Ok(Some(KueueApi { version, has_more_kinds }));
        }
    }
    Ok(None)
}

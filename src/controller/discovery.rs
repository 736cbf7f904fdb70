//! Finds out which version of Kueue's API the cluster serves, and whose CRDs those are.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::{Client, ResourceExt};
use tokio::time::{sleep, timeout};

use super::{Admitter, server::Health};
use crate::{
    api::{
        kinds::{KUEUE_GROUP, Kind, KueueVersion},
        names,
    },
    client::{Kubernetes, without_secrets},
};

const RETRY: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(10);

const BESIDE_KUEUE: &str = "Kueue's own CRDs are installed, and two admitters would hand out the same quota twice; \
    run without --admitter=embedded, or uninstall Kueue and apply config/embedded/crds";

enum Finding {
    Usable(KueueVersion),
    Absent,
    /// Only for the embedded admitter.
    RealKueue,
}

/// Waits for the API, since Kueue may well be installed after Tollgate.
pub(super) async fn wait(
    client: &Client,
    admitter: Admitter,
    health: &Health,
) -> Result<KueueVersion> {
    let mut reported = String::new();
    loop {
        let obstacle = match (look(client, admitter).await, admitter) {
            (Ok(Finding::Usable(version)), _) => return Ok(version),
            (Ok(Finding::RealKueue), _) => bail!(BESIDE_KUEUE),

            (Ok(Finding::Absent), Admitter::Embedded) => {
                "the embedded admitter's CRDs: apply config/embedded/crds".into()
            }
            (Ok(Finding::Absent), _) => {
                "Kueue's CRDs: install Kueue, or use --admitter=embedded".into()
            }
            (Err(error), _) => format!("the API server: {}", without_secrets(error.as_ref())),
        };
        if obstacle != reported {
            tracing::warn!(waiting_for = obstacle, "not ready");
            health.wait_for(obstacle.clone());
            reported = obstacle;
        }
        sleep(RETRY).await;
    }
}

/// Ends the process if what [`wait`] found stops being true. A restart then starts from scratch.
pub async fn guard(client: Client, admitter: Admitter, in_use: KueueVersion) -> Result<()> {
    let mut doubted = false;
    loop {
        sleep(RECHECK).await;
        let change = match look(&client, admitter).await {
            Ok(Finding::RealKueue) => bail!(BESIDE_KUEUE),
            Ok(Finding::Usable(found)) if found != in_use => {
                Some(format!("Kueue now serves {}; restarting to use it", found.name()))
            }
            Ok(Finding::Absent) => {
                Some(format!("the cluster no longer serves {}", in_use.api_version()))
            }
            // The watches already report an API server that does not answer.
            Ok(Finding::Usable(_)) | Err(_) => None,
        };
        // An API server that is starting lists no custom resources for a moment.
        match change {
            Some(change) if doubted => bail!(change),
            _ => doubted = change.is_some(),
        }
    }
}

/// `None` if the cluster serves no version of the API.
pub async fn served(client: &Client) -> Result<Option<KueueVersion>> {
    Ok(match look(client, Admitter::Kueue).await? {
        Finding::Usable(version) => Some(version),
        Finding::Absent | Finding::RealKueue => None,
    })
}

async fn look(client: &Client, admitter: Admitter) -> Result<Finding> {
    for kueue in KueueVersion::BY_PREFERENCE {
        let served =
            match timeout(DEADLINE, client.list_api_group_resources(&kueue.api_version())).await? {
                Ok(list) => list.resources,
                Err(kube::Error::Api(status)) if status.code == 404 => continue,
                Err(error) => return Err(error.into()),
            };
        let ours = Kind::OF_KUEUE.map(|it| (it, it.resource(kueue).kind));
        if !ours
            .iter()
            .all(|(kind, name)| kind.may_be_absent() || served.iter().any(|it| it.kind == *name))
        {
            continue;
        }
        if admitter == Admitter::Embedded {
            // Either sign alone would miss one set of CRDs applied over the other.
            let has_more_kinds =
                served.iter().any(|it| ours.iter().all(|(_, name)| it.kind != *name));
            let name = format!("workloads.{KUEUE_GROUP}");
            let crd = Kubernetes::new(client.clone(), kueue).object(
                Kind::CustomResourceDefinition,
                "",
                &name,
            );
            if has_more_kinds
                || crd.read(|it| Ok(it.labels().contains_key(names::EMBEDDED_CRD_LABEL))).await?
                    == Some(false)
            {
                return Ok(Finding::RealKueue);
            }
        }
        return Ok(Finding::Usable(kueue));
    }
    Ok(Finding::Absent)
}

//! Waits for Kueue's API, checks whose CRDs serve it, and ends the process if either changes.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::{Client, ResourceExt};
use tokio::time::sleep;

use super::{AdmitterKind, server::Readiness};
use crate::{
    api::{
        kinds::{KUEUE_GROUP, Kind, KueueVersion},
        names,
    },
    client::{Kubernetes, discovery::kueue_api, retry_after, without_secrets},
};

const RETRY: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_secs(15);

const BESIDE_KUEUE: &str = "Kueue's own CRDs are installed, and two admitters would hand out the same quota twice; \
    run without --admitter=embedded, or uninstall Kueue and apply config/embedded/crds";

enum Installation {
    Usable(KueueVersion),
    Absent,
    /// Only for the embedded admitter.
    RealKueue,
}

/// Waits for the API, since Kueue may well be installed after Tollgate.
pub async fn wait(
    client: &Client,
    admitter: AdmitterKind,
    health: &Readiness,
) -> Result<KueueVersion> {
    let mut reported = String::new();
    loop {
        let found = discover(client, admitter).await;
        let pause = found.as_ref().map_or_else(|it| retry_after(it.as_ref()), |_| RETRY);
        let obstacle = match (found, admitter) {
            (Ok(Installation::Usable(version)), _) => return Ok(version),
            (Ok(Installation::RealKueue), _) => bail!(BESIDE_KUEUE),
            (Ok(Installation::Absent), AdmitterKind::Embedded) => {
                "the embedded admitter's CRDs: apply config/embedded/crds".into()
            }
            (Ok(Installation::Absent), _) => {
                "Kueue's CRDs: install Kueue, or use --admitter=embedded".into()
            }
            (Err(error), _) => format!("the API server: {}", without_secrets(error.as_ref())),
        };
        if obstacle != reported {
            tracing::warn!(waiting_for = obstacle, "not ready");
            health.wait_for(obstacle.clone());
            reported = obstacle;
        }
        sleep(pause.max(RETRY)).await;
    }
}

/// Ends the process if what [`wait`] found stops being true. A restart then starts from scratch.
pub async fn exit_on_change(
    client: Client,
    admitter: AdmitterKind,
    in_use: KueueVersion,
) -> Result<()> {
    let mut was_changed = false;
    loop {
        sleep(RECHECK).await;
        let change = match discover(&client, admitter).await {
            Ok(Installation::RealKueue) => bail!(BESIDE_KUEUE),
            Ok(Installation::Usable(found)) if found != in_use => {
                Some(format!("Kueue now serves {}; restarting to use it", found.name()))
            }
            Ok(Installation::Absent) => {
                Some(format!("the cluster no longer serves {}", in_use.api_version()))
            }
            Ok(Installation::Usable(_)) => None,
            Err(error) => {
                let text = without_secrets(error.as_ref());
                tracing::warn!(error = text, "cannot check Kueue's API; retrying");
                sleep(retry_after(error.as_ref()).saturating_sub(RECHECK)).await;
                None
            }
        };
        // An API server that is starting lists no custom resources for a moment.
        match change {
            Some(change) if was_changed => bail!(change),
            _ => was_changed = change.is_some(),
        }
    }
}

async fn discover(client: &Client, admitter: AdmitterKind) -> Result<Installation> {
    let Some(api) = kueue_api(client).await? else { return Ok(Installation::Absent) };
    if admitter == AdmitterKind::Embedded {
        let kubernetes = Kubernetes::new(client.clone(), api.version);
        let name = format!("workloads.{KUEUE_GROUP}");
        let crd = kubernetes.object(Kind::CustomResourceDefinition, "", &name);
        let is_ours = crd.read(|it| Ok(it.labels().contains_key(names::EMBEDDED_CRD_LABEL)));
        // Either sign alone would miss one set of CRDs applied over the other.
        if api.has_more_kinds || is_ours.await? == Some(false) {
            return Ok(Installation::RealKueue);
        }
    }
    Ok(Installation::Usable(api.version))
}

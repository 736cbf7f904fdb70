//! Follows every bound pod, but only while something depends on the room that nodes have.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{task::JoinSet, time::timeout};

use super::{Cache, Context, alongside, watch};
use crate::{
    model::{BoundPod, Flavor, Pod, ReleasedPod, namespaced},
    placement::footprint,
};

/// Listing every pod again would cost more than watching them for this long.
const LINGER: Duration = Duration::from_secs(600);

pub(super) async fn follow(context: Arc<Context>) -> Result<()> {
    let cache = &context.cache;
    let is_needed = |it: &Cache| it.unplaced.is_any_overdue || it.fixed_pools().next().is_some();
    loop {
        cache.wait_for(is_needed).await;
        let mut tasks = JoinSet::new();
        watch::start(&context, &mut tasks, watch::bound_pods).await?;
        cache.update(|cache| {
            cache.cluster.occupancy.is_unknown = false;
            Vec::from_iter(cache.pods().cloned()).iter().for_each(|it| cache.note_incoming(it));
            cache.invalidate_verdicts();
        });
        let needless = async {
            loop {
                cache.wait_for(|it| !is_needed(it)).await;
                if timeout(LINGER, cache.wait_for(is_needed)).await.is_err() {
                    break;
                }
            }
        };
        alongside(&mut tasks, needless).await?;
        tasks.shutdown().await;
        cache.update(|cache| cache.cluster.occupancy.forget());
    }
}

impl Cache {
    pub fn fixed_pools(&self) -> impl Iterator<Item = &Flavor> {
        self.cluster.flavors.values().filter(|it| it.is_fixed_pool)
    }

    pub fn set_bound_pod(&mut self, key: &str, seen: Option<(BoundPod, Option<String>)>) {
        let (occupancy, (bound_pod, scheduler)) = (&self.cluster.occupancy, seen.unzip());
        match (occupancy.node_of(key), scheduler) {
            (None, Some(Some(name))) if !occupancy.is_unknown => self.unplaced.note_activity(&name),
            (Some(_), None) => self.unplaced.note_room(),
            _ => {}
        }
        let name = bound_pod.as_ref().map(|it| &it.node).or(self.cluster.occupancy.node_of(key));
        let node = name.and_then(|it| self.cluster.nodes.get(it));
        let matters =
            node.is_some_and(|node| self.fixed_pools().any(|it| it.includes(&node.labels)));
        let has_left = bound_pod.is_none();
        if self.cluster.occupancy.set_bound_pod(key, bound_pod) && matters {
            if has_left {
                self.reset_room_offers();
            }
            self.request_resync();
        }
    }

    /// A released pod counts against a pool until it is bound, or has been refused for a while.
    pub fn note_incoming(&mut self, pod: &Pod) {
        if self.cluster.occupancy.is_unknown {
            return;
        }
        let is_coming = self.pod(&pod.id).is_some()
            && pod.is_live()
            && pod.scheduling_gates.is_empty()
            && !self.unplaced.is_refused(&pod.id)
            && self.fixed_pools().any(|it| pod.released_towards.contains(&it.name));
        let incoming = is_coming.then(|| ReleasedPod {
            flavors: pod.released_towards.clone(),
            takes: footprint(&pod.template),
        });
        let key = namespaced(&pod.id.namespace, &pod.id.name);
        if self.cluster.occupancy.set_incoming(&key, incoming) && !is_coming {
            self.request_resync();
        }
    }
}

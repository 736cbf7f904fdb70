//! Connects pods to what is known about their images.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::mpsc;

use super::{Context, cache::Cache};
use crate::{compat::Image, model::Pod, registry};

const RENEWAL_PERIOD: Duration = Duration::from_secs(5);

/// `None` until every look-up has ended. Starts those that are missing, all at once.
pub fn of(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    if !pod.seeks_node() {
        return Some(vec![]);
    }
    let containers = pod.template.all_containers();
    let pulled: BTreeMap<_, _> =
        containers.map(|it| (&it.image, it.image_pull_policy != "Never")).collect();
    let images = pulled.into_iter().map(|(name, is_pulled)| {
        let platforms = if is_pulled {
            context.images.platforms(name)?
        } else {
            Err("with imagePullPolicy Never it does not come from a registry".into())
        };
        let spellings = if cache.specs.is_empty() { vec![] } else { registry::spellings(name) };
        let specs = cache.specs.values().filter(|it| it.applies_to(&spellings)).cloned().collect();
        Some(Image { name: name.clone(), platforms, specs })
    });
    images.collect::<Vec<_>>().into_iter().collect()
}

/// Wakes the pods of each image whose answer changes, and keeps their answers fresh.
pub async fn follow(
    context: Arc<Context>,
    mut changes: mpsc::UnboundedReceiver<String>,
) -> Result<()> {
    let mut renewals = tokio::time::interval(RENEWAL_PERIOD);
    loop {
        tokio::select! {
            Some(image) = changes.recv() => context.cache.update(|cache| {
                let uses_it = |pod: &&Arc<Pod>| pod.seeks_node() && pod.template.all_containers().any(|it| it.image == image);
                let mut pods: Vec<_> = cache.pods().filter(uses_it).cloned().collect();
                pods.sort_by_key(|it| (it.created, it.version));
                cache.wake(pods.iter().map(|it| it.id.clone()));
            }),
            _ = renewals.tick() => {
                let cache = context.cache.read();
                let containers = cache.pods().filter(|it| it.seeks_node()).flat_map(|it| it.template.all_containers());
                context.images.renew(&containers.map(|it| it.image.as_str()).collect());
            }
        }
    }
}

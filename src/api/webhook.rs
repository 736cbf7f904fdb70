//! Finding Kueue's webhooks for pods. Their names are the same however Kueue is installed.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{Decoded, section};
use crate::model::{LabelSelector, webhook::PodWebhook};

const MUTATING: &str = "mpod.kb.io";
const VALIDATING: &str = "vpod.kb.io";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Webhook {
    name: String,
    object_selector: LabelSelector,
    match_conditions: Vec<Named>,
    failure_policy: String,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// The one in a mutating or validating webhook configuration, if it has one.
pub fn decode(object: &DynamicObject) -> Decoded<Option<PodWebhook>> {
    let webhooks: Vec<Webhook> = section(object, "webhooks")?;
    let found = webhooks.into_iter().find(|it| it.name == MUTATING || it.name == VALIDATING);
    Ok(found.map(|webhook| PodWebhook {
        is_mutating: webhook.name == MUTATING,
        configuration: object.name_any(),
        name: webhook.name,
        expressions: webhook.object_selector.match_expressions,
        conditions: webhook.match_conditions.into_iter().map(|it| it.name).collect(),
        fails_closed: webhook.failure_policy != "Ignore",
    }))
}

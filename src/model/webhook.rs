//! Kueue's webhooks for pods.

use super::Requirement;

#[derive(Clone, Debug, Default)]
pub struct PodWebhook {
    pub is_mutating: bool,
    /// The name of the object that holds it.
    pub configuration: String,
    pub name: String,
    /// The `matchExpressions` of its object selector.
    pub expressions: Vec<Requirement>,
    /// The names of its `matchConditions`.
    pub conditions: Vec<String>,
    /// Whether a pod is refused if the webhook does not answer.
    pub fails_closed: bool,
}

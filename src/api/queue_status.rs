//! The status that the embedded admitter writes on queues.

use jiff::Timestamp;
use kube::api::DynamicObject;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{crds::conditions_schema, created, section};
use crate::{
    model::{Amounts, Condition, Quantity, QueueReport, condition},
    quota::QueueStatus,
};

/// How full the queue is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueStatusBody {
    #[schemars(schema_with = "conditions_schema")]
    conditions: Vec<Condition>,
    pending_workloads: i32,
    reserving_workloads: i32,
    admitted_workloads: i32,
    flavors_reservation: Vec<FlavorUsage>,
    flavors_usage: Vec<FlavorUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct FlavorUsage {
    name: String,
    resources: Vec<ResourceUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct ResourceUsage {
    name: String,
    total: Quantity,
}

/// A queue's status as last seen.
#[derive(Debug, Default)]
pub struct Observed {
    generation: Option<i64>,
    status: QueueStatusBody,
}

pub fn report(object: &DynamicObject) -> QueueReport {
    let status = Observed::of(object).status;
    let active = status.conditions.iter().find(|it| it.kind == condition::ACTIVE);
    let amounts = |flavor: &FlavorUsage| {
        flavor.resources.iter().map(|it| (it.name.clone(), it.total)).collect()
    };
    QueueReport {
        inactive: active.filter(|it| !it.holds()).map(|it| it.message.clone()),
        has_active_condition: active.is_some(),
        usage: status.flavors_reservation.iter().map(|it| (it.name.clone(), amounts(it))).collect(),
        created: created(&object.metadata),
    }
}

impl Observed {
    /// A status that we cannot read is simply replaced.
    pub fn of(object: &DynamicObject) -> Self {
        Self {
            generation: object.metadata.generation,
            status: section(object, "status").unwrap_or_default(),
        }
    }

    /// The status to write, unless it is there already.
    pub fn update(&self, wanted: QueueStatus, now: Timestamp) -> Option<QueueStatusBody> {
        let mut conditions = self.status.conditions.iter();
        let old = conditions.find(|it| it.kind == condition::ACTIVE && it.holds() == wanted.active);
        let since = old.map_or(now, |it| it.last_transition_time);
        let active =
            Condition::new(condition::ACTIVE, wanted.active, wanted.reason, &wanted.message, since);
        let flavor = |(name, amounts): (String, Amounts)| {
            let resources = amounts.into_iter().map(|(name, total)| ResourceUsage { name, total });
            FlavorUsage { name, resources: resources.collect() }
        };
        let usage: Vec<_> = wanted.usage.into_iter().map(flavor).collect();
        let status = QueueStatusBody {
            conditions: vec![Condition { observed_generation: self.generation, ..active }],
            pending_workloads: wanted.pending as i32,
            reserving_workloads: wanted.admitted as i32,
            admitted_workloads: wanted.admitted as i32,
            flavors_reservation: usage.clone(),
            flavors_usage: usage,
        };
        (status != self.status).then_some(status)
    }
}

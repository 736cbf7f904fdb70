//! Reading ProvisioningRequests, their configs and their AdmissionChecks.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{Decoded, controller, created, kinds::KUEUE_GROUP, section};
use crate::model::{
    Condition, condition,
    provisioning::{CONTROLLER, ProvisioningCheck, ProvisioningConfig, ProvisioningRequest},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

/// What is needed of the spec of a config or a request.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    provisioning_class_name: String,
    managed_resources: Vec<String>,
    pod_set_updates: PodSetUpdates,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSetUpdates {
    node_selector: Vec<Keyed>,
}

#[derive(Deserialize)]
struct Keyed {
    key: String,
}

/// `None` for the check of another controller.
pub fn decode_check(object: &DynamicObject) -> Decoded<Option<ProvisioningCheck>> {
    let (spec, status) = (&object.data["spec"], section::<Status>(object, "status")?);
    let parameters = &spec["parameters"];
    let is_config =
        parameters["apiGroup"] == KUEUE_GROUP && parameters["kind"] == "ProvisioningRequestConfig";
    Ok((spec["controllerName"] == CONTROLLER).then(|| ProvisioningCheck {
        name: object.name_any(),
        created: created(&object.metadata),
        config: parameters["name"].as_str().filter(|_| is_config).map(String::from),
        active: status.conditions.into_iter().find(|it| it.kind == condition::ACTIVE),
    }))
}

/// With its name.
pub fn decode_config(object: &DynamicObject) -> Decoded<(String, ProvisioningConfig)> {
    let spec: Spec = section(object, "spec")?;
    let config = ProvisioningConfig {
        managed_resources: spec.managed_resources,
        selector_keys: spec.pod_set_updates.node_selector.into_iter().map(|it| it.key).collect(),
    };
    Ok((object.name_any(), config))
}

pub fn decode_request(object: &DynamicObject) -> Decoded<ProvisioningRequest> {
    Ok(ProvisioningRequest {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        created: created(&object.metadata),
        class: section::<Spec>(object, "spec")?.provisioning_class_name,
        workload_uid: controller(object).map(|it| it.uid.clone()).unwrap_or_default(),
        is_answered: !section::<Status>(object, "status")?.conditions.is_empty(),
    })
}

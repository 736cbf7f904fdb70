//! Kueue's own configuration, and the schema of its Workloads.

#[cfg(test)]
mod section_tests;
mod sections;

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, de::Error};
use serde_json::Value;

use super::{Decoded, decode_at, kinds::KueueVersion};
use crate::model::{KueueConfiguration, WorkloadSchema};

pub const CONFIG_MAP: &str = "kueue-manager-config";
/// The key of that ConfigMap.
pub const FILE: &str = "controller_manager_config.yaml";
pub const WORKLOAD_CRD: &str = "workloads.kueue.x-k8s.io";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CustomLabel {
    name: String,
    source_kind: Option<String>,
    source_label_key: Option<String>,
    source_annotation_key: Option<String>,
}

/// Reads Kueue's ConfigMap.
pub fn decode(object: &DynamicObject) -> Decoded<KueueConfiguration> {
    let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
    Ok(KueueConfiguration { namespace, name, ..decode_file(&file_in(object)?)? })
}

/// The document of kind Configuration in Kueue's ConfigMap.
pub fn file_in(object: &DynamicObject) -> Decoded<Value> {
    let text = object.data["data"][FILE].as_str().unwrap_or("{}");
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(Error::custom)
}

/// Reads a bare document of kind Configuration.
pub fn decode_file(file: &Value) -> Decoded<KueueConfiguration> {
    let feature_gates: BTreeMap<String, bool> = setting(file, "featureGates")?;
    let mut labels_to_copy: Vec<String> = setting(file, "integrations.labelKeysToCopy")?;
    let mut annotations_to_copy = Vec::new();
    for label in setting::<Vec<CustomLabel>>(file, "metrics.customLabels")? {
        let is_used = feature_gates.get("CustomMetricLabels") == Some(&true)
            && label.source_kind.as_deref() == Some("Workload");
        match label.source_annotation_key {
            _ if !is_used => {}
            Some(key) => annotations_to_copy.push(key),
            None => labels_to_copy.push(label.source_label_key.unwrap_or(label.name)),
        }
    }
    let retention = "objectRetentionPolicies.workloads.afterDeactivatedByKueue";
    let mut configuration = KueueConfiguration {
        frameworks: setting(file, "integrations.frameworks")?,
        feature_gates,
        labels_to_copy,
        annotations_to_copy,
        managed_namespaces: setting(file, "managedJobsNamespaceSelector")?,
        retention_after_deactivation: setting(file, retention)?,
        ..KueueConfiguration::default()
    };
    sections::read(file, &mut configuration);
    Ok(configuration)
}

/// The value at a dotted path, or its default if it is absent or null.
fn setting<T: serde::de::DeserializeOwned + Default>(file: &Value, path: &str) -> Decoded<T> {
    let value = path.split('.').fold(file, |value, field| &value[field]);
    decode_at(path, value).map(Option::unwrap_or_default)
}

/// Reads the Workload CRD, in the version that Tollgate writes.
pub fn decode_schema(object: &DynamicObject) -> Decoded<WorkloadSchema> {
    let served = |version: KueueVersion| {
        let mut all = object.data["spec"]["versions"].as_array().into_iter().flatten();
        all.find(|it| it["name"] == version.name() && it["served"] == true)
    };
    let used = KueueVersion::BY_PREFERENCE.into_iter().find_map(served);
    let used = used.ok_or_else(|| Error::custom("it serves no version that Tollgate knows"))?;
    let spec = &used["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let keeps_unknown_fields = spec["x-kubernetes-preserve-unknown-fields"] == true;
    let pod_sets = &spec["properties"]["podSets"];
    let topology = &pod_sets["items"]["properties"]["topologyRequest"]["properties"];
    Ok(WorkloadSchema {
        most_pod_sets: decode_at("podSets.maxItems", &pod_sets["maxItems"])?,
        keeps_unknown_fields,
        has_time_limit: keeps_unknown_fields
            || spec["properties"]["maximumExecutionTimeSeconds"].is_object(),
        topology_request_fields: topology
            .as_object()
            .into_iter()
            .flat_map(|it| it.keys().cloned())
            .collect(),
        // That release gave the size of a slice a minimum.
        is_0_20_or_later: topology["podSetSliceSize"]["minimum"].is_number(),
    })
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;
    use crate::{
        api::{crds, object},
        model::{Kueue, fixtures::labels},
    };

    fn configuration(text: &str) -> Decoded<KueueConfiguration> {
        decode(&object(json!({"metadata": {}, "data": {"controller_manager_config.yaml": text}})))
    }

    #[test]
    fn the_settings_for_pods_are_read() {
        let read = configuration(
            "featureGates: {CustomMetricLabels: true}
integrations: {labelKeysToCopy: [team]}
managedJobsNamespaceSelector: {matchLabels: {batch: 'yes'}}
objectRetentionPolicies: {workloads: {afterDeactivatedByKueue: 1h30m}}
metrics:
  customLabels:
  - {name: cost, sourceKind: Workload}
  - {name: owner, sourceKind: Workload, sourceAnnotationKey: example.com/owner}
  - {name: of_a_queue}",
        )
        .unwrap();
        assert_eq!(read.labels_to_copy, ["team", "cost"]);
        assert_eq!(read.annotations_to_copy, ["example.com/owner"]);
        assert_eq!(read.retention_after_deactivation, Some(SignedDuration::from_mins(90)));
        assert!(!read.managed_namespaces.unwrap().matches(&labels("batch=no")));
    }

    #[test]
    fn an_empty_section_is_absent_and_a_wrong_one_is_named() {
        assert_eq!(
            configuration("integrations:\nmetrics:").unwrap(),
            KueueConfiguration::default()
        );
        let error = configuration("integrations: {labelKeysToCopy: team}").unwrap_err();
        assert!(error.to_string().starts_with("integrations.labelKeysToCopy"), "{error}");
    }

    #[test]
    fn limits_come_from_the_version_that_is_written() {
        let version = |name, served, most| {
            let spec = json!({"properties": {"podSets": {
                "maxItems": most,
                "items": {"properties": {"topologyRequest": {"properties": {"podSetSliceSize": {"minimum": 1}}}}},
            }}});
            json!({"name": name, "served": served, "schema": {"openAPIV3Schema": {"properties": {"spec": spec}}}})
        };
        let versions = [version("v1beta1", false, 8), version("v1beta2", true, 10)];
        let read = |crd| Kueue { schema: decode_schema(&object(crd)).ok(), ..Kueue::default() };
        let kueue = read(json!({"metadata": {}, "spec": {"versions": versions}}));
        assert_eq!((kueue.most_pod_sets(), kueue.has_time_limits()), (10, false));
        assert!(kueue.defaults_priority_class() && !kueue.has_topology_field("required"));

        let embedded = read(
            crds::all().into_iter().find(|it| it["metadata"]["name"] == WORKLOAD_CRD).unwrap(),
        );
        assert!(embedded.has_time_limits() && !embedded.defaults_priority_class());
    }
}

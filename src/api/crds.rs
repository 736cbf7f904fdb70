//! The embedded admitter's CRDs, generated from the wire types.
//!
//! Both API versions share one schema, so the API server converts between them without a webhook.
//! Unknown fields are kept, so that the admitter can refuse them by name and not ignore them.

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema,
    transform::RecursiveTransform,
};
use serde_json::{Value, json};

use super::{
    kinds::{KUEUE_GROUP, Kind, KueueVersion},
    names, queue, queue_status, workload,
};
use crate::model::Condition;

/// Keyed by type, so that several field managers can each own some conditions.
pub(super) fn conditions_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}

/// Rewrites one node into the subset of JSON Schema that Kubernetes calls structural.
fn make_structural(schema: &mut Schema) {
    let Some(node) = schema.as_object_mut() else { return };
    if let Some(Value::Array(types)) = node.get("type") {
        let main = types.iter().find(|it| *it != "null").cloned();
        node.insert("type".into(), main.into());
    }
    if node.get("additionalProperties") == Some(&Value::Bool(true)) {
        node.remove("additionalProperties");
        node.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    // Serde's fallbacks are for reading; as CRD defaults they would be written into every object.
    let fallbacks =
        [json!(null), json!(""), json!(0), json!([]), json!({}), json!(jiff::Timestamp::default())];
    if node.get("default").is_some_and(|it| fallbacks.contains(it)) {
        node.remove("default");
    }
    node.remove("title");
}

fn schema<T: JsonSchema>() -> Value {
    let settings =
        SchemaSettings::draft07().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let generator = settings.with_transform(RecursiveTransform(make_structural)).into_generator();
    generator.into_root_schema_for::<T>().into()
}

fn with_status<Spec: JsonSchema, Status: JsonSchema>() -> Value {
    json!({
        "type": "object",
        "properties": {"spec": schema::<Spec>(), "status": schema::<Status>()},
    })
}

fn column(name: &str, kind: &str, path: &str) -> Value {
    json!({"name": name, "type": kind, "jsonPath": path})
}

fn condition_column(name: &str) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type=='{name}')].status"))
}

fn queue_columns(first: Value) -> Vec<Value> {
    let pending = column("Pending Workloads", "integer", ".status.pendingWorkloads");
    let admitted = column("Admitted Workloads", "integer", ".status.admittedWorkloads");
    vec![first, condition_column("Active"), pending, admitted]
}

fn definition(kind: Kind, short_names: &[&str], root: Value, mut columns: Vec<Value>) -> Value {
    let resource = kind.resource(KueueVersion::V1beta2);
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    let versions = KueueVersion::BY_PREFERENCE.map(|version| {
        let mut served = json!({
            "name": version.name(),
            "served": true,
            "storage": version == KueueVersion::V1beta2,
            "schema": {"openAPIV3Schema": root},
            "additionalPrinterColumns": columns,
        });
        if root["properties"]["status"].is_object() {
            served["subresources"] = json!({"status": {}});
        }
        served
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{KUEUE_GROUP}", resource.plural),
            "labels": {names::EMBEDDED_CRD_LABEL: "true"},
        },
        "spec": {
            "group": KUEUE_GROUP,
            "scope": if matches!(kind, Kind::LocalQueue | Kind::Workload) { "Namespaced" } else { "Cluster" },
            "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": short_names},
            "versions": versions,
        },
    })
}

pub fn all() -> [Value; 5] {
    [
        definition(
            Kind::ClusterQueue,
            &["cq"],
            with_status::<queue::ClusterQueueSpec, queue_status::QueueStatusBody>(),
            queue_columns(column("Strategy", "string", ".spec.queueingStrategy")),
        ),
        definition(
            Kind::LocalQueue,
            &["lq", "queue", "queues"],
            with_status::<queue::LocalQueueSpec, queue_status::QueueStatusBody>(),
            queue_columns(column("ClusterQueue", "string", ".spec.clusterQueue")),
        ),
        definition(
            Kind::ResourceFlavor,
            &["rf", "flavor", "flavors"],
            json!({"type": "object", "properties": {"spec": schema::<queue::FlavorSpec>()}}),
            vec![],
        ),
        definition(
            Kind::Workload,
            &["wl"],
            with_status::<workload::WorkloadSpec, workload::WorkloadStatus>(),
            vec![
                column("Queue", "string", ".spec.queueName"),
                column("Reserved in", "string", ".status.admission.clusterQueue"),
                condition_column("Admitted"),
                condition_column("Finished"),
            ],
        ),
        definition(
            Kind::WorkloadPriorityClass,
            &["wpc"],
            schema::<queue::PriorityClassBody>(),
            vec![column("Value", "integer", ".value")],
        ),
    ]
}

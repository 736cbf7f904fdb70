//! Pods and jobs that are sent to the API server only as dry runs.

use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{Decoded, files::documents, kinds::KUEUE_GROUP, pod};

/// More than this many would each cost a dry run and a forecast.
const MOST_PODS: usize = 1000;

/// The pods, Jobs and Workloads in a file, and the kinds of its other objects.
pub fn pods(text: &str) -> Result<(Vec<Value>, Vec<String>), String> {
    let open = |document: Value| match (document["kind"].as_str(), document["items"].as_array()) {
        (Some(kind), Some(items)) if kind.ends_with("List") => items.clone(),
        _ => vec![document],
    };
    let objects = documents(text)?.into_iter().flat_map(open).filter(|it| !it.is_null());
    let (pods, others): (Vec<_>, Vec<_>) =
        objects.partition(|it| it["kind"] == "Pod" || is_job(it));
    let kinds = others.iter().map(|it| it["kind"].as_str().map(String::from));
    let mut kinds: Vec<_> = kinds.collect::<Option<_>>().ok_or("a document has no kind")?;
    kinds.dedup();
    let is_named =
        |pod: &Value| ["name", "generateName"].iter().any(|it| pod["metadata"][it].is_string());
    if pods.len() > MOST_PODS {
        return Err(format!("it holds over {MOST_PODS} pods"));
    }
    for object in &pods {
        let kind = object["kind"].as_str().unwrap_or_default();
        let list = match kind {
            "Job" => "spec.template.spec.containers",
            "Workload" => "spec.podSets",
            _ => "spec.containers",
        };
        if !is_named(object) {
            return Err(format!("a {kind} has no metadata.name"));
        } else if !list.split('.').fold(object, |it, field| &it[field]).is_array() {
            return Err(format!("a {kind} has no list {list}"));
        }
    }
    Ok((pods, kinds))
}

/// Other projects have kinds of these names too.
pub fn is_job(object: &Value) -> bool {
    let group = object["apiVersion"].as_str().and_then(|it| it.split_once('/')).map(|it| it.0);
    matches!(group.zip(object["kind"].as_str()), Some(("batch", "Job") | (KUEUE_GROUP, "Workload")))
}

/// The Workload that Kueue would make for a Job, without its metadata.
pub fn workload_of_job(job: &DynamicObject, queue: &str, priority: i32) -> Decoded<DynamicObject> {
    let (spec, template) = (&job.data["spec"], &job.data["spec"]["template"]);
    let parallelism = spec["parallelism"].as_i64().unwrap_or(1);
    let pod = json!({"metadata": {"annotations": template["metadata"]["annotations"]}, "spec": template["spec"]});
    let set = json!({
        "count": spec["completions"].as_i64().map_or(parallelism, |it| it.min(parallelism)),
        "template": template,
        "topologyRequest": pod::decode(&serde_json::from_value(pod)?)?.topology,
    });
    let spec = json!({"queueName": queue, "priority": priority, "podSets": [set]});
    serde_json::from_value(json!({"metadata": {}, "spec": spec}))
}

/// A pod with one queue label that any Pod Security level allows.
pub fn probe(label: &str) -> Value {
    let container = json!({
        "name": "probe",
        "image": "probe.invalid/none",
        "resources": {"limits": {"cpu": "1m", "memory": "1Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "tollgate-probe-", "labels": {label: "probe"}},
        "spec": {
            "containers": [container],
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str =
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\nspec:\n  containers:\n  - name: main\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = pods(POD).unwrap();
        for text in [
            POD.replace('\n', "\r\n"),
            format!("\u{feff}{POD}"),
            format!("# a pod\n---\n{POD}---\n# nothing\n"),
            json!({"kind": "List", "items": clean.0}).to_string(),
        ] {
            assert_eq!(pods(&text).unwrap(), clean, "{text:?}");
        }
    }

    #[test]
    fn a_file_mode_is_octal() {
        let (found, _) = pods(&format!("{POD}  mode: 0644\n")).unwrap();
        assert_eq!(found[0]["spec"]["mode"], 420);
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            (POD.replace("kind: Pod\n", ""), "no kind"),
            (POD.replace("  name: a", "  - a"), "metadata.name"),
            (POD.replace("containers", "container"), "spec.containers"),
            (POD.replace("  name: a", "  name: [a"), "line"),
            (format!("{POD}---\n").repeat(1001), "over 1000"),
        ] {
            let error = pods(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

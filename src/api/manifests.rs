//! Pods that are sent to the API server only as dry runs.

use serde_json::{Value, json};

use super::files::documents;

/// More than this many would each cost a dry run and a forecast.
const MOST_PODS: usize = 1000;

/// The pods in a file, and the kinds of its other objects.
pub fn pods(text: &str) -> Result<(Vec<Value>, Vec<String>), String> {
    let open = |document: Value| match (document["kind"].as_str(), document["items"].as_array()) {
        (Some(kind), Some(items)) if kind.ends_with("List") => items.clone(),
        _ => vec![document],
    };
    let objects = documents(text)?.into_iter().flat_map(open).filter(|it| !it.is_null());
    let (pods, others): (Vec<_>, Vec<_>) = objects.partition(|it| it["kind"] == "Pod");
    let kinds = others.iter().map(|it| it["kind"].as_str().map(String::from));
    let mut kinds: Vec<_> = kinds.collect::<Option<_>>().ok_or("a document has no kind")?;
    kinds.dedup();
    let is_named =
        |pod: &Value| ["name", "generateName"].iter().any(|it| pod["metadata"][it].is_string());
    if pods.len() > MOST_PODS {
        Err(format!("it holds over {MOST_PODS} pods"))
    } else if !pods.iter().all(is_named) {
        Err("a Pod has no metadata.name".into())
    } else if !pods.iter().all(|it| it["spec"]["containers"].is_array()) {
        Err("a Pod has no list spec.containers".into())
    } else {
        Ok((pods, kinds))
    }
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

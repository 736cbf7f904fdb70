//! A real trace and multiples of it, written out as scenarios.

use std::{collections::HashMap, fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};

const NODES: &str = "openb_node_list_all_node.csv";
const PODS: &str = "openb_pod_list_gpuspec33.csv";
/// How many GPUs of each model the trace's nodes have.
const MODELS: [(&str, usize); 7] = [
    ("G2", 4392),
    ("T4", 842),
    ("G3", 312),
    ("P100", 265),
    ("V100M32", 204),
    ("V100M16", 195),
    ("A10", 2),
];
const TEAMS: [&str; 4] = ["ls", "be", "burstable", "guaranteed"];
pub const FORMS: [&str; 3] = ["csv", "manifests", "backlog"];

pub fn is_in(folder: &Path) -> bool {
    folder.join(PODS).exists()
}

/// Repeats each row under new names.
fn multiplied(file: &Path, times: usize) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let (heading, rows) = text.split_once('\n').unwrap_or_default();
    let copies = rows.lines().flat_map(|row| (0..times).map(move |it| format!("c{it}-{row}\n")));
    Ok(format!("{heading}\n{}", copies.collect::<String>()))
}

/// `share` gives a team's quota in a model that has so many GPUs.
fn queues(share: impl Fn(usize) -> usize) -> Vec<Value> {
    let named = |kind: &str, name: &str, spec: Value| json!({"kind": kind, "metadata": {"name": name.to_lowercase()}, "spec": spec});
    let mut objects = vec![named("ResourceFlavor", "any", json!({}))];
    objects.extend(
        MODELS.map(|(it, _)| named("ResourceFlavor", it, json!({"nodeLabels": {"model": it}}))),
    );
    for team in TEAMS {
        let ample = json!([{"name": "cpu", "nominalQuota": "1M"}, {"name": "memory", "nominalQuota": "1Pi"}]);
        let quota = |gpus| json!([{"name": "nvidia.com/gpu", "nominalQuota": share(gpus)}]);
        let flavors =
            MODELS.map(|(it, gpus)| json!({"name": it.to_lowercase(), "resources": quota(gpus)}));
        let spec = json!({
            "cohortName": "all",
            "namespaceSelector": {},
            "preemption": {"reclaimWithinCohort": "Any"},
            "resourceGroups": [
                {"coveredResources": ["cpu", "memory"], "flavors": [{"name": "any", "resources": ample}]},
                {"coveredResources": ["nvidia.com/gpu"], "flavors": flavors},
            ],
        });
        objects.push(named("ClusterQueue", team, spec));
        objects.push(named("LocalQueue", team, json!({"clusterQueue": team})));
    }
    objects
}

/// The pod that the Simulation's columns make of a row.
fn manifest(row: &HashMap<String, String>) -> Result<Value> {
    let start = Some(&row["scheduled_time"]).filter(|it| !it.is_empty());
    let start: u64 = start.unwrap_or(&row["creation_time"]).parse()?;
    let annotations = json!({
        "tollgate.dev/submit-at": format!("{}s", row["creation_time"]),
        "tollgate.dev/run-for": format!("{}s", row["deletion_time"].parse::<u64>()? - start),
        "tollgate.dev/resubmit": "true",
    });
    let mut requests = json!({"cpu": format!("{}m", row["cpu_milli"]), "memory": format!("{}Mi", row["memory_mib"])});
    if row["num_gpu"] != "0" {
        requests["nvidia.com/gpu"] = json!(row["num_gpu"]);
    }
    let mut spec = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
    if !row["gpu_spec"].is_empty() {
        let rule = json!({"key": "model", "operator": "In", "values": Vec::from_iter(row["gpu_spec"].split('|'))});
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
        spec["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    }
    let labels = json!({"kueue.x-k8s.io/queue-name": row["qos"].to_lowercase()});
    let metadata = json!({"name": row["name"], "labels": labels, "annotations": annotations});
    Ok(json!({"kind": "Pod", "metadata": metadata, "spec": spec}))
}

fn documents(objects: impl IntoIterator<Item = Value>) -> String {
    objects.into_iter().map(|it| format!("---\n{it}\n")).collect()
}

/// Writes a folder for each of [`FORMS`]. In the first two the teams share all the GPUs. In the last
/// they have so few that pods wait for days.
pub fn write(from: &Path, times: usize, to: &Path) -> Result<()> {
    let (simulation, pods) = (include_str!("openb.yaml"), multiplied(&from.join(PODS), times)?);
    let only_nodes = simulation.split(&format!("  - file: {PODS}")).next().unwrap_or_default();
    let mut rows = csv::Reader::from_reader(pods.as_bytes());
    let manifests = rows.deserialize().map(|row| manifest(&row?)).collect::<Result<Vec<_>>>()?;
    let (all, few) = (queues(|gpus| gpus / TEAMS.len()), queues(|_| 3 * times));
    let manifests = documents(manifests);
    let parts = [
        (simulation, all.clone(), PODS, &pods),
        (only_nodes, all, "pods.yaml", &manifests),
        (simulation, few, PODS, &pods),
    ];
    for (form, (simulation, queues, file, text)) in FORMS.into_iter().zip(parts) {
        let folder = to.join(form);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(NODES), fs::read(from.join(NODES))?)?;
        fs::write(folder.join("cluster.yaml"), simulation.to_owned() + &documents(queues))?;
        fs::write(folder.join(file), text)?;
    }
    Ok(())
}

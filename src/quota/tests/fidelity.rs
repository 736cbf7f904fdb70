//! Replays what real Kueue 0.19.2 answered to hack/fidelity.py. docs/simulating.md has the counts,
//! and the seeds that differ.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::{
    api,
    model::{Amounts, Flavor, Labels, PodSet},
};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// One history of one seed.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scenario {
    seed: u32,
    configuration: Option<Value>,
    cohorts: BTreeMap<String, Value>,
    queues: Vec<Value>,
    /// Without these, each ClusterQueue has one of its own number.
    local_queues: Vec<Value>,
    /// The topology of each flavor.
    levels: BTreeMap<String, Vec<String>>,
    nodes: Vec<Value>,
    steps: Vec<Step>,
}

/// A Workload's number is that of the step that submits it.
#[derive(PartialEq, Deserialize)]
struct Step {
    submit: Option<Submission>,
    end: Option<usize>,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(PartialEq, Deserialize)]
struct Submission {
    queue: u32,
    priority: i32,
    sets: Vec<Value>,
}

/// Each list has an item for each pod set.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Answer {
    /// The flavors.
    admitted: BTreeMap<String, Vec<Vec<String>>>,
    /// This and the next are recorded only by the family that they matter to.
    charged: BTreeMap<String, Vec<Amounts>>,
    /// How many pods go to each domain, by its lowest label.
    placed: BTreeMap<String, Vec<BTreeMap<String, i32>>>,
    preempted: BTreeSet<usize>,
}

impl Answer {
    fn admit(&mut self, number: usize, admission: &Admission) {
        let (number, sets) = (number.to_string(), admission.assignments.iter());
        let flavors = sets.clone().map(|it| it.usage.keys().cloned().collect());
        self.admitted.insert(number.clone(), flavors.collect());
        let charges = sets
            .clone()
            .map(|it| it.usage.values().flatten().map(|(name, it)| (name.clone(), *it)).collect());
        self.charged.insert(number.clone(), charges.collect());
        let lowest = |(labels, count): &(Labels, i32)| {
            (labels.get(HOSTNAME).unwrap_or_else(|| &labels["rack"]).clone(), *count)
        };
        self.placed
            .insert(number, sets.map(|it| it.domains.iter().map(lowest).collect()).collect());
    }

    fn agrees_with(&self, kueues: &Self) -> bool {
        (&self.admitted, &self.preempted) == (&kueues.admitted, &kueues.preempted)
            && (kueues.charged.is_empty() || self.charged == kueues.charged)
            && (kueues.placed.is_empty() || self.placed == kueues.placed)
    }
}

/// The histories of each seed.
fn runs(family: &str) -> BTreeMap<u32, Vec<Scenario>> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    let text = std::fs::read_to_string(format!("tests/data/kueue-answers/{family}.jsonl")).unwrap();
    for line in text.lines() {
        let scenario: Scenario = serde_json::from_str(line).unwrap();
        runs.entry(scenario.seed).or_default().push(scenario);
    }
    assert_eq!(runs.len(), if family == "flat" { 240 } else { 60 });
    runs
}

const BY_CHANCE: [u32; 6] = [22, 31, 114, 136, 218, 230];
const BY_CYCLING: [u32; 3] = [31, 114, 136];
const TAKEN_TO_FIT: u32 = 236;
const BY_MEMORY: [u32; 7] = [69, 80, 138, 143, 162, 189, 238];

#[test]
fn where_chance_is_blamed_kueue_has_disagreed_with_itself() {
    let varies = |runs: &[Scenario]| runs.iter().any(|it| it.steps != runs[0].steps);
    let seeds = runs("flat").into_iter().filter(|it| varies(&it.1)).map(|it| it.0);
    assert_eq!(Vec::from_iter(seeds), BY_CHANCE);
}

fn named(name: impl ToString, spec: &Value) -> DynamicObject {
    api::object(json!({"metadata": {"name": name.to_string(), "namespace": "ns"}, "spec": spec}))
}

fn cluster_of(scenario: &Scenario) -> Cluster {
    let mut cluster = Cluster { namespaces: cluster().namespaces, ..Cluster::default() };
    cluster.kueue.configuration =
        scenario.configuration.as_ref().map(|it| api::kueue_config::decode_file(it).unwrap());
    for (name, spec) in &scenario.cohorts {
        cluster
            .cohorts
            .insert(name.clone(), api::queue::decode_cohort(&named(name, spec)).unwrap());
    }
    for (number, spec) in scenario.queues.iter().enumerate() {
        let mut queue = api::queue::decode_cluster_queue(&named(number, spec)).unwrap();
        queue.namespace_selector = Some(LabelSelector::default());
        for name in queue.quotas().map(|it| &it.flavor) {
            let key = if name.starts_with("gpu") { "gpu" } else { "tier" };
            let node_labels = labels(&format!("{key}={name}"));
            let topology = scenario.levels.get(name).filter(|it| !it.is_empty());
            cluster.topologies.extend(topology.map(|it| (name.clone(), it.clone())));
            let topology = topology.map(|_| name.clone());
            let flavor = Flavor { name: name.clone(), node_labels, topology, ..Flavor::default() };
            cluster.flavors.insert(name.clone(), flavor);
        }
        add_queue(&mut cluster, queue);
    }
    for (number, spec) in scenario.local_queues.iter().enumerate() {
        let mut spec = spec.clone();
        spec["clusterQueue"] = json!(spec["clusterQueue"].to_string());
        let queue = api::queue::decode_local_queue(&named(number, &spec)).unwrap();
        cluster.local_queues.insert(format!("ns/{number}"), queue);
    }
    for node in &scenario.nodes {
        let mut metadata = json!({"name": node["name"], "labels": node["labels"]});
        metadata["labels"][HOSTNAME] = node["name"].clone();
        let object = json!({"metadata": metadata, "status": {"allocatable": node["allocatable"]}});
        let node = api::node::decode(&api::object(object)).unwrap();
        cluster.nodes.insert(node.name.clone(), node);
    }
    cluster
}

fn workload_of(number: usize, wanted: &Submission) -> Workload {
    let set = |(index, set): (usize, &Value)| {
        let mut template = template("");
        template.containers[0].resources.requests =
            Deserialize::deserialize(&set["requests"]).unwrap();
        template.node_selector.extend(set["tier"].as_str().map(|it| ("tier".into(), it.into())));
        let count = set["count"].as_i64().unwrap() as i32;
        let topology = Deserialize::deserialize(&set["topology"]).unwrap();
        PodSet { name: index.to_string(), count, topology, ..PodSet::single(template) }
    };
    Workload {
        queue: wanted.queue.to_string(),
        pod_sets: Vec::from_iter(wanted.sets.iter().enumerate().map(set)).into(),
        ..waiting(&number.to_string(), "", wanted.priority, number as i64)
    }
}

/// Whether `play` answers every step as Kueue did in this history.
fn repeats(scenario: &Scenario, mut play: impl FnMut(usize, &Step) -> Answer) -> bool {
    scenario.steps.iter().enumerate().all(|(number, step)| {
        let (ours, kueues) = (play(number, step), &step.answer);
        if !ours.agrees_with(kueues) {
            println!("seed {}, step {number}: ours {ours:?}, Kueue's {kueues:?}", scenario.seed);
        }
        ours.agrees_with(kueues)
    })
}

/// The seeds for which none of Kueue's histories is repeated.
fn differences(family: &str, is_repeated: fn(&Scenario) -> bool) -> Vec<u32> {
    runs(family).into_iter().filter(|it| !it.1.iter().any(is_repeated)).map(|it| it.0).collect()
}

fn by_the_simulator(scenario: &Scenario) -> bool {
    let cluster = cluster_of(scenario);
    let mut admitter = Admitter::new(Rules::Kueue, &cluster);
    repeats(scenario, |number, step| {
        if let Some(workload) = step.submit.as_ref().map(|it| workload_of(number, it)) {
            // A queue whose cohorts form a cycle takes nothing.
            let request = admitter.request_for(&cluster, &workload);
            request.into_iter().for_each(|it| admitter.enqueue(number, it, workload.created));
        }
        if let Some(ended) = step.end {
            admitter.release(ended);
        }
        let mut answer = Answer::default();
        for action in admitter.schedule(at(number as i64)) {
            match action {
                AdmitterAction::Admit(id, assignment) => {
                    answer.admit(id, &admitter.admission(&assignment))
                }
                AdmitterAction::Preempt { victim, .. } => _ = answer.preempted.insert(victim),
            }
        }
        answer
    })
}

#[test]
fn flat_cohorts_are_simulated_as_kueue_ran_them() {
    assert_eq!(differences("flat", by_the_simulator), [31, 136]);
}

#[test]
fn cohort_trees_are_simulated_as_kueue_ran_them() {
    assert_eq!(differences("trees", by_the_simulator), [0; 0]);
}

#[test]
fn fair_sharing_is_simulated_as_kueue_ran_it() {
    assert_eq!(differences("weights", by_the_simulator), [34]);
}

#[test]
fn admission_fair_sharing_is_simulated_as_kueue_ran_it() {
    assert_eq!(differences("usage", by_the_simulator), [0; 0]);
}

#[test]
fn transformations_are_simulated_as_kueue_ran_them() {
    assert_eq!(differences("transformations", by_the_simulator), [21]);
}

#[test]
fn topologies_are_simulated_as_kueue_ran_them() {
    assert_eq!(differences("topology", by_the_simulator), [0; 0]);
}

#[test]
fn as_the_controller_runs_it_the_admitter_answers_as_kueue_did() {
    let found = differences("flat", |scenario| {
        let (cluster, mut all) = (&cluster_of(scenario), Vec::new());
        repeats(scenario, |number, step| {
            all.extend(step.submit.as_ref().map(|it| workload_of(number, it)));
            all.retain(|it| it.name.parse().ok() != step.end);
            let mut answer = Answer::default();
            for (name, decision) in run_to_rest(cluster, &mut all, number as i64) {
                match decision {
                    Decision::Admit(admission) => answer.admit(name.parse().unwrap(), &admission),
                    Decision::Evict { .. } => _ = answer.preempted.insert(name.parse().unwrap()),
                    Decision::Explain(_) => {}
                }
            }
            answer
        })
    });
    let expected = BY_MEMORY.into_iter().chain([TAKEN_TO_FIT]).chain(BY_CYCLING);
    assert_eq!(BTreeSet::from_iter(found), expected.collect());
}

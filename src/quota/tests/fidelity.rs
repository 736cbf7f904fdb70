//! Replays what real Kueue 0.19.2 answered to hack/fidelity.py. docs/simulating.md explains each seed
//! that differs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::{
    api,
    model::{Flavor, PodSet},
};

#[derive(Deserialize)]
struct Scenario {
    seed: u32,
    queues: Vec<Value>,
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

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Answer {
    /// The flavors of each pod set.
    admitted: BTreeMap<String, Vec<Vec<String>>>,
    preempted: BTreeSet<usize>,
}

impl Answer {
    fn admit(&mut self, number: usize, admission: &Admission) {
        let flavors = admission.assignments.iter().map(|it| it.usage.keys().cloned().collect());
        self.admitted.insert(number.to_string(), flavors.collect());
    }
}

/// By seed.
fn runs() -> BTreeMap<u32, Vec<Scenario>> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for line in std::fs::read_to_string("tests/data/kueue-answers/flat.jsonl").unwrap().lines() {
        let scenario: Scenario = serde_json::from_str(line).unwrap();
        runs.entry(scenario.seed).or_default().push(scenario);
    }
    assert_eq!(runs.len(), 240);
    runs
}

const BY_CHANCE: [u32; 6] = [22, 31, 114, 136, 218, 230];
const TAKEN_TO_FIT: u32 = 236;
const BY_MEMORY: [u32; 7] = [69, 80, 138, 143, 162, 189, 238];

#[test]
fn where_chance_is_blamed_kueue_has_disagreed_with_itself() {
    let varies = |runs: &[Scenario]| runs.iter().any(|it| it.steps != runs[0].steps);
    let seeds = runs().into_iter().filter(|it| varies(&it.1)).map(|it| it.0);
    assert_eq!(Vec::from_iter(seeds), BY_CHANCE);
}

fn cluster_of(scenario: &Scenario) -> Cluster {
    let mut cluster = Cluster { namespaces: cluster().namespaces, ..Cluster::default() };
    for (number, spec) in scenario.queues.iter().enumerate() {
        let name = number.to_string();
        let object = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}));
        let mut queue = api::queue::decode_cluster_queue(&object.unwrap()).unwrap();
        queue.namespace_selector = Some(LabelSelector::default());
        for name in queue.quotas().map(|it| &it.flavor) {
            let key = if name.starts_with("gpu") { "gpu" } else { "tier" };
            let node_labels = labels(&format!("{key}={name}"));
            let flavor = Flavor { name: name.clone(), node_labels, ..Flavor::default() };
            cluster.flavors.insert(name.clone(), flavor);
        }
        add_queue(&mut cluster, queue);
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
        PodSet { name: index.to_string(), count, ..PodSet::single(template) }
    };
    Workload {
        queue: wanted.queue.to_string(),
        pod_sets: wanted.sets.iter().enumerate().map(set).collect(),
        ..waiting(&number.to_string(), "", wanted.priority, number as i64)
    }
}

/// The seeds for which `player` answers any step otherwise than Kueue did in its first run.
fn differences<P: FnMut(&Cluster, usize, &Step) -> Answer>(
    player: impl Fn(&Cluster) -> P,
) -> Vec<u32> {
    let differs = |scenario: &&Scenario| {
        let (seed, cluster) = (scenario.seed, cluster_of(scenario));
        let mut play = player(&cluster);
        scenario.steps.iter().enumerate().any(|(number, step)| {
            let (ours, kueues) = (play(&cluster, number, step), &step.answer);
            if ours != *kueues {
                println!("seed {seed}, step {number}: ours {ours:?}, Kueue's {kueues:?}");
            }
            ours != *kueues
        })
    };
    runs().values().map(|it| &it[0]).filter(differs).map(|it| it.seed).collect()
}

#[test]
fn as_the_simulator_runs_it_the_admitter_answers_as_kueue_did() {
    let found = differences(|cluster| {
        let mut admitter = Admitter::new(cluster);
        move |cluster: &Cluster, number, step: &Step| {
            if let Some(workload) = step.submit.as_ref().map(|it| workload_of(number, it)) {
                let queue = cluster_queue_for(cluster, &workload).unwrap();
                let request = admitter.request_of(cluster, queue, &workload);
                admitter.enqueue(number, request, workload.created);
            }
            step.end.into_iter().for_each(|it| admitter.release(it));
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
        }
    });
    assert_eq!(found, [&BY_CHANCE[..], &[TAKEN_TO_FIT]].concat());
}

#[test]
fn as_the_controller_runs_it_the_admitter_answers_as_kueue_did() {
    let found = differences(|_| {
        let mut all = Vec::new();
        move |cluster: &Cluster, number, step: &Step| {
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
        }
    });
    let expected = BY_CHANCE.into_iter().chain([TAKEN_TO_FIT]).chain(BY_MEMORY);
    assert_eq!(BTreeSet::from_iter(found), expected.collect());
}

//! kube-scheduler's extender protocol, in the form that sends nodes by name.

use std::{borrow::Cow, collections::BTreeMap};

use kube::api::DynamicObject;
use serde::{Deserialize, Serialize, de::Error};
use serde_json::{Value, json};

use super::{Decoded, pod};
use crate::{model::Pod, placement::NodeScores};

/// The protocol's highest score. The lowest is zero.
const TOP_SCORE: i128 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Filter,
    Prioritize,
    /// Without it, the scheduler would evict pods from a node that cannot run the preemptor.
    Preempt,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderArgs<'a> {
    pod: DynamicObject,
    #[serde(borrow)]
    node_names: Option<Vec<NodeName<'a>>>,
    node_name_to_meta_victims: Option<BTreeMap<String, Value>>,
}

/// Serde borrows a `Cow` only where it is a field of its own.
#[derive(Deserialize)]
struct NodeName<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct FilterResult<'a> {
    node_names: Vec<&'a str>,
    /// Unresolvable, as no preemption would help.
    failed_and_unresolvable_nodes: BTreeMap<&'a str, &'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct HostPriority<'a> {
    host: &'a str,
    score: i128,
}

pub struct Call<'a> {
    pub pod: Pod,
    verb: Verb,
    nodes: Vec<NodeName<'a>>,
    victims: BTreeMap<String, Value>,
}

impl<'a> Call<'a> {
    pub fn read(verb: Verb, body: &'a [u8]) -> Decoded<Self> {
        let ExtenderArgs { pod, node_names, node_name_to_meta_victims: victims } =
            serde_json::from_slice(body)?;
        let nodes = match (verb, &victims) {
            (Verb::Preempt, Some(all)) => {
                all.keys().map(|it| NodeName(it.clone().into())).collect()
            }
            _ => node_names.ok_or_else(|| {
                Error::custom("it names no nodes; set nodeCacheCapable: true for this extender")
            })?,
        };
        Ok(Self { pod: pod::decode(&pod)?, verb, nodes, victims: victims.unwrap_or_default() })
    }

    pub fn is_refused_by(&self, node_scores: &NodeScores) -> bool {
        self.nodes.iter().all(|it| node_scores.score(&it.0).is_err())
    }

    /// Without scores, every node passes and gets the same priority.
    pub fn answer(&self, node_scores: Option<&NodeScores>) -> Decoded<Vec<u8>> {
        let rate = |node| node_scores.map_or(Ok(0), |it| it.score(node));
        let rated = self.nodes.iter().map(|it| (&*it.0, rate(&it.0)));
        match self.verb {
            Verb::Filter => {
                let mut answer = FilterResult::default();
                for (node, score) in rated {
                    match score {
                        Ok(_) => answer.node_names.push(node),
                        Err(why) => drop(answer.failed_and_unresolvable_nodes.insert(node, why)),
                    }
                }
                serde_json::to_vec(&answer)
            }
            Verb::Prioritize => {
                let weights = rated.filter_map(|(node, it)| Some((node, i128::from(it.ok()?))));
                serde_json::to_vec(&scores(&weights.collect::<Vec<_>>()))
            }
            Verb::Preempt => {
                let kept: BTreeMap<_, _> =
                    self.victims.iter().filter(|it| rate(it.0).is_ok()).collect();
                serde_json::to_vec(&json!({"NodeNameToMetaVictims": kept}))
            }
        }
    }
}

/// A spec's weights have no fixed range, so they are scaled to the protocol's.
fn scores<'a>(weights: &[(&'a str, i128)]) -> Vec<HostPriority<'a>> {
    let all = || weights.iter().map(|it| it.1);
    let (least, most) = (all().min().unwrap_or(0), all().max().unwrap_or(0));
    let score = |weight| (weight - least) * TOP_SCORE / (most - least).max(1);
    weights.iter().map(|&(host, weight)| HostPriority { host, score: score(weight) }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        compat::Image,
        model::fixtures::*,
        placement::{ClusterSnapshot, NodeEvaluator},
    };

    fn answer(verb: Verb, mut arguments: Value) -> Decoded<Value> {
        let cluster = cluster().node("x86", "amd64", "", "").node("arm", "arm64", "", "");
        let images = [Image::built_for("amd64")];
        let node_scores =
            NodeEvaluator::new(ClusterSnapshot::of(&cluster), &template(""), &images).node_scores();
        arguments["Pod"] = json!({"metadata": {"name": "a"}});
        let body = arguments.to_string();
        serde_json::from_slice(&Call::read(verb, body.as_bytes())?.answer(Some(&node_scores))?)
    }

    #[test]
    fn a_filter_call_gets_a_reason_for_each_node_that_is_refused() {
        let expected = json!({"NodeNames": ["x86"], "FailedAndUnresolvableNodes": {
            "arm": "image \"app\" is built for linux/amd64, not linux/arm64",
            "new": "node(s) are not yet known to Tollgate",
        }});
        let request = json!({"Nodes": null, "NodeNames": ["x86", "arm", "new"]});
        assert_eq!(answer(Verb::Filter, request).unwrap(), expected);
        let error = answer(Verb::Filter, json!({"Nodes": {"items": []}})).unwrap_err();
        assert!(error.to_string().contains("nodeCacheCapable"));
    }

    #[test]
    fn victims_on_a_node_that_cannot_run_the_preemptor_are_spared() {
        let victims = json!({"Pods": [{"UID": "u"}], "NumPDBViolations": 0});
        let on_both = json!({"NodeNameToMetaVictims": {"x86": victims, "arm": victims}});
        assert_eq!(
            answer(Verb::Preempt, on_both).unwrap(),
            json!({"NodeNameToMetaVictims": {"x86": victims}})
        );
    }

    #[test]
    fn any_weights_become_scores_from_0_to_10() {
        for (weights, expected) in
            [([1, 2, 3], [0, 5, 10]), ([7, 7, 7], [0, 0, 0]), ([i64::MIN, 0, i64::MAX], [0, 5, 10])]
        {
            let scored = scores(&weights.map(|it| ("", it.into())));
            assert_eq!(scored.iter().map(|it| it.score).collect::<Vec<_>>(), expected);
        }
    }
}

//! Reading the labels and annotations of Kueue's that a pod can have.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};

use super::{is_true, names};
use crate::model::{Membership, PodOptions, Topology, distribution::Distribution, is_object_name};

const PREFIX: &str = "kueue.x-k8s.io/";
const PROVISIONING_PREFIX: &str = "provreq.kueue.x-k8s.io/";
const MOST_NAME_BYTES: usize = 253;
const MOST_GATE_BYTES: usize = 63;
const MOST_CHARACTERS_QUOTED: usize = 40;

/// Every label that is read here, that Kueue's own controllers read, or that is written on a pod.
const LABELS: [&str; 13] = [
    "cluster-queue-name",
    "local-queue-name",
    "managed",
    "max-exec-time-seconds",
    "multikueue-origin",
    "multikueue-worker-workload-pod",
    "pod-group-name",
    "pod-group-pod-index",
    "podset",
    "prebuilt-workload-name",
    "priority-class",
    "queue-name",
    "tas",
];

/// The same for annotations.
const ANNOTATIONS: [&str; 22] = [
    "admission-gated-by",
    "pod-group-fast-admission",
    "pod-group-max-not-ready-count",
    "pod-group-name",
    "pod-group-pod-index-label",
    "pod-group-serving",
    "pod-group-total-count",
    "pod-index-offset",
    "pod-suspending-parent",
    "podset-group-name",
    "podset-preferred-topology",
    "podset-required-topology",
    "podset-slice-required-topology",
    "podset-slice-required-topology-constraints",
    "podset-slice-size",
    "podset-unconstrained-topology",
    "prebuilt-workload-name",
    "retriable-in-group",
    "role-hash",
    "safe-to-forcefully-delete",
    "wait-for-pods-ready",
    "workload",
];

#[derive(Default)]
pub(super) struct KueueMetadata {
    pub group: Option<Membership>,
    pub topology: Option<Box<Topology>>,
    pub options: Option<Box<PodOptions>>,
}

pub(super) fn decode(object: &DynamicObject) -> KueueMetadata {
    let mut reader = Reader { object, invalid: None, ignored: unknown_keys(object) };
    let run_for = object.annotations().get(names::RUN_FOR_ANNOTATION);
    if let Some(text) = run_for.filter(|it| it.parse::<Distribution>().is_err()) {
        let (key, text) = (names::RUN_FOR_ANNOTATION, quoted(text));
        reader.ignored.push(format!("{key} is {text}, and must be a duration such as 90m or 2d"));
    }
    let (group, topology) = (reader.membership(), reader.topology().boxed());
    let options = reader.options(group.is_some());
    KueueMetadata {
        group,
        topology,
        options: (options != PodOptions::default()).then(|| options.into()),
    }
}

pub fn is_kueues_annotation(key: &str) -> bool {
    key.strip_prefix(PREFIX).is_some_and(|it| ANNOTATIONS.contains(&it))
}

fn unknown_keys(object: &DynamicObject) -> Vec<String> {
    let (labels, annotations) = (("a label", &LABELS[..]), ("an annotation", &ANNOTATIONS[..]));
    let mut found = Vec::new();
    for (keys, (kind, known), (other_kind, other)) in [
        (object.labels().keys(), labels, annotations),
        (object.annotations().keys(), annotations, labels),
    ] {
        for name in keys.filter_map(|it| it.strip_prefix(PREFIX)).filter(|it| !known.contains(it)) {
            found.push(if other.contains(&name) {
                format!("{PREFIX}{name} is {kind} here, and counts only as {other_kind}")
            } else {
                format!("{PREFIX}{name} is not {kind} that Tollgate reads")
            });
        }
    }
    found
}

fn quoted(value: &str) -> String {
    format!("{:?}", String::from_iter(value.chars().take(MOST_CHARACTERS_QUOTED)))
}

struct Reader<'a> {
    object: &'a DynamicObject,
    invalid: Option<String>,
    ignored: Vec<String>,
}

impl<'a> Reader<'a> {
    fn label(&self, name: &str) -> Option<&'a str> {
        let mut all = self.object.labels().iter();
        all.find(|(key, _)| key.strip_prefix(PREFIX) == Some(name)).map(|it| it.1.as_str())
    }

    fn annotation(&self, name: &str) -> Option<&'a str> {
        let mut all = self.object.annotations().iter();
        all.find(|(key, _)| key.strip_prefix(PREFIX) == Some(name)).map(|it| it.1.as_str())
    }

    /// For a value that the pod must not run without.
    fn require<T>(
        &mut self,
        (name, expected): (&str, &str),
        text: Option<&'a str>,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = parse(text?.trim());
        if value.is_none() {
            self.invalid =
                Some(format!("{PREFIX}{name} is {}, and must be {expected}", quoted(text?)));
        }
        value
    }

    /// For a value that the pod can do without.
    fn accept<T>(
        &mut self,
        (name, expected): (&str, &str),
        text: Option<&'a str>,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Option<T> {
        let value = parse(text?.trim());
        if value.is_none() {
            self.ignored
                .push(format!("{PREFIX}{name} is {}, which is not {expected}", quoted(text?)));
        }
        value
    }

    fn flag(&mut self, name: &str) -> Option<bool> {
        let parse = |it: &str| it.to_ascii_lowercase().parse().ok();
        self.accept((name, "true or false"), self.annotation(name), parse)
    }

    fn count(&mut self, name: &str, text: Option<&'a str>) -> Option<usize> {
        self.accept((name, "a whole number"), text, |it| it.parse().ok())
    }

    fn positive(&mut self, name: &str, text: Option<&'a str>) -> Option<i32> {
        self.require((name, "a whole number above 0"), text, |it| {
            it.parse().ok().filter(|it| *it > 0)
        })
    }

    /// As in Kueue, the annotation wins. It may hold any text, and ends up in labels and URLs.
    fn object_name(&mut self, name: &str) -> Option<String> {
        let Some(text) = self.annotation(name).filter(|it| !it.is_empty()) else {
            return self.label(name).filter(|it| !it.is_empty()).map(String::from);
        };
        let parse =
            |it: &str| (is_object_name(it) && it.len() <= MOST_NAME_BYTES).then(|| it.into());
        self.require((name, "the name of an object"), Some(text), parse)
    }

    /// Kueue's webhook would refuse the Workload for any other value.
    fn admission_gates(&mut self) -> Option<String> {
        let name = "admission-gated-by";
        let is_gate = |gate: &str| {
            let is_in_path =
                |it: char| it.is_ascii_alphanumeric() || "/-._~%!$&'()*+;=:".contains(it);
            gate.len() <= MOST_GATE_BYTES
                && gate.split_once('/').is_some_and(|(domain, path)| {
                    is_object_name(domain) && !path.is_empty() && path.chars().all(is_in_path)
                })
        };
        let parse = |text: &str| {
            let mut seen = BTreeSet::new();
            let mut gates = text.split(',').map(str::trim);
            gates.all(|it| is_gate(it) && seen.insert(it)).then(|| text.into())
        };
        let expected = "different names such as example.com/gate, with commas between them";
        self.require((name, expected), self.annotation(name).filter(|it| !it.is_empty()), parse)
    }

    fn membership(&mut self) -> Option<Membership> {
        let total = self.annotation("pod-group-total-count").map(String::from);
        let mut name = self.object_name("pod-group-name");
        // The size of a native gang is in another object, so the pod has to repeat it.
        match (native_gang(self.object), &name, &total) {
            (Some(gang), None, Some(_)) => name = Some(gang),
            (Some(gang), None, None) => self.ignored.push(format!(
                "The pods of scheduling group {} get quota one by one, so two such groups can block each other. To queue them together, give each the annotation {}",
                quoted(&gang),
                names::GROUP_TOTAL_ANNOTATION
            )),
            _ => {}
        }
        (name.is_some() || total.is_some())
            .then(|| Membership { name: name.unwrap_or_default(), total })
    }

    fn topology(&mut self) -> Topology {
        let level = |name| self.annotation(name).map(String::from);
        let (required, preferred) =
            (level("podset-required-topology"), level("podset-preferred-topology"));
        let (group, slice_level) =
            (level("podset-group-name"), level("podset-slice-required-topology"));
        let has_level = required.is_some() || preferred.is_some();
        if required.is_some() && preferred.is_some() {
            self.ignored
                .push(format!("{PREFIX}podset-preferred-topology gives way to the required one"));
        }
        if group.is_some() && !has_level {
            self.ignored
                .push(format!("{PREFIX}podset-group-name needs a required or preferred topology"));
        }
        let slice_size = self.positive("podset-slice-size", self.annotation("podset-slice-size"));
        if slice_level.is_some() != slice_size.is_some() {
            let why = format!(
                "{PREFIX}podset-slice-size and podset-slice-required-topology need each other"
            );
            self.invalid.get_or_insert(why);
        }
        let name = "podset-slice-required-topology-constraints";
        let constraints = self.require((name, "a JSON list"), self.annotation(name), |it| {
            serde_json::from_str(it).ok()
        });
        let is_unconstrained = self.flag("podset-unconstrained-topology") == Some(true);
        Topology {
            preferred: preferred.filter(|_| required.is_none()),
            required,
            unconstrained: (is_unconstrained && !has_level).then_some(true),
            pod_set_group_name: group.filter(|_| has_level),
            pod_set_slice_required_topology: slice_level,
            pod_set_slice_size: slice_size,
            podset_slice_required_topology_constraints: constraints.unwrap_or_default(),
        }
    }

    fn rank(&mut self) -> Option<usize> {
        let index = match self.annotation("pod-group-pod-index-label") {
            Some(key) => Some(self.object.labels().get(key).map_or("", String::as_str)),
            None => self.label("pod-group-pod-index"),
        };
        let offset = self.count("pod-index-offset", self.annotation("pod-index-offset"));
        self.count("pod-group-pod-index", index)?.checked_sub(offset.unwrap_or_default())
    }

    fn options(mut self, is_in_group: bool) -> PodOptions {
        let annotations = self.object.annotations();
        let is_passed_on = |key: &str| {
            key.starts_with(PROVISIONING_PREFIX)
                || key.strip_prefix(PREFIX) == Some("wait-for-pods-ready")
        };
        let passed_on = annotations.iter().filter(|(key, _)| is_passed_on(key));
        let (limit, not_ready) = ("max-exec-time-seconds", "pod-group-max-not-ready-count");
        let text = |it: Option<&str>| it.filter(|it| !it.is_empty()).map(String::from);
        let options = PodOptions {
            time_limit: self.positive(limit, self.label(limit)),
            admission_gated_by: self.admission_gates(),
            prebuilt_workload: self.object_name("prebuilt-workload-name"),
            fast_admission: self.flag("pod-group-fast-admission") == Some(true),
            serving: self.flag("pod-group-serving") == Some(true),
            retriable: self.flag("retriable-in-group"),
            role: text(self.annotation("role-hash").filter(|_| is_in_group)),
            most_not_ready: self.count(not_ready, self.annotation(not_ready)).unwrap_or_default(),
            rank: self.rank(),
            workload_annotations: passed_on.map(|(key, it)| (key.clone(), it.clone())).collect(),
            ..PodOptions::default()
        };
        let resubmits = annotations.get(names::RESUBMIT_ANNOTATION).is_some_and(|it| is_true(it));
        if resubmits && options.prebuilt_workload.is_some() {
            let key = names::RESUBMIT_ANNOTATION;
            self.ignored.push(format!("{key} is left to whoever made the pod's prebuilt Workload"));
        }
        PodOptions { invalid: self.invalid, ignored: self.ignored, ..options }
    }
}

/// The name of the pod's gang in Kubernetes 1.36 and later, or in the alpha API of 1.35.
fn native_gang(object: &DynamicObject) -> Option<String> {
    let (spec, fields) = (&object.data["spec"], ["name", "podGroup", "podGroupReplicaKey"]);
    let parts = Vec::from_iter(fields.iter().filter_map(|it| spec["workloadRef"][it].as_str()));
    let name =
        spec["schedulingGroup"]["podGroupName"].as_str().map_or(parts.join("."), String::from);
    is_object_name(&name).then_some(name)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::object, model::fixtures::labels};

    /// The keys are given without Kueue's prefix.
    fn read_with(spec: &Value, pod_labels: &str, annotations: &str) -> KueueMetadata {
        let prefixed = |text| {
            Value::from_iter(
                labels(text).into_iter().map(|(key, it)| (format!("{PREFIX}{key}"), it)),
            )
        };
        let metadata =
            json!({"labels": prefixed(pod_labels), "annotations": prefixed(annotations)});
        decode(&object(json!({"metadata": metadata, "spec": spec})))
    }

    fn options(pod_labels: &str, annotations: &str) -> PodOptions {
        *read_with(&json!({}), pod_labels, annotations).options.unwrap_or_default()
    }

    #[test]
    fn a_pod_with_only_a_queue_and_a_group_carries_no_options() {
        let read =
            read_with(&json!({}), "queue-name=q pod-group-name=g", "pod-group-total-count=2");
        assert_eq!((read.options, read.topology), (None, None));
    }

    #[test]
    fn a_value_that_limits_the_pod_must_be_valid() {
        assert_eq!(options("max-exec-time-seconds=5", "").time_limit, Some(5));
        let gates = options("", "admission-gated-by=a.example/b,c.example/D_1").admission_gated_by;
        assert_eq!(gates.unwrap(), "a.example/b,c.example/D_1");
        for (pod_labels, annotations, cause) in [
            ("max-exec-time-seconds=1h", "", "is \"1h\", and must be a whole number above 0"),
            ("max-exec-time-seconds=0", "", "above 0"),
            ("max-exec-time-seconds=4000000000", "", "above 0"),
            ("", "podset-slice-size=2", "need each other"),
            ("", "podset-slice-required-topology-constraints=rack", "a JSON list"),
            ("", "admission-gated-by=gate", "commas between them"),
            ("", "admission-gated-by=a.example/b,", "commas between them"),
            ("", "admission-gated-by=a.example/b,a.example/b", "commas between them"),
            ("", "pod-group-name=../x", "the name of an object"),
        ] {
            let invalid = options(pod_labels, annotations).invalid.unwrap();
            assert!(invalid.ends_with(cause), "{invalid}");
        }
    }

    #[test]
    fn whatever_has_no_effect_is_named() {
        for (pod_labels, annotations, expected) in [
            ("", "max-exec-time-seconds=5", "is an annotation here, and counts only as a label"),
            ("pod-group-total-count=2", "", "is a label here, and counts only as an annotation"),
            ("", "elastic-job=true", "elastic-job is not an annotation that Tollgate reads"),
            ("priority-klass=a", "", "priority-klass is not a label that Tollgate reads"),
            ("", "pod-group-serving=yes", "is \"yes\", which is not true or false"),
            ("", "podset-group-name=a", "needs a required or preferred topology"),
        ] {
            let ignored = options(pod_labels, annotations).ignored;
            assert!(matches!(&ignored[..], [only] if only.ends_with(expected)), "{ignored:?}");
        }
    }

    #[test]
    fn a_rank_comes_from_either_label_less_its_offset() {
        assert_eq!(options("pod-group-pod-index=3", "pod-index-offset=1").rank, Some(2));
        let named = "pod-group-pod-index-label=kueue.x-k8s.io/podset";
        assert_eq!(options("pod-group-pod-index=3 podset=7", named).rank, Some(7));
    }

    #[test]
    fn a_group_is_named_by_the_annotation_then_the_label_then_a_native_gang() {
        let gang = json!({"schedulingGroup": {"podGroupName": "native"}});
        let alpha =
            json!({"workloadRef": {"name": "w", "podGroup": "p", "podGroupReplicaKey": "1"}});
        for (spec, pod_labels, annotations, expected) in [
            (&gang, "pod-group-name=label", "pod-group-name=annotation", "annotation"),
            (&gang, "pod-group-name=label", "", "label"),
            (&gang, "", "pod-group-total-count=2", "native"),
            (&alpha, "", "pod-group-total-count=2", "w.p.1"),
        ] {
            assert_eq!(read_with(spec, pod_labels, annotations).group.unwrap().name, expected);
        }
        let uncounted = read_with(&gang, "", "");
        assert!(uncounted.group.is_none());
        assert!(uncounted.options.unwrap().ignored[0].contains("get quota one by one"));
    }

    #[test]
    fn slices_are_passed_on_as_kueue_spells_them() {
        let annotations = "podset-required-topology=block podset-slice-required-topology=rack podset-slice-size=2";
        let expected = json!({"required": "block", "podSetSliceRequiredTopology": "rack", "podSetSliceSize": 2});
        assert_eq!(json!(read_with(&json!({}), "", annotations).topology), expected);
    }
}

//! Pod manifests: what the controller reads of them, and when they come and go.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};

use super::{
    Arrival, Distribution, Fault, LONGEST, arrival::OWN_ANNOTATIONS, document::annotation,
    duration, jobs::JobPart, nodes::copies,
};
use crate::{
    admission::group::GroupSpec,
    api::{self, files, names},
    model::{ADMISSION_GATE, Amounts, GroupId, Labels, Pod},
    sim::Time,
};

pub const MOST_PODS: u32 = 5_000_000;
const USUAL_GRACE_SECONDS: u32 = 30;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "struct Phase")]
pub struct UsagePhase {
    seconds: u32,
    /// Early k8s-cluster-simulator read only the second spelling.
    #[serde(alias = "resourceusage")]
    pub resource_usage: Amounts,
}

impl UsagePhase {
    pub fn length(&self) -> Time {
        Time::from(self.seconds) * 1000
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    #[serde(rename = "hostPort")]
    number: u16,
    #[serde(rename = "containerPort", skip_serializing)]
    inner: u16,
    #[serde(rename = "hostIP")]
    address: String,
    protocol: Protocol,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Port {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let is_any = |it: &Self| matches!(it.address.as_str(), "" | "0.0.0.0");
        (self.number, self.protocol) == (other.number, other.protocol)
            && (is_any(self) || is_any(other) || self.address == other.address)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtraPodSpec {
    termination_grace_period_seconds: Option<u32>,
    host_network: bool,
    containers: Vec<ExtraContainer>,
    init_containers: Vec<ExtraContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExtraContainer {
    ports: Vec<Port>,
    restart_policy: String,
}

/// A Pod manifest, which may stand for many copies.
pub struct PodManifest {
    pub pod: Arc<Pod>,
    pub labels: Labels,
    pub annotations: Labels,
    pub requests: Amounts,
    pub ports: Vec<Port>,
    pub grace: Time,
    pub phases: Vec<UsagePhase>,
    /// `None` if it runs for ever.
    pub run_for: Option<Distribution>,
    pub submit_at: Time,
    pub submit_every: Distribution,
    pub copies: Option<u32>,
    /// If there are any, these are its copies, in order of arrival.
    pub arrivals: Vec<Arrival>,
    /// Its place among the scenario's manifests.
    pub position: usize,
    /// Whether Kueue runs it, and not Tollgate.
    pub is_kueues: bool,
    /// Set if it is one pod set of a job. Its copies are then those of the job.
    pub job: Option<Box<JobPart>>,
    /// What orders it in its queue.
    pub priority: i32,
    /// 1 if it has no group.
    pub group_size: u32,
    /// How many of its copies each group has. They arrive together.
    pub copies_per_group: u32,
    /// Whether its copies fill several groups.
    has_many_groups: bool,
}

impl PodManifest {
    pub(super) fn decode(object: &DynamicObject) -> Result<Self, Fault> {
        let mut pod = api::pod::decode(object)?;
        let spec: ExtraPodSpec = api::section(object, "spec")?;
        if spec.containers.is_empty() {
            return Err(Fault::at("spec.containers", "a pod needs at least one"));
        }
        // What a controller has recorded on the pod does not apply to this run.
        (pod.waiting, pod.bypass, pod.released_by) = Default::default();
        pod.claims.clear();
        // The simulator plays none of these. `pod_notes` names those that would change the outcome.
        pod.options = None;
        pod.node.take_if(|it| it.is_empty());
        if pod.left_alone {
            pod.scheduling_gates.retain(|it| it != ADMISSION_GATE);
        }
        let phases = annotation(object, names::PHASES_ANNOTATION, phases)?;
        let run_for = annotation(object, names::RUN_FOR_ANNOTATION, str::parse)?;
        if phases.is_some() && run_for.is_some() {
            let cause = "simSpec gives the run time already";
            return Err(Fault::in_annotation(names::RUN_FOR_ANNOTATION, cause));
        }
        let length =
            |all: &Vec<UsagePhase>| Distribution::Fixed(all.iter().map(UsagePhase::length).sum());
        let submit_at = annotation(object, names::SUBMIT_AT_ANNOTATION, duration)?;
        let submit_every = annotation(object, names::SUBMIT_EVERY_ANNOTATION, str::parse)?;
        let copies = copies(object, MOST_PODS)?;
        let group = pod.group_id().map(|_| GroupSpec::of(&pod)).transpose();
        let group =
            group.map_err(|it| Fault::in_annotation(names::GROUP_TOTAL_ANNOTATION, it.message))?;
        let grace = spec.termination_grace_period_seconds.unwrap_or(USUAL_GRACE_SECONDS);
        let manifest = Self {
            labels: object.labels().clone(),
            annotations: object.annotations().clone(),
            requests: pod.template.requests(),
            grace: Time::from(grace) * 1000,
            ports: host_ports(spec),
            run_for: run_for.or(phases.as_ref().map(length)),
            phases: phases.unwrap_or_default(),
            submit_at: submit_at.unwrap_or_default(),
            submit_every: submit_every.unwrap_or(Distribution::Fixed(0)),
            copies,
            arrivals: vec![],
            position: 0,
            is_kueues: false,
            job: None,
            priority: 0,
            copies_per_group: 1,
            has_many_groups: false,
            group_size: group.map_or(1, |it| it.total as u32),
            pod: Arc::new(pod),
        };
        manifest.check().map(|()| manifest)
    }

    fn check(&self) -> Result<(), Fault> {
        let (every, longest) = (names::SUBMIT_EVERY_ANNOTATION, LONGEST.as_millis() as Time);
        if self.copies.is_none() && self.annotations.contains_key(every) {
            Err(Fault::in_annotation(every, format!("it needs {} too", names::COPIES_ANNOTATION)))
        } else if self.submit_every.mean().saturating_mul(self.count() as Time) > longest {
            Err(Fault::in_annotation(every, "the arrivals would take over 100 years"))
        } else if self.run_for.is_some_and(|it| it.mean() > longest) {
            let cause = "the phases would take over 100 years";
            Err(Fault::in_annotation(names::PHASES_ANNOTATION, cause))
        } else {
            Ok(())
        }
    }

    /// How many pods it stands for. They are numbered, and those of one job are adjacent.
    pub fn count(&self) -> usize {
        self.arrival_count().saturating_mul(self.pods_per_arrival() as usize)
    }

    pub fn arrival_count(&self) -> usize {
        self.arrivals.len().max(self.copies.map_or(1, |it| it as usize))
    }

    pub fn pods_per_arrival(&self) -> u32 {
        self.job.as_ref().map_or(1, |it| it.completions)
    }

    /// How many of those exist at once.
    pub fn parallelism(&self) -> u32 {
        self.job.as_ref().map_or(1, |it| it.parallelism)
    }

    /// Whether it is bound and names no queue, like a DaemonSet's pod in a snapshot.
    pub fn is_background(&self) -> bool {
        self.pod.node.is_some() && self.pod.queue.is_none()
    }

    pub fn name(&self, copy: u32) -> String {
        let (arrival, index) = (copy / self.pods_per_arrival(), copy % self.pods_per_arrival());
        let name = match self.arrivals.get(arrival as usize) {
            Some(own) => own.name.to_string(),
            None if self.copies.is_some() => format!("{}-{arrival}", self.pod.id.name),
            None => self.pod.id.name.clone(),
        };
        match self.job.as_deref() {
            None => name,
            Some(JobPart { set, .. }) if set.is_empty() => format!("{name}-{index}"),
            Some(JobPart { set, .. }) => format!("{name}-{set}-{index}"),
        }
    }

    pub fn annotation(&self, copy: u32, key: &str) -> Option<&str> {
        let index = OWN_ANNOTATIONS.iter().position(|it| *it == key);
        let own = self.arrivals.get((copy / self.pods_per_arrival()) as usize).zip(index);
        let own = own.and_then(|(arrival, index)| arrival.annotations[index].as_deref());
        own.or_else(|| self.annotations.get(key).map(String::as_str))
    }

    pub fn runs_for_ever(&self) -> bool {
        self.run_for.is_none()
            && (self.arrivals.is_empty() || self.arrivals.iter().any(|it| it.run_for.is_none()))
    }

    pub fn group(&self, copy: u32) -> Option<GroupId> {
        let mut id = self.pod.group_id()?;
        if self.has_many_groups {
            id.name = format!("{}-{}", id.name, copy / self.copies_per_group);
        }
        Some(id)
    }

    /// What it uses after running for this long, by its simSpec.
    pub fn usage_after(&self, mut time: Time) -> Option<&Amounts> {
        let lasts_beyond =
            |it: &&UsagePhase| time.checked_sub(it.length()).map(|left| time = left).is_none();
        self.phases.iter().find(lasts_beyond).map(|it| &it.resource_usage)
    }
}

/// Shares out the copies of manifests that name one group, if there are more than it holds, among
/// numbered groups. An error comes with the position of the manifest at fault.
pub fn form_groups(manifests: &mut [PodManifest]) -> Result<(), (usize, Fault)> {
    let mut roles = BTreeMap::<_, Vec<_>>::new();
    for (index, manifest) in manifests.iter_mut().enumerate() {
        manifest.copies_per_group = manifest.group_size;
        if let Some(group) = manifest.pod.group_id() {
            roles.entry(group).or_default().push((index, manifest));
        }
    }
    for mut roles in roles.into_values() {
        let (all, size) =
            (roles.iter().map(|it| it.1.count()).sum::<usize>(), roles[0].1.group_size as usize);
        if all <= size || roles.iter().all(|it| it.1.copies.is_none()) {
            continue;
        }
        let is_alone = roles.len() == 1;
        for (index, role) in &mut roles {
            let (share, is_even) =
                (role.count() * size / all, (role.count() * size).is_multiple_of(all));
            if !is_even || !(is_alone || all.is_multiple_of(size)) {
                let cause = format!(
                    "the group's manifests make {all} pods, which do not divide into equal groups of {size}"
                );
                return Err((*index, Fault::in_annotation(names::COPIES_ANNOTATION, cause)));
            }
            (role.copies_per_group, role.has_many_groups) = (share.max(1) as u32, true);
        }
    }
    Ok(())
}

fn phases(text: &str) -> Result<Vec<UsagePhase>, String> {
    let mut lists = files::documents(text).map_err(|it| format!("{it} of its text"))?;
    lists.pop().ok_or("it is empty; for no phases, write []".into())
}

fn host_ports(spec: ExtraPodSpec) -> Vec<Port> {
    let sidecars = spec.init_containers.into_iter().filter(|it| it.restart_policy == "Always");
    let mut ports: Vec<_> = sidecars.chain(spec.containers).flat_map(|it| it.ports).collect();
    ports.iter_mut().filter(|_| spec.host_network).for_each(|it| it.number = it.inner);
    ports.retain(|it| it.number > 0);
    ports
}

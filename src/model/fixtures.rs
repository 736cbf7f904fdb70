//! Short spellings of model values for tests. Lists are separated by spaces.

use proptest::test_runner::{Config, RngSeed};

use super::{template::Container, *};

/// Stands for the admission taint's key.
pub const GATE: &str = "gate";

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::with_cases(1000) }
}

pub fn at(second: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(second).unwrap()
}

pub fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

pub fn labels(text: &str) -> Labels {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn amounts(text: &str) -> Amounts {
    labels(text).into_iter().map(|(resource, amount)| (resource, quantity(&amount))).collect()
}

pub fn requirement(key: &str, operator: Operator, values: &str) -> Requirement {
    Requirement::new(key, operator, values.split_whitespace())
}

/// `key[=value][:effect]`, NoSchedule by default.
pub fn taint(text: &str) -> Taint {
    let (pair, effect) = text.split_once(':').unwrap_or((text, "NoSchedule"));
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Taint { key: key.into(), value: value.into(), effect: effect.into() }
}

pub fn taints(text: &str) -> Vec<Taint> {
    text.split_whitespace().map(taint).collect()
}

/// Like [`taint`]; `Equal` with an equals sign and `Exists` without.
pub fn toleration(text: &str) -> Toleration {
    let taint = taint(text);
    if text.contains('=') { Toleration::equal(&taint) } else { Toleration::exists(&taint) }
}

pub fn tolerations(text: &str) -> Vec<Toleration> {
    text.split_whitespace().map(toleration).collect()
}

pub fn template(requests: &str) -> Template {
    let mut container = Container { name: "main".into(), ..Container::default() };
    container.resources.requests = amounts(requests);
    Template { containers: vec![container], ..Template::default() }
}

/// A new pod in queue `lq` of namespace `ns`.
pub fn pod(requests: &str) -> Pod {
    Pod {
        id: PodId { namespace: "ns".into(), name: "pod".into(), uid: "pod-uid".into() },
        queue: Some("lq".into()),
        template: template(requests),
        ..Pod::default()
    }
}

impl Pod {
    pub fn mounting(mut self, claim: &str) -> Self {
        self.claims.push(PodClaim { name: claim.into(), is_ephemeral: false });
        self
    }
}

/// Allows the nodes that have these labels.
pub fn volume_affinity(text: &str) -> VolumeAffinity {
    let rules = labels(text).into_iter().map(|(key, it)| requirement(&key, Operator::In, &it));
    let term = NodeSelectorTerm { match_expressions: rules.collect(), match_fields: vec![] };
    VolumeAffinity::new(Vec::from_iter((!text.is_empty()).then_some(term)))
}

/// A pending Workload in queue `lq`, made for [`pod`].
pub fn workload(name: &str, requests: &str) -> Workload {
    Workload {
        namespace: "ns".into(),
        name: name.into(),
        uid: name.into(),
        pod: Some(pod("").id),
        owned: true,
        marked: true,
        evidence: Some("{}".into()),
        queue: "lq".into(),
        active: true,
        pod_sets: vec![PodSet::single(template(requests))].into(),
        ..Workload::default()
    }
}

impl Workload {
    pub fn set_conditions(&mut self, changed: Vec<Condition>) {
        self.conditions.retain(|old| changed.iter().all(|new| new.kind != old.kind));
        self.conditions.extend(changed);
    }

    pub fn with(mut self, kind: &str, holds: bool, reason: &str) -> Self {
        let condition = Condition::new(kind, holds, reason, "as Kueue put it", self.created);
        self.set_conditions(vec![condition]);
        self
    }

    /// Admitted by queue `cq`, with all its requests charged to each of `flavors`.
    pub fn admitted_to(mut self, flavors: &str) -> Self {
        let assign = |set: &PodSet| {
            let mut requests = set.template.requests();
            requests.values_mut().for_each(|it| *it = it.times(set.count));
            let usage =
                flavors.split_whitespace().map(|it| (it.into(), requests.clone())).collect();
            Assignment { pod_set: set.name.clone(), count: set.count, usage, domains: vec![] }
        };
        let assignments = self.pod_sets.iter().map(assign).collect();
        self.admission = Some(Admission::new("cq".into(), assignments, &self.pod_sets));
        self.with(condition::QUOTA_RESERVED, true, "").with(condition::ADMITTED, true, "")
    }
}

/// Namespace `ns`, whose queue `lq` leads to `cq`, which has no resource groups yet.
pub fn cluster() -> Cluster {
    let mut cluster = Cluster::default();
    cluster.namespaces.insert("ns".into(), labels("team=a"));
    let local = LocalQueue {
        namespace: "ns".into(),
        name: "lq".into(),
        cluster_queue: "cq".into(),
        ..LocalQueue::default()
    };
    cluster.local_queues.insert("ns/lq".into(), local);
    let queue = ClusterQueue {
        name: "cq".into(),
        namespace_selector: Some(LabelSelector::default()),
        ..ClusterQueue::default()
    };
    cluster.cluster_queues.insert("cq".into(), queue);
    cluster
}

/// The labels of a node with this driver and card, as GPU Feature Discovery writes them.
pub fn gpu_labels(driver: &str, product: &str) -> String {
    let branch = driver.split('.').next().unwrap();
    format!(
        "nvidia.com/cuda.driver-version.full={driver} nvidia.com/cuda.driver-version.major={branch} nvidia.com/gpu.product={product}"
    )
}

impl Cluster {
    /// Gives a node one GPU, and these labels besides its own.
    pub fn with_gpu(mut self, node: &str, own_labels: &str) -> Self {
        let node = self.node_mut(node);
        let mut all = node.labels.to_map();
        all.extend(labels(own_labels));
        let Node { labels, gpu, .. } = Node::labelled(all);
        (node.labels, node.gpu) = (labels, gpu);
        node.allocatable = amounts("cpu=8 pods=110 nvidia.com/gpu=1");
        self
    }

    pub fn queue_mut(&mut self) -> &mut ClusterQueue {
        self.cluster_queues.get_mut("cq").unwrap()
    }

    pub fn node_mut(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).unwrap()
    }

    pub fn flavor_mut(&mut self, name: &str) -> &mut Flavor {
        self.flavors.get_mut(name).unwrap()
    }

    /// Adds a resource group of `(name, labels)` flavors, each with the same quota.
    pub fn group(mut self, quota: &str, flavors: &[(&str, &str)]) -> Self {
        let nominal = amounts(quota);
        let mut group =
            ResourceGroup { covered: nominal.keys().cloned().collect(), flavors: vec![] };
        for &(name, text) in flavors {
            let flavor =
                Flavor { name: name.into(), node_labels: labels(text), ..Flavor::default() };
            self.flavors.insert(name.into(), flavor);
            let (flavor, nominal) = (name.into(), nominal.clone());
            group.flavors.push(FlavorQuota { flavor, nominal, ..FlavorQuota::default() });
        }
        self.queue_mut().groups.push(group);
        self
    }

    /// Adds a Cohort object with no quota. An empty `parent` makes it a root.
    pub fn cohort(mut self, name: &str, parent: &str) -> Self {
        let parent = (!parent.is_empty()).then(|| parent.into());
        self.cohorts.insert(name.into(), Cohort { name: name.into(), parent, ..Cohort::default() });
        self
    }

    /// Adds a claim, and a volume of the same name for the nodes that have these labels.
    pub fn volume(mut self, name: &str, node_labels: &str) -> Self {
        let claim = Claim { state: ClaimState::Bound(name.into()), owner: None };
        self.volumes.claims.set(&namespaced("ns", name), Some(claim));
        self.volumes.volumes.set(name, Some(volume_affinity(node_labels)));
        self
    }

    /// Adds a Linux node.
    pub fn node(mut self, name: &str, arch: &str, own_labels: &str, own_taints: &str) -> Self {
        let all = format!("kubernetes.io/os=linux kubernetes.io/arch={arch} {own_labels}");
        let (labels, taints) = (labels(&all).into(), taints(own_taints));
        self.nodes
            .insert(name.into(), Node { name: name.into(), labels, taints, ..Node::default() });
        self
    }
}

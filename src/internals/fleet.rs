//! One flavor's nodes, evaluated for a pod as the controller does it.

use serde::Deserialize;
use serde_json::json;

use crate::{
    api::extender::{Call, Verb},
    compat::{
        Build, Config, FeatureIndex, Features, Image, ImageConfig, Inspection, NamedSpec, Platform,
        Spec, Usage,
    },
    model::{Cluster, Flavor, Labels, Node, Taint, Template},
    placement::{ClusterSnapshot, Memo, NodeEvaluator, Policy},
};

const ADMISSION: &str = crate::api::names::ADMISSION_TAINT_KEY;

/// Nodes of one flavor, and a pod of one image.
#[derive(Default)]
pub struct Fleet {
    cluster: Cluster,
    features: FeatureIndex,
    memo: Memo,
    policy: Policy,
    flavor: Flavor,
    template: Template,
    image: Image,
}

impl Fleet {
    /// An amd64 image with the spec in this ConfigMap manifest, and no nodes yet.
    pub fn new(manifest: &str) -> anyhow::Result<Self> {
        let text = crate::api::files::specs(manifest).remove(0).text;
        let spec = Ok(text.and_then(|it| Spec::parse(&it)).map_err(anyhow::Error::msg)?);
        let artifact = Ok(Some(NamedSpec::new("the example", spec)));
        let builds = vec![Build { artifact, ..Build::new(Platform::new("linux", "amd64")) }];
        let inspected = Some(Inspection::without_digest(builds));
        let tolerations = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
            .map(|key| json!({"key": key, "operator": "Exists", "effect": "NoExecute"}));
        let container = json!({"resources": {"requests": {"cpu": "1", "memory": "1Gi"}}});
        let pod = json!({"containers": [container], "tolerations": tolerations});
        let (admission_taint_key, node_labels) =
            (ADMISSION.into(), [("tier".into(), "spot".into())].into());
        Ok(Self {
            policy: Policy { admission_taint_key, ..Policy::default() },
            flavor: Flavor { name: "spot".into(), node_labels, ..Flavor::default() },
            template: Template::deserialize(pod)?,
            image: Image { name: "app".into(), inspected, ..Image::default() },
            ..Self::default()
        })
    }

    /// Adds a tainted amd64 node of this class.
    pub fn add_node(&mut self, name: &str, class: &str) {
        let labels = [
            ("kubernetes.io/arch", "amd64"),
            ("kubernetes.io/hostname", name),
            ("kubernetes.io/os", "linux"),
            ("tier", "spot"),
        ];
        let node = Node {
            name: name.into(),
            labels: Labels::from(labels.map(|(key, value)| (key.into(), value.into()))).into(),
            taints: vec![Taint::no_schedule(ADMISSION, class), Taint::no_schedule("tier", "spot")],
            ..Node::default()
        };
        self.cluster.nodes.insert(name.into(), node);
    }

    /// Gives the image this config, and the pod a GPU.
    pub fn use_gpu(&mut self, config: &str) -> anyhow::Result<()> {
        let config = ImageConfig::parse(config.as_bytes()).map_err(anyhow::Error::msg)?;
        let config = Config::Read(config.into());
        let builds = self.image.builds().map(|it| Build { config: config.clone(), ..it.clone() });
        self.image.inspected = Some(Inspection::without_digest(builds.collect()));
        self.image.usage = Usage::with_gpu();
        Ok(())
    }

    /// Labels a node as GPU Feature Discovery would.
    pub fn set_gpu(&mut self, name: &str, driver: &str, product: &str) {
        let Some(node) = self.cluster.nodes.get_mut(name) else { return };
        let mut labels = node.labels.to_map();
        labels.insert("nvidia.com/cuda.driver-version.full".into(), driver.into());
        labels.insert("nvidia.com/gpu.product".into(), product.into());
        let Node { labels, gpu, .. } = Node::labelled(labels);
        (node.labels, node.gpu) = (labels, gpu);
    }

    /// Records a NodeFeature's `spec.features`.
    pub fn publish(&mut self, node: &str, json: &str) -> anyhow::Result<()> {
        self.features.set(node, Some((node.into(), serde_json::from_str::<Features>(json)?)));
        Ok(())
    }

    /// Drops the memoised evaluations, as any change to a node does.
    pub fn forget(&mut self) {
        self.memo = Memo::default();
    }

    fn evaluator(&self, template: &Template) -> NodeEvaluator<'_> {
        let Self { cluster, features, policy, memo, image, .. } = self;
        let snapshot = ClusterSnapshot { cluster, features, policy, memo };
        NodeEvaluator::new(snapshot, template, std::slice::from_ref(image))
    }

    /// What the extender answers to the body of a filter call.
    pub fn filter(&self, body: &[u8]) -> anyhow::Result<Vec<u8>> {
        let call = Call::read(Verb::Filter, body)?;
        let node_scores = self.evaluator(&call.pod.template).node_scores();
        Ok(call.answer(Some(&node_scores))?)
    }

    /// The number of node classes that the pod would be released to.
    pub fn open_classes(&self) -> usize {
        let placement = self.evaluator(&self.template).placement(&[&self.flavor], &[]);
        placement.iter().flat_map(|it| &*it.tolerations).filter(|it| it.key == ADMISSION).count()
    }
}

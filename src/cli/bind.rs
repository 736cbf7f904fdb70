//! `tollgate bind`

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags, Output, RegistryFlags, name_of, namespace},
    observer::Observer,
    output::note,
    page::{Page, Tone},
};
use crate::{
    admission::{
        binding::{BindObjections, BindRequest, Objection},
        reason,
    },
    api::{self, kinds::Kind, names, pod_writes},
    client::{Kubernetes, Selector},
    model::{Node, Notice, Pod, Workload, is_object_name},
    placement::OnUnknown,
};

#[derive(Args)]
pub struct BindArgs {
    /// A pod that has no node yet
    #[arg(value_parser = |it: &str| name_of("pod", it))]
    pod: String,

    /// The node to put it on
    #[arg(value_parser = |it: &str| name_of("node", it))]
    node: String,

    /// The pod's namespace [default: that of the kubeconfig context]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// Bind despite objections, and record them in an annotation and an Event
    #[arg(long)]
    force: bool,

    /// Only report
    #[arg(long)]
    dry_run: bool,

    /// Whether an image that cannot be judged is a warning (admit) or an objection (hold) [default: as the controller has it]
    #[arg(long, value_enum, hide_possible_values = true)]
    on_unknown: Option<OnUnknown>,

    /// Do not check these images, as in registry.example.com/data/*
    #[arg(long, value_name = "PATTERN")]
    skip_image_check: Vec<String>,

    /// The form of the report
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    registries: RegistryFlags,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
enum BindOutcome {
    Bound,
    Forced,
    Refused,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BindReport {
    namespace: String,
    pod: String,
    node: String,
    outcome: BindOutcome,
    dry_run: bool,
    objections: Vec<Objection>,
    warnings: Vec<String>,
    #[serde(skip)]
    can_be_forced: bool,
}

pub async fn run(args: BindArgs) -> Result<Answer> {
    let BindArgs { pod: name, node, force, dry_run, on_unknown, skip_image_check, .. } = args;
    let mut observer = Observer::without_kueue(&args.cluster, args.namespace).await?;
    let given = ControllerFlags { on_unknown, skip_image_check, admission_taint_key: None };
    observer.read_settings(&given).await;

    let (kubernetes, namespace) = (observer.kubernetes.clone(), &observer.namespace);
    let object = kubernetes.object(Kind::Pod, namespace, &name);
    let record = |it: &_| {
        let pod = api::pod::decode(it)?;
        Ok((pod, it.annotations().get(names::WORKLOAD_ANNOTATION).cloned()))
    };
    let found = object.read(record).await?;
    let (pod, workload) =
        found.with_context(|| format!("namespace {namespace} has no pod {name}"))?;
    let found = kubernetes.object(Kind::Node, "", &node).read(api::node::decode).await?;
    let node = found.with_context(|| format!("the cluster has no node {node}"))?;
    let registries = observer.registries(args.registries.into())?;
    observer.load(Kind::ConfigMap, "").await?;
    observer.view.cluster.nodes.insert(node.name.clone(), node.clone());
    let images = observer.images_of(&pod, &registries).await;
    observer.read_gpus(&images).await;
    // Whether a node that states no driver is Unknown depends on the other nodes.
    if !node.states_driver() && images.iter().any(|it| !it.usage.gpus.is_empty()) {
        observer.read(Kind::Node).await;
    }
    if pod.template.requests().keys().any(|it| !node.allocatable.contains_key(it)) {
        observer.read(Kind::DeviceClass).await;
    }
    // An emergency may be that Kueue is down, and --force has to work then.
    let workload =
        load_admission(&mut observer, &pod, workload).await.map_err(|it| format!("{it:#}"));
    let of_node = format!("{}={}", names::NFD_NODE_LABEL, node.name);
    // A label's value cannot hold a longer name.
    observer.load(Kind::NodeFeature, if node.name.len() <= 63 { &of_node } else { "" }).await?;
    let view = &observer.view;
    let assessment = BindRequest {
        pod: &pod,
        images: &images,
        workload: workload.as_ref().map(Option::as_ref).map_err(String::as_str),
        snapshot: view.snapshot(),
        node: &node,
        other_pods: &load_bound_pods(&observer, &pod, &node).await?,
    }
    .assess();

    let report = BindReport::new(&pod, &node, assessment, force, dry_run);
    if report.outcome != BindOutcome::Refused && !dry_run {
        bind(&kubernetes, &pod, &report).await?;
    }
    args.output.print(&report, || report.text())?;
    Ok(if report.outcome == BindOutcome::Refused { Answer::No } else { Answer::Yes })
}

/// Returns the pod's Workload, and puts the flavors into the view.
async fn load_admission(
    observer: &mut Observer<'_>,
    pod: &Pod,
    workload: Option<String>,
) -> Result<Option<Workload>> {
    let Some(name) = workload.filter(|it| is_object_name(it)) else { return Ok(None) };
    observer.find_kueue().await?;
    ensure!(observer.view.has_queueing_api, "the cluster does not serve Workloads");
    let object = observer.kubernetes.object(Kind::Workload, &pod.id.namespace, &name);
    let workload = object.read(api::workload::decode).await?;
    observer.load(Kind::ResourceFlavor, "").await?;
    Ok(workload)
}

async fn load_bound_pods(observer: &Observer<'_>, pod: &Pod, node: &Node) -> Result<Vec<Pod>> {
    let on_node = Selector::fields(format!("spec.nodeName={}", node.name));
    let pods = observer.load_list(Kind::Pod, "", &on_node, api::pod::decode).await?;
    Ok(pods.into_iter().flatten().filter(|it| it.id != pod.id).collect())
}

async fn bind(kubernetes: &Kubernetes, pod: &Pod, report: &BindReport) -> Result<()> {
    let overridden = (report.outcome == BindOutcome::Forced).then(|| {
        let all: Vec<_> = report.objections.iter().map(|it| it.message.as_str()).collect();
        let message =
            format!("Bound to node {} by force, although {}", report.node, all.join("; "));
        Notice::new(reason::FORCED_BINDING, message)
    });
    let object = |kind, name| kubernetes.object(kind, &pod.id.namespace, name);
    let binding = pod_writes::binding(pod, &report.node, overridden.as_ref());
    object(Kind::Pod, &pod.id.name).bind(binding).await?;
    let Some(notice) = overridden else { return Ok(()) };
    let event = pod_writes::event(&pod.id, &notice, 0, Timestamp::now());
    if let Err(error) = object(Kind::Event, "").create(event).await {
        note(&format!("only the annotation records this: {error}"));
    }
    Ok(())
}

impl BindReport {
    fn new(pod: &Pod, node: &Node, assessment: BindObjections, force: bool, dry_run: bool) -> Self {
        let can_be_forced = assessment.can_be_forced();
        let BindObjections { objections, warnings } = assessment;
        let outcome = match (objections.is_empty(), force && can_be_forced) {
            (true, _) => BindOutcome::Bound,
            (false, true) => BindOutcome::Forced,
            (false, false) => BindOutcome::Refused,
        };
        let (namespace, pod, node) =
            (pod.id.namespace.clone(), pod.id.name.clone(), node.name.clone());
        Self { namespace, pod, node, outcome, dry_run, objections, warnings, can_be_forced }
    }

    fn text(&self) -> String {
        let (Self { namespace, pod, node, .. }, mut page) = (self, Page::new());
        let bound = if self.dry_run { "would be bound" } else { "is bound" };
        let outcome = match self.outcome {
            BindOutcome::Bound => format!("{bound} to node {node}."),
            BindOutcome::Forced => format!("{bound} to node {node} by force, despite:"),
            BindOutcome::Refused => format!("cannot be bound to node {node}:"),
        };
        page.paragraph(Tone::Strong, &format!("Pod {namespace}/{pod} {outcome}"));
        for Objection { check, message, .. } in &self.objections {
            page.labelled(Tone::Bad, &format!("  {:<11}", format!("{check:?}")), message);
        }
        for warning in &self.warnings {
            page.labelled(Tone::Doubtful, "  Warning    ", warning);
        }
        if self.outcome == BindOutcome::Refused {
            let advice = if self.can_be_forced {
                "--force overrides these, and records that on the pod."
            } else {
                "Kubernetes binds no such pod, so --force cannot help."
            };
            page.paragraph(Tone::Plain, advice);
        }
        page.into_text()
    }
}

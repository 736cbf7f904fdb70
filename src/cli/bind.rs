//! `tollgate bind`

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    Answer,
    flags::{ClusterFlags, Output, RegistryFlags, name_of, namespace},
    output::{json, print, tell},
    page::{Page, Tone},
    reader::Reader,
};
use crate::{
    admission::{
        binding::{Assessment, Objection, Proposal},
        reason,
    },
    api::{
        self,
        kinds::{Kind, KueueVersion},
        names, pod_writes,
    },
    client::{Kubernetes, Selector, discovery},
    compat::{ImagePatterns, pod_images},
    model::{Cluster, Flavor, Node, Notice, Pod, Workload, is_object_name},
    placement::OnUnknown,
    registry::{self, lookup},
};

#[derive(Args)]
pub struct Arguments {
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

    /// Whether an image that cannot be judged is a warning (admit) or an objection (hold)
    #[arg(long, value_enum, default_value_t = OnUnknown::Admit, hide_possible_values = true)]
    on_unknown: OnUnknown,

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
enum Outcome {
    Bound,
    Forced,
    Refused,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    namespace: String,
    pod: String,
    node: String,
    outcome: Outcome,
    dry_run: bool,
    objections: Vec<Objection>,
    warnings: Vec<String>,
    #[serde(skip)]
    can_be_forced: bool,
}

pub async fn run(arguments: Arguments) -> Result<Answer> {
    let Arguments { pod: name, node, force, dry_run, cluster: flags, .. } = arguments;
    let client = flags.reach().await?;
    let namespace = arguments.namespace.unwrap_or_else(|| client.default_namespace().into());
    // The version of Kueue's API is found only for a pod that needs it.
    let kubernetes = Kubernetes::new(client, KueueVersion::V1beta2);
    let reader = Reader(&kubernetes);

    let object = kubernetes.object(Kind::Pod, &namespace, &name);
    let record = |it: &_| {
        let pod = api::pod::decode(it)?;
        Ok((pod, it.annotations().get(names::WORKLOAD_ANNOTATION).cloned()))
    };
    let (pod, workload) = object
        .read(record)
        .await?
        .with_context(|| format!("namespace {namespace} has no pod {name}"))?;
    let node = kubernetes
        .object(Kind::Node, "", &node)
        .read(api::node::decode)
        .await?
        .with_context(|| format!("the cluster has no node {node}"))?;
    let unchecked = ImagePatterns::new(&arguments.skip_image_check.join(","));
    let registries = registry::Client::for_command(arguments.registries.into())?;
    let mut images = lookup::images_of(
        &pod,
        &unchecked,
        &reader.specs(&flags.system_namespace).await?,
        &registries,
        &kubernetes,
    )
    .await;
    pod_images::restore(&mut images, &pod, None);
    let mut cluster = Cluster::default();
    if pod.template.requests().keys().any(|it| !node.allocatable.contains_key(it)) {
        cluster.device_classes = reader.device_classes().await.unwrap_or_default();
    }
    // An emergency may be that Kueue is down, and --force has to work then.
    let admission = read_admission(&reader, &pod, workload).await.map_err(|it| format!("{it:#}"));
    let of_node = Selector::labels(format!("{}={}", names::NFD_NODE_LABEL, node.name));
    // A label's value cannot hold a longer name.
    let selector = if node.name.len() <= 63 { of_node } else { Selector::default() };
    let features = reader.features(&flags.nfd_namespace, &selector).await?.unwrap_or_default();
    let assessment = Proposal {
        pod: &Pod { template: cluster.without_dra(&pod.template), ..pod.clone() },
        images: &images,
        workload: admission.as_ref().map(|it| it.0.as_ref()).map_err(String::as_str),
        flavors: admission.as_ref().map_or(&[], |it| &it.1),
        node: &node,
        features: features.of(&node.name),
        residents: &read_residents(&reader, &pod, &node).await?,
        on_unknown: arguments.on_unknown,
    }
    .assess();

    let report = Report::new(&pod, &node, assessment, force, dry_run);
    if report.outcome != Outcome::Refused && !dry_run {
        bind(&kubernetes, &pod, &report).await?;
    }
    print(&match arguments.output {
        Output::Text => report.text(),
        Output::Json => json(&report)?,
    })?;
    Ok(if report.outcome == Outcome::Refused { Answer::No } else { Answer::Yes })
}

async fn read_admission(
    reader: &Reader<'_>,
    pod: &Pod,
    workload: Option<String>,
) -> Result<(Option<Workload>, Vec<Flavor>)> {
    let Some(name) = workload.filter(|it| is_object_name(it)) else { return Ok((None, vec![])) };
    let client = reader.0.client.clone();
    let version =
        discovery::served(&client).await?.context("the cluster does not serve Workloads")?;
    let kubernetes = &Kubernetes::new(client, version);
    let workload = kubernetes
        .object(Kind::Workload, &pod.id.namespace, &name)
        .read(api::workload::decode)
        .await?;
    let reader = Reader(kubernetes);
    let flavors = reader
        .list(Kind::ResourceFlavor, "", &Selector::default(), api::queue::decode_flavor)
        .await?;
    Ok((workload, flavors))
}

async fn read_residents(reader: &Reader<'_>, pod: &Pod, node: &Node) -> Result<Vec<Pod>> {
    let on_node = Selector::fields(format!("spec.nodeName={}", node.name));
    let mut pods = reader.list(Kind::Pod, "", &on_node, api::pod::decode).await?;
    pods.retain(|it| it.id != pod.id);
    Ok(pods)
}

async fn bind(kubernetes: &Kubernetes, pod: &Pod, report: &Report) -> Result<()> {
    let overridden = (report.outcome == Outcome::Forced).then(|| {
        let all: Vec<_> = report.objections.iter().map(|it| it.message.as_str()).collect();
        let message =
            format!("Bound to node {} by force, although {}", report.node, all.join("; "));
        Notice::new(reason::FORCED_BINDING, message)
    });
    let object = |kind, name| kubernetes.object(kind, &pod.id.namespace, name);
    object(Kind::Pod, &pod.id.name)
        .bind(pod_writes::binding(pod, &report.node, overridden.as_ref()))
        .await?;
    if let Some(notice) = overridden
        && let Err(error) = object(Kind::Event, "")
            .create(pod_writes::event(&pod.id, &notice, 0, Timestamp::now()))
            .await
    {
        tell("note", &format!("only the annotation records this: {error}"));
    }
    Ok(())
}

impl Report {
    fn new(pod: &Pod, node: &Node, assessment: Assessment, force: bool, dry_run: bool) -> Self {
        let can_be_forced = assessment.can_be_forced();
        let Assessment { objections, warnings } = assessment;
        let outcome = match (objections.is_empty(), force && can_be_forced) {
            (true, _) => Outcome::Bound,
            (false, true) => Outcome::Forced,
            (false, false) => Outcome::Refused,
        };
        let (namespace, pod, node) =
            (pod.id.namespace.clone(), pod.id.name.clone(), node.name.clone());
        Self { namespace, pod, node, outcome, dry_run, objections, warnings, can_be_forced }
    }

    fn text(&self) -> String {
        let (Self { namespace, pod, node, .. }, mut page) = (self, Page::new());
        let bound = if self.dry_run { "would be bound" } else { "is bound" };
        let outcome = match self.outcome {
            Outcome::Bound => format!("{bound} to node {node}."),
            Outcome::Forced => format!("{bound} to node {node} by force, despite:"),
            Outcome::Refused => format!("cannot be bound to node {node}:"),
        };
        page.paragraph(Tone::Strong, &format!("Pod {namespace}/{pod} {outcome}"));
        for Objection { check, message, .. } in &self.objections {
            page.row(
                &[(Tone::Bad, &format!("  {:<11}", format!("{check:?}")))],
                Tone::Plain,
                message,
            );
        }
        for warning in &self.warnings {
            page.row(&[(Tone::Doubtful, "  Warning    ")], Tone::Plain, warning);
        }
        if self.outcome == Outcome::Refused {
            page.paragraph(
                Tone::Plain,
                if self.can_be_forced {
                    "--force overrides these, and records that on the pod."
                } else {
                    "Kubernetes binds no such pod, so --force cannot help."
                },
            );
        }
        page.into_text()
    }
}

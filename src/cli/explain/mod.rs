//! `tollgate explain`

mod drafts;
mod jobs;
mod text;

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use clap::{ArgGroup, Args};
use kube::{ResourceExt, api::DynamicObject};

use super::{
    Answer,
    doctor::system_namespaces,
    flags::{ClusterFlags, ControllerFlags, Output, RegistryFlags, name_of, namespace},
    observer::Observer,
    output::{json, print},
};
use crate::{
    admission::Member,
    api::{self, Decoded, kinds::Kind, names},
    client::Selector,
    diagnosis::{
        DataSource,
        estimate::StartEstimate,
        explain::{self, ExplainInput, Explanation, Outlook},
        nearest,
    },
    model::{JobTiming, Labels, Pod, PodEvent, PodId, is_object_name},
    registry,
};

#[derive(Args)]
#[command(group(ArgGroup::new("subject").args(["pod", "filename"]).required(true)))]
pub struct ExplainArgs {
    /// A pod that exists, or did a while ago; or job/NAME, workload/NAME, jobset/NAME and so on
    #[arg(value_name = "[KIND/]NAME", value_parser = subject)]
    pod: Option<(String, String)>,

    /// Pods, Jobs or Workloads that have not been submitted; - is standard input. Nothing is written
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// Its namespace [default: that of the kubeconfig context]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    controller: ControllerFlags,

    #[command(flatten)]
    registries: RegistryFlags,
}

/// The kind, in the singular and in lower case, and the name.
fn subject(text: &str) -> Result<(String, String), String> {
    if let Ok(name) = name_of("pod", text) {
        return Ok(("pod".into(), name));
    }
    let (resource, name) = text.split_once('/').unwrap_or(("pod", text));
    let kind = match resource.split('.').next().unwrap_or_default().to_lowercase().as_str() {
        "wl" | "kwl" => "workload".to_owned(),
        other => other.trim_end_matches('s').to_owned(),
    };
    let is_valid = is_object_name(&kind) && is_object_name(name);
    is_valid.then(|| (kind, name.into())).ok_or("expected the name of a pod, or KIND/NAME".into())
}

/// A pod and its labels, which the model leaves out.
struct LabelledPod {
    member: Member,
    labels: Labels,
}

impl LabelledPod {
    /// Its namespace must have been read.
    fn decode(observer: &Observer<'_>, object: &DynamicObject) -> Decoded<Self> {
        Ok(Self { member: member(as_queued(observer, object)?), labels: object.labels().clone() })
    }

    fn input<'a>(
        &'a self,
        siblings: &'a [Member],
        bound_pods: &'a PodsByNode,
        events: &'a [PodEvent],
    ) -> ExplainInput<'a> {
        let images = self.member.images.as_deref().unwrap_or_default();
        ExplainInput {
            pod: &self.member.pod,
            labels: &self.labels,
            images,
            siblings,
            bound_pods,
            events,
        }
    }
}

/// The pod as it is once the controller has given it any default queue of its namespace.
fn as_queued(observer: &Observer<'_>, object: &DynamicObject) -> Decoded<Pod> {
    let candidate = api::default_queue::decode(object)?;
    let (namespace, system) = (&candidate.id.namespace, system_namespaces(observer));
    let labels = observer.view.cluster.namespaces.get(namespace);
    let default = labels.and_then(|it| system.default_queue(namespace, it));
    let mut object = object.clone();
    if let Some(queue) = default.filter(|it| candidate.needs(it)) {
        object.labels_mut().insert(names::QUEUE_LABEL.into(), queue.into());
    }
    api::pod::decode(&object)
}

type PodsByNode = BTreeMap<String, Vec<Pod>>;

pub async fn run(args: ExplainArgs) -> Result<Answer> {
    // A mistake in a file is reported whether or not there is a cluster.
    let drafts = drafts::read(&args.filename, args.namespace.as_deref())?;
    let mut observer = Observer::new(&args.cluster, args.namespace).await?;
    observer.read_controller(&args.controller).await;
    let registries = observer.registries(args.registries.into())?;
    let mut drafted = Drafted::default();
    let mut explanations = match &args.pod {
        Some((kind, name)) if kind == "pod" => {
            vec![existing(&mut observer, &registries, name).await?]
        }
        Some((kind, name)) => vec![jobs::existing(&mut observer, &registries, kind, name).await?],
        None => drafts::forecast(&mut observer, &registries, drafts, &mut drafted).await?,
    };
    add_estimates(&mut observer, &mut explanations, drafted).await;
    print(&match args.output {
        Output::Text => text::of(&explanations),
        Output::Json => explanations.iter().map(json).collect::<Result<_>>()?,
    })?;
    Ok(match explanations.iter().map(|it| it.runs).max() {
        Some(Outlook::Yes) => Answer::Yes,
        Some(Outlook::No) => Answer::No,
        _ => Answer::CannotTell,
    })
}

/// What the drafts say about their run times.
#[derive(Default)]
struct Drafted {
    pods: Vec<Arc<Pod>>,
    jobs: BTreeMap<String, JobTiming>,
}

/// The drafts count as submitted together.
async fn add_estimates(
    observer: &mut Observer<'_>,
    explanations: &mut [Explanation],
    drafted: Drafted,
) {
    let Drafted { mut pods, jobs } = drafted;
    let wanted = HashSet::<_>::from_iter(explanations.iter().filter_map(|it| it.in_line.clone()));
    let own = observer.view.workloads.iter().filter(|it| wanted.contains(&it.uid));
    let admitted =
        HashSet::<_>::from_iter(own.filter(|it| it.holds_quota()).map(|it| it.uid.clone()));
    if admitted.len() < wanted.len() && observer.view.can_estimate() {
        pods.extend(observer.labelled_pods().await.into_iter().map(Arc::new));
    }
    let estimates = observer.estimates(|it| wanted.contains(&it.uid), &pods, jobs).await;
    for explanation in explanations {
        let Some(uid) = &explanation.in_line else { continue };
        let at_once = admitted.contains(uid).then(|| StartEstimate::at_once(observer.view.now));
        explanation.estimate = at_once.or_else(|| estimates.get(uid).cloned());
        explanation.unseen = observer.view.unseen_sources();
    }
}

async fn existing(
    observer: &mut Observer<'_>,
    registries: &registry::Client,
    name: &str,
) -> Result<Explanation> {
    let namespace = observer.namespace.clone();
    let found = observer.kubernetes.object(Kind::Pod, &namespace, name).get().await?;
    let mut events = Vec::new();
    if found.as_ref().is_none_or(|it| it.metadata.deletion_timestamp.is_some()) {
        let about = Selector::fields(format!("involvedObject.kind=Pod,involvedObject.name={name}"));
        let decode = api::event::decode;
        events = observer.list(DataSource::Events, Kind::Event, &namespace, &about, decode).await;
    }
    let Some(object) = found else {
        let id = PodId { namespace, name: name.into(), uid: String::new() };
        return match explain::gone(&observer.view, &id, &events) {
            Some(explanation) => Ok(explanation),
            None => Err(no_such_pod(observer, &id).await),
        };
    };
    observer.read_cluster().await;
    observer.read_admission_rules().await;
    observer.read_namespace(&namespace).await;
    let mut target = LabelledPod::decode(observer, &object)
        .with_context(|| format!("cannot read pod {name}"))?;
    let pod = target.member.pod.clone();
    let mut siblings = siblings_of(observer, &pod).await;
    inspect_images(observer, registries, siblings.iter_mut().chain([&mut target.member])).await;
    let awaits_scheduler = pod.lacks_node() && (pod.queue.is_none() || pod.released_by.is_some());
    let bound_pods = if awaits_scheduler { bound_pods(observer).await } else { PodsByNode::new() };
    if awaits_scheduler && pod.released_by.is_some() {
        observer.read_competing_pods(bound_pods.values().flatten()).await;
    }
    if pod.waiting.as_ref().is_some_and(|it| it.is_about_images()) {
        // Only the controller remembers the nodes and features that have lately gone.
        let cluster = &mut observer.view.cluster;
        cluster.gaps.unobserved = cluster.flavors.keys().cloned().collect();
    }
    Ok(explain::explain(&observer.view, target.input(&siblings, &bound_pods, &events)))
}

async fn no_such_pod(observer: &mut Observer<'_>, id: &PodId) -> anyhow::Error {
    let PodId { namespace, name, .. } = id;
    let all = Selector::default();
    let others =
        observer.list(DataSource::Pods, Kind::Pod, namespace, &all, |it| Ok(it.name_any())).await;
    let events = if observer.view.sees(&[DataSource::Events]) {
        "no Event says what became of one"
    } else {
        "its Events cannot be read"
    };
    let close = nearest(name, others.iter().map(String::as_str));
    let hint = close.map(|it| format!(". Did you mean {it}?")).unwrap_or_default();
    anyhow!("namespace {namespace} has no pod {name}, and {events}{hint}")
}

/// The other existing members of the pod's group.
async fn siblings_of(observer: &mut Observer<'_>, pod: &Pod) -> Vec<Member> {
    let Some(group) = pod.group_id() else { return vec![] };
    // A member may name the group in an annotation, which no selector finds.
    let (all, decode) = (Selector::default(), |object: &DynamicObject| as_queued(observer, object));
    let outcome = observer.load_list(Kind::Pod, &group.namespace, &all, decode).await;
    let mut pods = observer.seen(DataSource::Pods, outcome).flatten().unwrap_or_default();
    pods.retain(|it| it.id.name != pod.id.name && it.group_id().as_ref() == Some(&group));
    pods.into_iter().map(member).collect()
}

fn member(pod: Pod) -> Member {
    Member { pod: Arc::new(pod), ..Member::default() }
}

/// Fills in the members' images. Reads DeviceClasses and node features only if they matter.
async fn inspect_images(
    observer: &mut Observer<'_>,
    registries: &registry::Client,
    members: impl Iterator<Item = &mut Member>,
) {
    let (mut all, mut has_devices, mut has_claims) = (Vec::new(), false, false);
    for member in members {
        has_devices |= member.pod.template.requests().keys().any(|it| it.contains('/'));
        has_claims |= !member.pod.template.resource_claims.is_empty();
        // With no nodes to compare them with, the answer would be of no use.
        let matter = member.pod.lacks_node() && observer.view.sees(&[DataSource::Nodes]);
        let images =
            if matter { observer.images_of(&member.pod, registries).await } else { vec![] };
        all.extend(images.clone());
        member.images = Some(images);
    }
    if has_devices && observer.view.sees(&[DataSource::Nodes]) {
        observer.read(Kind::DeviceClass).await;
    }
    if has_claims {
        observer.read(Kind::ResourceClaimTemplate).await;
    }
    observer.read_gpus(&all).await;
    if all.iter().any(|it| it.needs_features()) {
        observer.read(Kind::NodeFeature).await;
    }
}

async fn bound_pods(observer: &mut Observer<'_>) -> PodsByNode {
    let mut by_node = PodsByNode::new();
    if observer.view.sees(&[DataSource::Nodes]) {
        for pod in observer.pods(Selector::bound_pods()).await {
            by_node.entry(pod.node.clone().unwrap_or_default()).or_default().push(pod);
        }
    }
    by_node
}

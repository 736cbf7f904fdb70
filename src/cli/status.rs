//! `tollgate status`

use anyhow::{Result, bail};
use clap::Args;
use jiff::Timestamp;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags, Output, namespace},
    observer::Observer,
    output::json,
    page::{Page, Tone, plain},
    repeat::{Frame, show},
};
use crate::{
    api::kinds::Kind,
    diagnosis::{
        DataSource, age,
        status::{
            ClusterQueueStatus, CohortStatus, LocalQueueStatus, Overview, Pods, QueueState, status,
        },
    },
    model::Quantity,
};

const BAR_CELLS: usize = 20;

#[derive(Args)]
pub struct StatusArgs {
    /// Whose LocalQueues to show [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// Show the LocalQueues of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Keep showing it as it changes
    #[arg(short, long)]
    watch: bool,

    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: &StatusArgs) -> Result<Answer> {
    let read = async || {
        let (status, scope) = read_status(args).await?;
        let json = json(&status)?;
        Ok(Frame { text: text(&status, scope.as_deref()), essence: json.clone(), json })
    };
    show(args.watch, args.output, read).await
}

/// Also returns the namespace, unless all are shown.
async fn read_status(args: &StatusArgs) -> Result<(Overview, Option<String>)> {
    let mut observer = Observer::new(&args.cluster, args.namespace.clone()).await?;
    if !observer.view.has_queueing_api {
        bail!("the cluster does not serve Kueue's API; `tollgate doctor` says what to do");
    }
    observer.adopt_settings_quietly(&ControllerFlags::default()).await;
    for kind in [Kind::ResourceFlavor, Kind::ClusterQueue, Kind::LocalQueue, Kind::Node] {
        observer.read(kind).await;
    }
    observer.read_workloads().await;
    observer.read_admission_rules().await;
    let pods = observer.labelled_pods().await;
    let Observer { view, namespace, .. } = observer;
    let sources = [DataSource::ClusterQueues, DataSource::LocalQueues, DataSource::Pods];
    if sources.iter().all(|it| view.unseen.contains_key(it)) {
        let why = &view.unseen[&DataSource::Pods];
        bail!("cannot list queues or pods in namespace {namespace}: {why}");
    }
    let scope = (!args.all_namespaces).then_some(namespace);
    Ok((status(&view, &pods, scope.as_deref()), scope))
}

fn text(status: &Overview, namespace: Option<&str>) -> String {
    let mut page = Page::new();
    for queue in &status.cluster_queues {
        cluster_queue(&mut page, queue);
        page.gap();
    }
    for it in &status.cohorts {
        cohort(&mut page, it);
        page.gap();
    }
    match (&status.local_queues[..], namespace) {
        ([], Some(it)) => page.paragraph(
            Tone::Plain,
            &format!("Namespace {it} has no LocalQueues. -A shows those of every namespace."),
        ),
        ([], None) => page.paragraph(Tone::Plain, "There are no LocalQueues."),
        (queues, _) => local_queues(&mut page, queues, namespace.is_none()),
    }
    if !status.left_out.is_empty() {
        page.gap();
        page.labelled(Tone::Doubtful, "Left out: ", &status.left_out.join("; "));
    }
    page.unseen(&status.unseen);
    page.into_text()
}

fn oldest(pods: &Pods) -> Option<String> {
    pods.oldest_waiting_since.map(|it| age(it, Timestamp::now()))
}

fn state(state: QueueState) -> (Tone, String) {
    (if state == QueueState::Active { Tone::Good } else { Tone::Bad }, format!("{state:?}"))
}

fn cluster_queue(page: &mut Page, queue: &ClusterQueueStatus) {
    let Pods { waiting, released, running, held, held_by_reason, .. } = &queue.pods;
    let oldest = oldest(&queue.pods).map(|it| format!(", oldest wait {it}")).unwrap_or_default();
    let released =
        if *released > 0 { format!(", {released} without a node") } else { String::new() };
    let counts = format!("{running} running{released}, {waiting} waiting, {held} held{oldest}");
    page.paragraph(Tone::Strong, &format!("ClusterQueue {}: {counts}", queue.name));
    if let Some(cohort) = &queue.cohort {
        page.labelled(Tone::Plain, "  Cohort: ", &format!("{cohort}{}", share(queue.share)));
    }
    if queue.state != QueueState::Active {
        let why = queue.message.as_deref().unwrap_or("no admitter has said that it is active");
        page.labelled(Tone::Bad, &format!("  {:?}: ", queue.state), why);
    }
    if *held > 0 {
        let reasons: Vec<_> =
            held_by_reason.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        page.labelled(Tone::Doubtful, "  Held: ", &reasons.join(", "));
    }
    if let Some(all) = queue.workloads.as_ref().filter(|it| it.reserving + it.pending > 0) {
        let counts = format!("{} with quota, {} pending", all.reserving, all.pending);
        page.labelled(Tone::Plain, "  Workloads: ", &counts);
        if !all.next.is_empty() {
            page.labelled(Tone::Plain, "  Next: ", &all.next.join(", "));
        }
    }
    for flavor in &queue.flavors {
        if let Some(drain) = flavor.draining {
            let text = format!("flavor {}: {}", flavor.name, drain.description());
            page.labelled(Tone::Doubtful, "  Draining: ", &text);
        }
    }
    flavors(page, queue);
}

fn share(share: Option<i64>) -> String {
    match share {
        Some(i64::MAX) => ", where it borrows with a weight of 0".into(),
        Some(share) => format!(", with a share of {share}"),
        None => String::new(),
    }
}

fn flavors(page: &mut Page, queue: &ClusterQueueStatus) {
    let mut rows = Vec::new();
    for flavor in &queue.flavors {
        for (index, resource) in flavor.resources.iter().enumerate() {
            let once = |text: String| plain(if index == 0 { text } else { String::new() });
            let quota = resource.quota.unwrap_or_default();
            let mut row = vec![
                once(flavor.name.clone()),
                once(flavor.running.to_string()),
                plain(&resource.name),
                plain(resource.used),
                plain(quota),
            ];
            row.extend(match resource.borrowed {
                Some(it) => vec![plain(it), resource.available.map_or(plain("?"), plain)],
                None => vec![bar(resource.used, quota)],
            });
            rows.push(row);
        }
    }
    let last = if queue.cohort.is_some() { &["BORROWED", "AVAILABLE"][..] } else { &[""] };
    page.table(2, &[&["FLAVOR", "RUNNING", "RESOURCE", "USED", "QUOTA"], last].concat(), rows);
}

fn cohort(page: &mut Page, cohort: &CohortStatus) {
    let parent = cohort.parent.as_ref().map(|it| format!(": in {it}{}", share(cohort.share)));
    page.paragraph(Tone::Strong, &format!("Cohort {}{}", cohort.name, parent.unwrap_or_default()));
    let rows = cohort.resources.iter().map(|it| {
        vec![
            plain(&it.flavor),
            plain(&it.name),
            plain(it.used),
            plain(it.quota),
            bar(it.used, it.quota),
        ]
    });
    page.table(2, &["FLAVOR", "RESOURCE", "USED", "SHARED", ""], rows);
}

/// Rounding never makes the bar look empty or full.
fn bar(used: Quantity, quota: Quantity) -> (Tone, String) {
    let fraction = used.fraction_of(quota);
    let (tone, cells) = match fraction {
        ..=0.0 => (Tone::Good, 0),
        ..1.0 => (Tone::Good, ((fraction * BAR_CELLS as f64) as usize).max(1)),
        _ => (Tone::Doubtful, BAR_CELLS),
    };
    let borrowed = if fraction > 1.0 { "+" } else { "" };
    (tone, format!("[{}{}]{borrowed}", "#".repeat(cells), ".".repeat(BAR_CELLS - cells)))
}

fn local_queues(page: &mut Page, queues: &[LocalQueueStatus], with_namespaces: bool) {
    let row = |queue: &LocalQueueStatus| {
        let LocalQueueStatus { namespace, name, pods, .. } = queue;
        vec![
            plain(if with_namespaces { format!("{namespace}/{name}") } else { name.clone() }),
            plain(queue.cluster_queue.as_deref().unwrap_or("-")),
            state(queue.state),
            plain(match pods.released {
                0 => pods.running.to_string(),
                released => format!("{} (+{released})", pods.running),
            }),
            plain(pods.waiting),
            (if pods.held > 0 { Tone::Doubtful } else { Tone::Plain }, pods.held.to_string()),
            plain(oldest(pods).unwrap_or("-".into())),
        ]
    };
    let heading = ["LOCALQUEUE", "CLUSTERQUEUE", "STATE", "RUNNING", "WAITING", "HELD", "OLDEST"];
    page.table(0, &heading, queues.iter().map(row));
    if queues.iter().any(|it| it.pods.released > 0) {
        page.paragraph(Tone::Faint, "(+N): released pods that have no node yet.");
    }
}

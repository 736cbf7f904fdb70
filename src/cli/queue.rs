//! `tollgate queue`

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;

use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags, Output, namespace},
    observer::Observer,
    output::json,
    page::{Page, Row, Tone, plain},
    repeat::{Frame, show},
};
use crate::{
    api::kinds::Kind,
    diagnosis::{
        DataSource, Unseen, age,
        estimate::{basis_words, caveat_words},
        span,
        waiting::{WAITING_FOR_QUOTA, Waiting, WaitingList, waiting_list},
    },
    estimate::Caveat,
};

#[derive(Args)]
pub struct QueueArgs {
    /// Whose pods and jobs to list [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// List those of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Keep showing the list as it changes
    #[arg(short, long)]
    watch: bool,

    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(args: &QueueArgs) -> Result<Answer> {
    show(args.watch, args.output, async || read(args).await).await
}

async fn read(args: &QueueArgs) -> Result<Frame> {
    let mut observer = Observer::new(&args.cluster, args.namespace.clone()).await?;
    ensure!(
        observer.view.has_queueing_api,
        "the cluster does not serve Kueue's API; `tollgate doctor` says what to do"
    );
    observer.adopt_settings_quietly(&ControllerFlags::default()).await;
    observer.read(Kind::LocalQueue).await;
    observer.read_workloads().await;
    // For a tenant these would only fail, and fill the list of what is unseen.
    if observer.view.sees(&[DataSource::OtherWorkloads]) {
        for kind in
            [Kind::ResourceFlavor, Kind::ClusterQueue, Kind::WorkloadPriorityClass, Kind::Node]
        {
            observer.read(kind).await;
        }
        observer.read_admission_rules().await;
    }
    let pods = Vec::from_iter(observer.labelled_pods().await.into_iter().map(Arc::new));
    let scope = (!args.all_namespaces).then(|| observer.namespace.clone());
    if let Some(why) =
        observer.view.unseen.get(&DataSource::OtherWorkloads).filter(|_| scope.is_none())
    {
        bail!("cannot list Workloads in every namespace: {why}. Leave out -A to list your own");
    }
    if let Some(why) = observer.view.unseen.get(&DataSource::Workloads) {
        let namespace = &observer.namespace;
        bail!(
            "cannot list Workloads in namespace {namespace}: {why}. The ClusterRole tollgate-viewer allows it"
        );
    }
    let is_shown = |own: &str| scope.as_ref().is_none_or(|it| it == own);
    let estimates = observer.estimates(|it| is_shown(&it.namespace), &pods, BTreeMap::new()).await;
    let list = waiting_list(&observer.view, &pods, &estimates, scope.as_deref());
    // The clock alone changes the times that are shown, and those of work that is overdue.
    let essence = list.items.iter().map(|it| {
        let minute = it.estimate.as_ref().and_then(|it| it.starts_at).map(|it| it.as_second() / 60);
        format!("{}/{} {:?} {} {minute:?}\n", it.namespace, it.name, it.place, it.reason)
    });
    let text = text(&list, scope.as_deref(), observer.view.now);
    Ok(Frame { essence: essence.collect(), text, json: json(&list)? })
}

fn text(list: &WaitingList, namespace: Option<&str>, now: Timestamp) -> String {
    let mut page = Page::new();
    match (&list.items[..], namespace) {
        ([], Some(it)) => page.paragraph(Tone::Plain, &format!("Nothing waits in namespace {it}.")),
        ([], None) => page.paragraph(Tone::Plain, "Nothing waits."),
        (items, _) => {
            let heading = [
                "NAMESPACE",
                "PLACE",
                "NAME",
                "QUEUE",
                "PRIORITY",
                "SIZE",
                "WAITED",
                "STARTS",
                "REASON",
            ];
            let skipped = usize::from(namespace.is_some());
            page.table(0, &heading[skipped..], items.iter().map(|it| row(it).split_off(skipped)));
            footnotes(&mut page, items, now);
        }
    }
    // A tenant's list is whole without the other namespaces.
    let is_needed = |it: &&Unseen| {
        use DataSource::{Lease, OtherLocalQueues, OtherPods, OtherWorkloads};
        ![Lease, OtherLocalQueues, OtherPods, OtherWorkloads].contains(&it.what)
    };
    page.unseen(&Vec::from_iter(list.unseen.iter().filter(is_needed).cloned()));
    page.into_text()
}

fn row(item: &Waiting) -> Row {
    let name = match &*item.kind {
        "Pod" => item.name.clone(),
        kind => format!("{}/{}", kind.to_lowercase(), item.name),
    };
    let pods = (item.pods > 1).then(|| format!("pods={}", item.pods));
    let requests = item.requests.iter().map(|(resource, amount)| format!("{resource}={amount}"));
    let size = Vec::from_iter(pods.into_iter().chain(requests)).join(",");
    let starts = match item.estimate.as_ref().map(|it| (it.starts_in_seconds, &it.caveats)) {
        Some((Some(0), _)) => "now".into(),
        Some((Some(it), caveats)) if caveats.contains(&Caveat::UnknownRunTimes) => {
            format!("within {}", span(it))
        }
        Some((Some(it), _)) => format!("in {}", span(it)),
        Some((None, caveats)) if caveats.contains(&Caveat::UnknownRunTimes) => "unknown".into(),
        _ => "-".into(),
    };
    vec![
        plain(&item.namespace),
        item.place.map_or(plain("-"), plain),
        plain(name),
        plain(&item.queue),
        plain(item.priority),
        plain(if size.is_empty() { "-" } else { &size }),
        plain(span(item.waited_seconds)),
        plain(starts),
        (if item.place.is_some() { Tone::Plain } else { Tone::Doubtful }, item.reason.clone()),
    ]
}

fn footnotes(page: &mut Page, items: &[Waiting], now: Timestamp) {
    let estimates = || items.iter().flat_map(|it| &it.estimate);
    let basis = BTreeSet::from_iter(estimates().flat_map(|it| &it.basis));
    let mut sentences = Vec::new();
    if !basis.is_empty() {
        let basis = Vec::from_iter(basis.into_iter().map(|it| basis_words(*it))).join(", ");
        sentences.push(format!(
            "The times go by {basis}. Later arrivals of higher priority can put them off"
        ));
    }
    let caveats = BTreeSet::from_iter(estimates().flat_map(|it| &it.caveats));
    sentences.extend(caveats.into_iter().map(|it| caveat_words(*it).into()));
    let oldest = estimates().filter_map(|it| it.published_at).min();
    sentences.extend(oldest.map(|it| format!("Tollgate worked this out {} ago", age(it, now))));
    if items.iter().any(|it| it.estimate.is_none() && it.reason == WAITING_FOR_QUOTA) {
        sentences.push(
            "Tollgate publishes a newcomer's place within seconds, or minutes in a long line"
                .into(),
        );
    }
    if !sentences.is_empty() {
        page.gap();
        page.paragraph(Tone::Faint, &(sentences.join(". ") + "."));
    }
}

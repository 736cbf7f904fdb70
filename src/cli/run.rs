//! `tollgate run`

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use clap::{ArgAction, Args, ValueEnum, builder::PossibleValue};
use tracing::Level;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::flags::{ClusterFlags, Output, RegistryFlags, duration, taint_key};
use super::{Answer, choices::choices};
use crate::{
    admission::{BypassResponse, EvictionSettings, FreeQuota},
    api::names::{ADMISSION_TAINT_KEY, KUEUE_NAMESPACE, NFD_NAMESPACE},
    compat::ImagePatterns,
    controller::{self, AdmitterKind, ControllerSettings, EvictWith},
    model::is_object_name,
    placement::{OnDoubt, OnUnknown, Policy},
};

choices!(AdmitterKind {
    Kueue = "kueue" => "Kueue, installed in the cluster",
    Embedded = "embedded" => "Tollgate itself, for clusters with no Kueue",
    None = "none" => "Nobody: queue no pods, and only serve --extender-addr",
});

choices!(EvictWith {
    Delete = "delete" => "Delete it, whatever its disruption budgets say",
    EvictionApi = "eviction-api"
        => "Use the Eviction API, and wait while a disruption budget forbids it",
});

#[derive(Args)]
#[command(mut_arg("nfd_namespace", |it| {
    it.default_value(NFD_NAMESPACE).help("Where NodeFeature objects are read, NFD's own namespace first")
}))]
#[command(mut_arg("kueue_namespace", |it| {
    it.default_value(KUEUE_NAMESPACE).help("Where Kueue's ConfigMap kueue-manager-config is")
}))]
pub struct RunArgs {
    /// Who decides which Workloads get quota
    #[arg(long, value_enum, default_value_t = AdmitterKind::Kueue)]
    admitter: AdmitterKind,

    /// Queue no pods, and only answer AdmissionChecks. This needs no access to pods
    #[arg(long, conflicts_with_all = ["extender_addr", "mirror_specs"])]
    admission_check_only: bool,

    /// The key of the taint that keeps pods off job nodes until they are admitted
    #[arg(
        long,
        value_name = "KEY",
        default_value = ADMISSION_TAINT_KEY,
        value_parser = taint_key,
    )]
    admission_taint_key: String,

    /// What to do with a pod whose images cannot be judged
    #[arg(long, value_enum, default_value_t = OnUnknown::Admit)]
    on_unknown: OnUnknown,

    /// What to do with a node that probably cannot run a pod's images
    #[arg(long, value_enum, default_value_t)]
    on_doubt: OnDoubt,

    /// Name each image by the digest that was checked, as its pod is released
    #[arg(long)]
    pin_images: bool,

    /// What to do with a queued pod that gets round the admission taint
    #[arg(long, value_enum, default_value_t)]
    on_bypass: BypassResponse,

    /// What to do with a released pod that grows beyond what it is charged for
    #[arg(long, value_enum, default_value_t)]
    on_resize: BypassResponse,

    /// How to remove a pod whose Workload is preempted or otherwise evicted
    #[arg(long, value_enum, default_value_t = EvictWith::Delete)]
    evict_with: EvictWith,

    /// When a deleted pod's quota goes to the next in line
    #[arg(long, value_enum, default_value_t)]
    free_quota: FreeQuota,

    /// Delete a released pod that has had no node for this long, if other work needs its quota; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration_or_zero)]
    placement_timeout: Duration,

    /// Do not check these images, as in registry.example.com/data/*
    #[arg(long, value_name = "PATTERN")]
    skip_image_check: Vec<String>,

    /// How long an answer about an image is used before its tag and artifacts are checked again
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    image_recheck: Duration,

    /// How long the last verdict stands when a pool's nodes or a node's features go missing
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration_or_zero)]
    node_data_grace: Duration,

    /// Act only while holding the Lease
    #[arg(
        long,
        value_name = "BOOL",
        action = ArgAction::Set,
        num_args = 0..=1,
        default_value_t = true,
        default_missing_value = "true",
    )]
    leader_elect: bool,

    /// Tell each namespace when its work is expected to start, in the ConfigMap tollgate-estimates
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    publish_estimates: bool,

    /// Serve the metrics of usage, which name namespaces and queues
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    usage_metrics: bool,

    /// Where to serve /healthz and /readyz
    #[arg(
        long,
        value_name = "[HOST]:PORT",
        default_value = ":8081",
        value_parser = listen_addresses,
    )]
    health_addr: Addresses,

    /// Where to serve /metrics
    #[arg(
        long,
        value_name = "[HOST]:PORT",
        default_value = ":8080",
        value_parser = listen_addresses,
    )]
    metrics_addr: Addresses,

    /// Serve a kube-scheduler extender here. It has no authentication, so keep it on loopback
    #[arg(long, value_name = "[HOST]:PORT", value_parser = listen_addresses, required_if_eq("admitter", "none"))]
    extender_addr: Option<Addresses>,

    /// The schedulerName of the pods that the extender judges
    #[arg(long, value_name = "NAME", default_value = "custom-scheduler", value_parser = scheduler_name)]
    extender_scheduler_name: String,

    /// Keep a NodeFeatureGroup for each compatibility spec that a pod uses
    #[arg(long)]
    mirror_specs: bool,

    /// error, warn, info or debug; or a number as the Go controller took, 3 and up being debug
    #[arg(
        long,
        visible_alias = "zap-log-level",
        value_name = "LEVEL",
        default_value = "info",
        value_parser = log_level,
    )]
    log_level: Level,

    /// The form of each line of the log
    #[arg(long, value_enum, default_value_t = Output::Text)]
    log_format: Output,

    /// Accepted for the Go controller's sake and not read: PodsReady is always reported
    #[arg(long, value_name = "FILE")]
    kueue_config: Option<String>,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    registries: RegistryFlags,
}

/// An alias, so that clap takes the list as one value.
type Addresses = Vec<SocketAddr>;

pub fn run(args: RunArgs) -> Answer {
    // At debug level, libraries would log whole requests.
    let filter = Targets::new().with_target("tollgate", args.log_level);
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let output = match args.log_format {
        Output::Text => output.boxed(),
        Output::Json => output.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(output).with(filter).init();

    if args.admission_check_only && args.admitter != AdmitterKind::Kueue {
        tracing::error!(error = "--admission-check-only needs --admitter=kueue", "stopping");
        return Answer::CannotTell;
    }
    let (extender, scheduler) = (args.extender_addr, args.extender_scheduler_name);
    let settings = ControllerSettings {
        admitter: args.admitter,
        admission_check_only: args.admission_check_only,
        policy: Policy {
            admission_taint_key: args.admission_taint_key,
            on_unknown: args.on_unknown,
            on_doubt: args.on_doubt,
            pins_images: args.pin_images,
            scheduler: extender.is_some().then(|| scheduler.clone()),
        },
        eviction: EvictionSettings {
            on_bypass: args.on_bypass,
            on_resize: args.on_resize,
            free_quota: args.free_quota,
            placement_timeout: Some(args.placement_timeout)
                .filter(|it| !it.is_zero())
                .and_then(|it| it.try_into().ok()),
        },
        evict_with: args.evict_with,
        registries: args.registries.into(),
        image_recheck: args.image_recheck,
        node_data_grace: args.node_data_grace,
        unchecked_images: ImagePatterns::new(&args.skip_image_check.join(",")),
        system_namespace: args.cluster.system_namespace.clone(),
        nfd_namespace: args.cluster.nfd_namespace.clone().unwrap_or_default(),
        kueue_namespace: args.cluster.kueue_namespace.clone().unwrap_or_default(),
        leader_elect: args.leader_elect,
        health_addresses: args.health_addr,
        metrics_addresses: args.metrics_addr,
        extender_addresses: extender,
        scheduler_name: scheduler,
        mirrors_specs: args.mirror_specs,
        publishes_estimates: args.publish_estimates,
        serves_usage: args.usage_metrics,
    };
    let work = async { controller::run(args.cluster.connect().await?, settings).await };
    // The API server is the bottleneck, and handing work between threads costs more than the work.
    let outcome = super::block_in(&mut tokio::runtime::Builder::new_current_thread(), work);
    // Through the log, so that the last line has the same form as the rest.
    let Err(error) = outcome else { return Answer::Yes };
    tracing::error!(error = format!("{error:#}"), "stopping");
    Answer::CannotTell
}

fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    if matches!(text, "0" | "0s") { Ok(Duration::ZERO) } else { duration(text) }
}

fn scheduler_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text)
        .then(|| text.into())
        .ok_or("expected lower-case letters, digits, '-' and '.'")
}

/// As in Go, `:8080` means every interface. IPv6 comes first as it serves both families.
fn listen_addresses(text: &str) -> Result<Addresses, String> {
    match text.strip_prefix(':').map(str::parse::<u16>) {
        Some(Ok(port)) => {
            Ok(vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()])
        }
        _ => text.to_socket_addrs().map(Iterator::collect).map_err(|it| it.to_string()),
    }
}

fn log_level(text: &str) -> Result<Level, &'static str> {
    match (text.to_lowercase().as_str(), text.parse::<u32>()) {
        ("error" | "panic", _) => Ok(Level::ERROR),
        ("warn", _) => Ok(Level::WARN),
        ("info", _) | (_, Ok(0..=2)) => Ok(Level::INFO),
        ("debug", _) | (_, Ok(_)) => Ok(Level::DEBUG),
        _ => Err("expected error, warn, info, debug or a number"),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        args: RunArgs,
    }

    fn parse(flags: &str) -> Result<RunArgs, String> {
        let words = std::iter::once("run").chain(flags.split_whitespace());
        Run::try_parse_from(words).map(|it| it.args).map_err(|it| it.to_string())
    }

    #[test]
    fn the_go_controllers_flags_and_defaults_hold() {
        let args = parse("--kueue-config=/absent.yaml --zap-log-level=2").unwrap();
        assert_eq!(args.admission_taint_key, "kueue.x-k8s.io/kueue-admission");
        assert_eq!((args.log_level, args.leader_elect), (Level::INFO, true));
        assert_eq!(args.health_addr[1].to_string(), "0.0.0.0:8081");
        assert_eq!(args.metrics_addr[0].port(), 8080);
        assert!(!parse("--leader-elect=false").unwrap().leader_elect);
    }

    #[test]
    fn a_bad_value_is_refused_with_its_flag() {
        for flag in [
            "--admission-taint-key=",
            "--admission-taint-key=a/b:NoSchedule",
            "--health-addr=8081",
            "--insecure-registry=http://r.example",
            "--nfd-namespace=",
            "--image-recheck=0s",
            "--registry-timeout=5",
            "--log-level=loud",
            "--placement-timeout=-1m",
            "--on-bypass=evict",
            "--extender-addr=8888",
            "--extender-scheduler-name=a,b",
        ] {
            let error = parse(flag).err().unwrap();
            assert!(error.contains(flag.split('=').next().unwrap()), "{error}");
        }
        assert!(parse("--admitter=none").err().unwrap().contains("--extender-addr"));
    }
}

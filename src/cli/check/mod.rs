//! `tollgate check`

mod report;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgGroup, Args};

use self::report::CheckReport;
use super::{
    Answer,
    flags::{ClusterFlags, ControllerFlags, Output, RegistryFlags},
    observer::Observer,
    output::{note, printable},
};
use crate::{
    api::{
        files::{self, Nodes},
        kinds::Kind,
    },
    compat::{Image, NamedSpec, Spec, Verdict, spellings},
    registry::{self, Keyring},
};

#[derive(Args)]
#[command(group(ArgGroup::new("subject").args(["image", "spec"]).required(true).multiple(true)))]
pub struct CheckArgs {
    /// The image, as a pod would name it
    image: Option<String>,

    /// A compatibility spec, or a ConfigMap that holds one, to judge besides or without an image
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,

    /// NodeFeature and Node manifests to use in place of a cluster
    #[arg(long, value_name = "FILE")]
    features: Vec<PathBuf>,

    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    registries: RegistryFlags,
}

pub fn run(args: CheckArgs) -> Result<Answer> {
    let CheckArgs { image: name, spec, features, output, cluster, registries } = args;
    let specs = spec.as_deref().map(read_spec).into_iter().collect::<Result<_>>()?;
    let mut image = Image { name: name.clone().unwrap_or_default(), specs, ..Image::default() };
    let mut nodes = Nodes::default();
    for path in &features {
        let file = path.display();
        let ignored = nodes.read(&super::read(path)?);
        for kind in ignored.map_err(|it| anyhow!("cannot read {file}: {it}"))? {
            note(&format!("ignoring objects of kind {kind:?} in {file}"));
        }
    }
    super::block_on(async {
        let mut registries = registry::RegistrySettings::from(registries);
        if features.is_empty() {
            nodes = from_cluster(&cluster, &mut image, &mut registries).await?;
        }
        if let Some(name) = &name {
            let client = registry::Client::for_command(registries)?;
            let found = client.inspect(name, &Keyring::default()).await;
            image.inspected = Some(found.map(Arc::new).map_err(|it| it.to_string()));
        }
        Ok(())
    })?;

    let report = CheckReport::new(&image, &nodes);
    output.print(&report, || printable(&report.to_string()))?;
    Ok(match report.verdict {
        Verdict::Compatible => Answer::Yes,
        Verdict::Incompatible => Answer::No,
        Verdict::Unknown => Answer::CannotTell,
    })
}

fn read_spec(path: &Path) -> Result<Arc<NamedSpec>> {
    let origin = path.display().to_string();
    let Ok([found]) = <[_; 1]>::try_from(files::specs(&super::read(path)?)) else {
        bail!("{origin} holds several ConfigMaps; give one");
    };
    let place = found.place.map_or(origin.clone(), |it| format!("{origin}, {it}"));
    let spec = found.text.and_then(|it| Spec::parse(&it)).map_err(|it| anyhow!("{place}: {it}"))?;
    Ok(NamedSpec::new(origin, Ok(spec)))
}

/// Reads the nodes as the leader does. Adds its specs to `image`, and its hosts to `registries`.
async fn from_cluster(
    flags: &ClusterFlags,
    image: &mut Image,
    registries: &mut registry::RegistrySettings,
) -> Result<Nodes> {
    let connected = Observer::without_kueue(flags, None).await;
    let mut observer = connected.context("give --features to check without a cluster")?;
    observer.read_settings(&ControllerFlags::default()).await;
    observer.inherit_registries(registries);
    observer.load(Kind::Node, "").await?;
    ensure!(!observer.view.cluster.nodes.is_empty(), "the cluster has no nodes");
    observer.load(Kind::NodeFeature, "").await?;
    if !observer.view.has_nfd {
        note("Node Feature Discovery is not installed");
    }
    if !image.name.is_empty() {
        observer.load(Kind::ConfigMap, "").await?;
        image.specs.extend(observer.view.specs.image(&image.name, None).specs);
        if observer.settings.unchecked_images().cover(&spellings(&image.name)) {
            note("the controller's --skip-image-check lets this image go to any node");
        }
    }
    let nodes = observer.view.cluster.nodes.into_iter();
    let labels = nodes.map(|(name, node)| (name, node.labels)).collect();
    Ok(Nodes { labels, features: observer.view.features })
}

//! `tollgate check`

mod report;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail, ensure};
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
    compat::{Image, NamedSpec, NodePlatforms, Spec, Usage, Verdict, spellings},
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

    /// Judge only the nodes that have an NVIDIA GPU, as for a pod that asks for one
    #[arg(long)]
    gpu: bool,

    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    registries: RegistryFlags,
}

pub fn run(args: CheckArgs) -> Result<Answer> {
    let CheckArgs { image: name, spec, features, gpu, output, cluster, registries } = args;
    let specs = spec.as_deref().map(read_spec).into_iter().collect::<Result<_>>()?;
    let usage = Usage::with_gpu();
    let mut image =
        Image { name: name.clone().unwrap_or_default(), specs, usage, ..Image::default() };
    let (mut nodes, mut refuses_doubts) = (Nodes::default(), false);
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
            match Observer::without_kueue(&cluster, None).await {
                Ok(observer) => {
                    (nodes, refuses_doubts) =
                        from_cluster(observer, &mut image, &mut registries).await?
                }
                Err(error) if name.is_some() => {
                    note(&format!(
                        "showing only what the image needs, as there are no --features and no cluster: {error:#}"
                    ));
                }
                Err(error) => {
                    return Err(error.context("give --features to check without a cluster"));
                }
            }
        }
        if let Some(name) = &name {
            let client = registry::Client::for_command(registries)?;
            client.fetch_configs_for(match NodePlatforms::of(&nodes.cluster) {
                none if none == NodePlatforms::default() => NodePlatforms::all(),
                some => some,
            });
            let found = client.inspect(name, &Keyring::default()).await;
            image.inspected = Some(found.map(Arc::new).map_err(|it| it.to_string()));
        }
        Ok(())
    })?;

    let report = CheckReport::new(&image, &nodes, gpu, refuses_doubts);
    output.print(&report, || printable(&report.to_string()))?;
    Ok(match report.verdict {
        Verdict::Compatible | Verdict::Doubtful => Answer::Yes,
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
/// Also returns whether the leader refuses Doubtful nodes.
async fn from_cluster(
    mut observer: Observer<'_>,
    image: &mut Image,
    registries: &mut registry::RegistrySettings,
) -> Result<(Nodes, bool)> {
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
        image.specs.extend(observer.view.specs.image(&image.name, Usage::default(), None).specs);
        if let Err(error) = observer.load(Kind::ResourceSlice, "").await {
            note(&format!("GPUs that only DRA describes are left out: {error}"));
        }
        if observer.settings.unchecked_images().cover(&spellings(&image.name)) {
            note("the controller's --skip-image-check lets this image go to any node");
        }
    }
    let nodes = Nodes { cluster: observer.view.cluster, features: observer.view.features };
    Ok((nodes, observer.settings.holds_doubtful))
}

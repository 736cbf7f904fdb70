//! `tollgate check`

mod report;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgGroup, Args};
use kube::ResourceExt;

use self::report::Report;
use super::{
    Answer,
    flags::{ClusterFlags, Output, RegistryFlags},
    output::{json, print, printable, tell},
    reader::Reader,
};
use crate::{
    api::{
        files::{self, Nodes},
        kinds::{Kind, KueueVersion},
    },
    client::{Kubernetes, Selector},
    compat::{Image, NamedSpec, Spec, Verdict},
    registry::{self, Keyring},
};

#[derive(Args)]
#[command(group(ArgGroup::new("subject").args(["image", "spec"]).required(true).multiple(true)))]
pub struct Arguments {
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

pub fn run(arguments: Arguments) -> Result<Answer> {
    let Arguments { image: name, spec, features, output, cluster, registries } = arguments;
    let specs = spec.as_deref().map(read_spec).into_iter().collect::<Result<_>>()?;
    let mut image = Image { name: name.clone().unwrap_or_default(), specs, ..Image::default() };
    let mut nodes = Nodes::default();
    for path in &features {
        let file = path.display();
        for kind in
            nodes.read(&super::read(path)?).map_err(|it| anyhow!("cannot read {file}: {it}"))?
        {
            tell("note", &format!("ignoring objects of kind {kind:?} in {file}"));
        }
    }
    super::block_on(async {
        if features.is_empty() {
            nodes = from_cluster(&cluster, &mut image).await?;
        }
        if let Some(name) = &name {
            let found = registry::Client::for_command(registries.into())?
                .inspect(name, &Keyring::default())
                .await;
            image.inspected = Some(found.map(Arc::new).map_err(|it| it.to_string()));
        }
        Ok(())
    })?;

    let report = Report::new(&image, &nodes);
    print(&match output {
        Output::Text => printable(&report.to_string()),
        Output::Json => json(&report)?,
    })?;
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
    Ok(Arc::new(NamedSpec { origin, spec: Ok(spec) }))
}

/// Reads what the controller watches, and adds the ConfigMap specs for the image.
async fn from_cluster(flags: &ClusterFlags, image: &mut Image) -> Result<Nodes> {
    let client = flags.reach().await.context("give --features to check without a cluster")?;
    // No Kueue object is read, so the version does not matter.
    let kubernetes = Kubernetes::new(client, KueueVersion::V1beta2);
    let mut nodes = Nodes::default();
    kubernetes
        .list(Kind::Node, "", &Selector::default(), |it| {
            drop(nodes.labels.insert(it.name_any(), it.labels().clone().into()))
        })
        .await?;
    ensure!(!nodes.labels.is_empty(), "the cluster has no nodes");

    let reader = Reader(&kubernetes);
    match reader.features(&flags.nfd_namespace, &Selector::default()).await? {
        Some(features) => nodes.features = features,
        None => tell("note", "Node Feature Discovery is not installed"),
    }
    if !image.name.is_empty() {
        let specs = reader.specs(&flags.system_namespace).await?;
        image.specs.extend(specs.image(&image.name, None).specs);
    }
    Ok(nodes)
}

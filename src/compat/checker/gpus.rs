//! The check of an image's CUDA needs against a node's GPUs.

use std::{
    cell::{OnceCell, RefCell},
    collections::BTreeSet,
    ptr,
    rc::Rc,
};

use foldhash::HashMap;

use super::{Check, Host, ImageChecker, Report};
use crate::{
    compat::{Build, Config, CudaNeeds, Image, ImageConfig, Verdict, cuda::Finding, usage::GpuUse},
    model::{Cluster, Gpu, Node},
};

const UNREAD_CLAIM: &str = "needs CUDA if the container's claim is for a GPU, and that claim does not \
    exist or cannot be read";

/// A config and a container, by address.
type NeedsKey = (*const ImageConfig, *const GpuUse);

type Findings = HashMap<(NeedsKey, Gpu), Option<Rc<Finding>>>;

/// A cluster has few kinds of GPU, so each is judged once.
#[derive(Default)]
pub(super) struct CudaCache {
    needs: RefCell<HashMap<NeedsKey, Option<CudaNeeds>>>,
    findings: RefCell<Findings>,
    drivers_are_published: OnceCell<bool>,
}

impl CudaCache {
    /// `None` if the container needs no CUDA.
    fn judge(&self, config: &ImageConfig, container: &GpuUse, gpu: Gpu) -> Option<Rc<Finding>> {
        let key = (ptr::from_ref(config), ptr::from_ref(container));
        let judge = || {
            let mut needs = self.needs.borrow_mut();
            let needs = needs.entry(key).or_insert_with(|| CudaNeeds::of(config, container));
            needs.as_ref().map(|it| Rc::new(it.judge(&gpu)))
        };
        self.findings.borrow_mut().entry((key, gpu)).or_insert_with(judge).clone()
    }
}

fn needs_cuda(image: &Image, container: &GpuUse) -> bool {
    image.configs().any(|it| CudaNeeds::of(it, container).is_some())
}

fn asks_for_gpu(container: &GpuUse, cluster: &Cluster) -> bool {
    let is_for_gpu = |claim| cluster.dra.gpu_requests(claim).next().is_some();
    container.claims.is_empty() || container.claims.iter().any(is_for_gpu)
}

/// Each kind of GPU that the node has, or had just before its labels went missing. Never empty.
fn gpus_of(node: &Node, cluster: &Cluster) -> Vec<Gpu> {
    let mut gpus =
        Vec::from_iter(cluster.dra.slices_of(&node.name).flat_map(|it| &it.kinds).copied());
    if gpus.is_empty() {
        let earlier = cluster.gaps.departed.get(&node.name).filter(|_| !node.states_driver());
        let gpu = earlier.and_then(|it| it.gpu.as_deref()).or(node.gpu.as_deref());
        gpus.push(gpu.copied().unwrap_or_default());
    }
    gpus
}

impl<'a> ImageChecker<'a> {
    pub fn asks_for_gpu(&self) -> bool {
        self.cluster.is_some_and(|cluster| self.containers().any(|it| asks_for_gpu(it, cluster)))
    }

    fn containers(&self) -> impl Iterator<Item = &'a GpuUse> + use<'a> {
        self.images.iter().flat_map(|it| &it.usage.gpus)
    }

    /// Whether DRA could never give the pod a GPU on this node. With no slice in sight, it might.
    pub fn lacks_gpu(&self, node: &Node) -> bool {
        let Some(cluster) = self.cluster.filter(|it| it.dra.has_gpus()) else { return false };
        let is_unmet = |container: &GpuUse| {
            asks_for_gpu(container, cluster)
                && !cluster.dra.has_gpus_on(&node.name)
                && !(container.claims.is_empty() && node.advertises_gpus())
        };
        self.containers().any(is_unmet)
    }

    /// How many whole GPUs the pod's claims take. `None` if not every GPU would do for them.
    pub fn claimed_gpus(&self) -> Option<u32> {
        let Some(cluster) = self.cluster else { return Some(0) };
        let claims = BTreeSet::from_iter(self.containers().flat_map(|it| &it.claims));
        let mut requests = claims.into_iter().flat_map(|it| cluster.dra.gpu_requests(it));
        requests.try_fold(0_u32, |sum, it| Some(sum.saturating_add(it.whole_gpus()?)))
    }

    /// Whether the images need CUDA, and pass only because no node states its driver.
    pub fn skips_drivers(&self) -> bool {
        self.cluster.is_some_and(|it| !self.drivers_are_published(it))
            && self
                .images
                .iter()
                .any(|image| image.usage.gpus.iter().any(|it| needs_cuda(image, it)))
    }

    pub(super) fn check_cuda(
        &self,
        image: &'a Image,
        build: &'a Build,
        host: Host<'_, 'a>,
        report: Report<'_>,
    ) {
        let Some(cluster) = self.cluster else { return };
        for container in &image.usage.gpus {
            if !asks_for_gpu(container, cluster) {
                let is_unread = container.claims.iter().any(|it| !cluster.dra.knows(it));
                let has_needs =
                    |config| self.cuda.judge(config, container, Gpu::default()).is_some();
                if is_unread && image.configs().any(has_needs) {
                    let detail = || UNREAD_CLAIM.into();
                    report(Check::new("cuda", Verdict::Unknown, &detail));
                }
                continue;
            }
            let gpus = gpus_of(host.node, cluster);
            // If the architecture is not known, the build that fares best counts.
            let is_candidate = |it: &&Build| match host.platform.architecture {
                Some(_) => ptr::eq(*it, build),
                None => it.platform.fit(host.platform).is_some(),
            };
            let configs = image.builds().filter(is_candidate).filter_map(|it| it.config.read());
            let findings = configs.map(|config| self.on_all(config, container, &gpus));
            match findings.min_by_key(|it| it.as_ref().map(|(verdict, _)| *verdict)) {
                Some(None) => {}
                Some(Some((verdict, finding))) => {
                    let is_missing = verdict < Verdict::Unknown
                        && gpus.iter().all(|it| it.cuda.is_none())
                        && (!container.claims.is_empty() || self.drivers_are_published(cluster));
                    let detail = || finding.detail.clone();
                    let check = Check::new("cuda", verdict, &detail);
                    let awaits_node = is_missing && cluster.gaps.joined.contains(&host.node.name);
                    let is_unknown = is_missing && verdict == Verdict::Compatible;
                    let verdict = if is_unknown { Verdict::Unknown } else { verdict };
                    report(Check { verdict, awaits_node, ..check });
                }
                None => self.report_unread(build, &gpus, cluster, report),
            }
        }
    }

    /// A claim may select among a node's GPUs, so it is Incompatible only if all of them are.
    fn on_all(
        &self,
        config: &ImageConfig,
        container: &GpuUse,
        gpus: &[Gpu],
    ) -> Option<(Verdict, Rc<Finding>)> {
        let findings = || gpus.iter().filter_map(|gpu| self.cuda.judge(config, container, *gpu));
        let worst = findings().max_by_key(|it| it.verdict)?;
        let is_mixed = worst.verdict == Verdict::Incompatible
            && findings().any(|it| it.verdict != Verdict::Incompatible);
        Some((if is_mixed { Verdict::Doubtful } else { worst.verdict }, worst))
    }

    /// A config that is missing matters only if there is something to compare it with.
    fn report_unread(&self, build: &Build, gpus: &[Gpu], cluster: &Cluster, report: Report<'_>) {
        let why = match &build.config {
            Config::Failed(why) | Config::Withheld(why) => why,
            Config::Unread => "it has not been fetched for this platform yet",
            Config::Read(_) | Config::Malformed(_) => return,
        };
        if gpus != [Gpu::default()] || self.drivers_are_published(cluster) {
            let detail = || format!("may need CUDA, but its config is not known: {why}");
            let check = Check::new("config", Verdict::Unknown, &detail);
            report(Check { awaits_node: build.config == Config::Unread, ..check });
        }
    }

    /// If no node states its driver, the cluster runs nothing that would, and nothing is missing.
    fn drivers_are_published(&self, cluster: &Cluster) -> bool {
        let mut nodes = cluster.nodes.values().chain(cluster.gaps.departed.values());
        let find = || cluster.dra.has_gpus() || nodes.any(Node::states_driver);
        *self.cuda.drivers_are_published.get_or_init(find)
    }
}

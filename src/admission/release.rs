//! What to add to a pod whose Workload has been admitted.

use super::{notice, reason, submission::Applicant};
use crate::{
    compat::Image,
    model::{Admission, Flavor, Labels, Notice, Pod, Toleration, Workload},
    placement::{Passage, Site, Survey, admission_tolerations, flavor_tolerations},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Release {
    pub flavors: Vec<String>,
    /// Only those that the pod lacks.
    pub tolerations: Vec<Toleration>,
    /// Why the images are not known to run, if they are not.
    pub doubt: Option<String>,
    /// Whether every image is exempt from the check.
    pub unchecked: bool,
    /// Asked for by admission checks.
    pub labels: Labels,
    pub annotations: Labels,
    /// About this pod.
    pub warnings: Vec<Notice>,
    /// About an image or a node, and so the same for many pods.
    pub shared_warnings: Vec<Notice>,
}

/// Tolerations for the classes that have become known to run a pod since its release.
pub fn further_classes(pod: &Pod, site: Site<'_>, images: &[Image]) -> Vec<Toleration> {
    let key = &site.policy.admission_taint_key;
    let flavors = pod.released_towards.iter().map(|it| site.cluster.flavor(it));
    let Ok(flavors) = flavors.collect::<Result<Vec<_>, _>>() else { return vec![] };
    // Each class is judged on its own, as if none had been opened yet.
    let mut unreleased = pod.template.clone();
    unreleased.tolerations.retain(|it| it.key != *key);
    match Survey::new(site, &unreleased, images).passage(&flavors, &[]) {
        Ok(Passage { tolerations, doubt: None, .. }) if !flavors.is_empty() => {
            let mut further = pod.template.lacking(&tolerations);
            further.retain(|it| it.key == *key && !it.takes_any_value());
            further
        }
        _ => vec![],
    }
}

impl Release {
    pub fn verdict(&self) -> &'static str {
        match self.doubt {
            Some(_) => "Unknown",
            None if self.unchecked => "Skipped",
            None => "Compatible",
        }
    }
}

impl<'a> Applicant<'a> {
    /// Judges the assigned flavors afresh: nodes and flavors may have changed since submission.
    pub fn release(&self, workload: &Workload, admission: &Admission) -> Result<Release, Notice> {
        self.check()?;

        let extra: Vec<_> = workload.pod_updates().flat_map(|it| it.tolerations.clone()).collect();
        let (flavors, passage) = self.passage(admission, extra)?;

        let mut release = Release {
            flavors: flavors.iter().map(|it| it.name.clone()).collect(),
            labels: workload.pod_updates().flat_map(|it| it.labels.clone()).collect(),
            annotations: workload.pod_updates().flat_map(|it| it.annotations.clone()).collect(),
            unchecked: self.images.is_empty(),
            tolerations: self.pod.template.lacking(&passage.tolerations),
            ..Release::default()
        };

        if admission.usage.is_empty() {
            let message = format!(
                "The pod requests nothing that its queue counts, so it uses no quota. Released towards: {}",
                release.flavors.join(", ")
            );
            release.warnings.push(Notice::new(reason::NO_FLAVOR_ASSIGNED, message));
        }
        for (key, value) in workload.pod_updates().flat_map(|it| &it.node_selector) {
            if self.pod.template.node_selector.get(key) != Some(value) {
                let message = format!(
                    "An admission check selects nodes with {key}={value}, but a pod's node selector cannot change"
                );
                release.warnings.push(Notice::new(reason::NODE_SELECTOR_IGNORED, message));
            }
        }
        if let Some(leak) = passage.leak {
            let message =
                format!("A node without a taint of its own is open to the pod, and {leak}");
            release.shared_warnings.push(Notice::new(reason::UNTAINTED_NODE, message));
        }
        if let (Some(doubt), None) = (&passage.doubt, &self.pod.node) {
            let message = format!("Released without knowing that the images can run: {doubt}");
            release.shared_warnings.push(Notice::new(reason::UNKNOWN_COMPATIBILITY, message));
        }
        Ok(Release { doubt: passage.doubt, ..release })
    }

    fn passage(
        &self,
        admission: &Admission,
        extra: Vec<Toleration>,
    ) -> Result<(Vec<&'a Flavor>, Passage), Notice> {
        let not_ready = |missing: &String| Notice::new(reason::QUEUE_NOT_READY, missing);
        let assigned = admission.usage.keys().map(|name| self.site.cluster.flavor(name));
        let flavors = assigned.collect::<Result<Vec<_>, _>>().map_err(|it| not_ready(&it))?;
        if self.pod.node.is_some() {
            let key = &self.site.policy.admission_taint_key;
            let tolerations = [
                flavor_tolerations(&flavors, key),
                extra,
                admission_tolerations(&flavors, key, None),
            ]
            .concat()
            .into();
            let doubt = Some("the pod had a node before it was admitted".into());
            return Ok((flavors, Passage { tolerations, doubt, ..Passage::default() }));
        }
        if flavors.is_empty() {
            return self
                .choice
                .as_ref()
                .map_err(not_ready)?
                .without_assignment(&self.survey, &extra);
        }
        if let Some(flavor) = flavors.iter().find(|it| it.topology_aware) {
            let message = format!("Kueue assigned the topology-aware flavor {}", flavor.name);
            return Err(Notice::new(reason::NO_MATCHING_FLAVOR, message));
        }
        match self.survey.passage(&flavors, &extra) {
            Ok(passage) => Ok((flavors, passage)),
            Err(obstacle) => Err(notice::blocked([(&flavors[..], &obstacle)])),
        }
    }
}

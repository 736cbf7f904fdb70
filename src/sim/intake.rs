//! Asks the controller's core what to submit for a pod, and how to release it. Like pods share answers.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::json;

use super::input::{Prototype, Setup};
use crate::{
    admission::{
        PodState, Response, Resubmission, Rules, Step,
        group::{self, Group, GroupStep, Member},
        next_step, reason,
    },
    compat::{Image, pod_images::by_specs_alone},
    model::{
        Admission, GroupId, MemberSlot, Membership, Narrowing, Notice, Pod, PodId, Template, Usage,
        Workload,
    },
    placement::{ClusterSnapshot, Memo, untainted_node},
    quota::{self, Admitter, Grant},
};

/// Late enough for the core to have broken any silence about a wait.
const LATER: Timestamp = Timestamp::constant(86_400, 0);

/// All that admission and placement can tell about a pod.
pub struct Shape {
    pub pod: Arc<Pod>,
    pub images: Vec<Image>,
    /// The first that has this shape.
    pub prototype: Arc<Prototype>,
}

/// A pod that may go to a node.
pub struct Route {
    pub shape: usize,
    pub template: Template,
    /// Set if it holds quota.
    pub admission: Option<Admission>,
    pub flavors: Vec<String>,
    /// Set if a gate was removed.
    pub narrowing: Option<Narrowing>,
}

/// A Workload, and the members that it was first made for.
pub struct Bid {
    ask: usize,
    pub workload: Workload,
    pub members: Vec<(usize, Member)>,
}

/// A pod or a group that is to be queued.
pub struct PodGroup {
    pub shapes: Vec<usize>,
    /// For a group: its name, its members' names, and its size if that differs from what they say.
    pub group: Option<(GroupId, Vec<String>, Option<usize>)>,
}

pub type Held = Arc<Notice>;
/// The route of each member.
type Released = Result<Arc<[usize]>, Held>;

pub struct Intake {
    pub setup: Setup,
    memo: Memo,
    pub shapes: Vec<Shape>,
    pub routes: Vec<Route>,
    /// About the first queued pod that nothing would hold back in a real cluster.
    pub note: Option<String>,
    shape_numbers: HashMap<String, usize>,
    pub bids: Vec<Bid>,
    bid_numbers: HashMap<Vec<usize>, Result<usize, Held>>,
    releases: HashMap<(usize, Grant), Released>,
    direct_routes: HashMap<usize, usize>,
}

fn held(step: Step) -> Held {
    Arc::new(match step {
        Step::Notify(notice) => notice,
        _ => Notice::new(reason::NO_MATCHING_FLAVOR, "The assigned flavors cannot run the pod"),
    })
}

impl Intake {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            memo: Memo::default(),
            shapes: vec![],
            routes: vec![],
            note: None,
            shape_numbers: HashMap::new(),
            bids: vec![],
            bid_numbers: HashMap::new(),
            releases: HashMap::new(),
            direct_routes: HashMap::new(),
        }
    }

    pub fn snapshot(&self) -> ClusterSnapshot<'_> {
        let Setup { cluster, features, settings, .. } = &self.setup;
        ClusterSnapshot { cluster, features, policy: &settings.policy, memo: &self.memo }
    }

    /// The shape of its first attempt, and that of any later one.
    pub fn shapes_of(&mut self, prototype: &Arc<Prototype>) -> [usize; 2] {
        let first = self.shape_of(&prototype.pod, prototype);
        [first, self.resubmission(&prototype.pod).map_or(first, |it| self.shape_of(&it, prototype))]
    }

    /// A pod that a snapshot shows as released, as it would be created again.
    fn resubmission(&self, pod: &Pod) -> Option<Pod> {
        if pod.released_towards.is_empty() || !pod.resubmit {
            return None;
        }
        let flavors: Vec<_> =
            pod.released_towards.iter().flat_map(|it| self.setup.cluster.flavor(it)).collect();
        Some(Resubmission::of(pod, self.snapshot(), &flavors, &Workload::default()).applied_to(pod))
    }

    pub fn shape_of(&mut self, pod: &Pod, prototype: &Arc<Prototype>) -> usize {
        let setup = &self.setup;
        let mut images = by_specs_alone(pod, &setup.settings.unchecked_images, &setup.specs);
        images.retain(Image::is_known_to_restrict);
        let group = pod.group.as_ref().map(|it| (it.name.is_empty(), &it.total));
        let names = Vec::from_iter(images.iter().map(|it| &it.name));
        let key = json!([
            (&pod.id.namespace, &pod.queue, &pod.workload_priority_class, pod.priority, group),
            (&pod.template, &pod.topology, &prototype.ports, names, &pod.resubmission.unplaced_in),
            (&pod.scheduler, &pod.scheduling_gates, &pod.released_towards, pod.node.is_some()),
        ]);
        let is_exposed = pod.queue.is_some()
            && pod.node.is_none()
            && pod.released_towards.is_empty()
            && !pod.is_gated();
        if let (None, true) = (&self.note, is_exposed) {
            self.note = untainted_node(self.snapshot(), &pod.template).map(|node| {
                format!(
                    "pod {} fits node {node}, which lacks the admission taint. In a cluster it would not wait for admission. Here it does, and can then land there whatever its flavor",
                    pod.id
                )
            });
        }
        *self.shape_numbers.entry(key.to_string()).or_insert_with(|| {
            let pod = Arc::new(Pod { node: None, released_towards: vec![], ..Pod::clone(pod) });
            self.shapes.push(Shape { pod, images, prototype: prototype.clone() });
            self.shapes.len() - 1
        })
    }

    /// The number of the party's Workload, or why it gets none.
    pub fn bid(&mut self, party: &PodGroup, admitter: &mut Admitter) -> Result<usize, Held> {
        // What holds a group back is told with its own names.
        let is_shared = |it: &Result<_, _>| it.is_ok() || party.group.is_none();
        if let Some(known) = self.bid_numbers.get(&party.shapes).filter(|it| is_shared(it)) {
            return known.clone();
        }
        let bid = self.submit(party, admitter).map(|bid| {
            self.bids.push(bid);
            self.bids.len() - 1
        });
        // A shorter run of a group says nothing about one that is merely incomplete.
        if party.group.as_ref().is_none_or(|it| it.2.is_none()) {
            self.bid_numbers.insert(party.shapes.clone(), bid.clone());
        }
        bid
    }

    pub fn ask(&self, bid: usize) -> usize {
        self.bids[bid].ask
    }

    fn members(&self, party: &PodGroup) -> Vec<(usize, Member)> {
        let member = |(index, &number): (usize, &usize)| {
            let Shape { pod, images, .. } = &self.shapes[number];
            let mut pod = Pod { created: Timestamp::constant(index as i64, 0), ..Pod::clone(pod) };
            if let Some((group, names, size)) = &party.group {
                pod.id = PodId { name: names[index].clone(), uid: index.to_string(), ..pod.id };
                let total = size.map(|it| it.to_string()).or(pod.group.and_then(|it| it.total));
                pod.group = Some(Membership { name: group.name.clone(), total });
            }
            (
                number,
                Member { pod: Arc::new(pod), images: Some(images.clone()), ..Member::default() },
            )
        };
        party.shapes.iter().enumerate().map(member).collect()
    }

    /// The step of each member, and that of their group if they are one.
    fn consult(
        &self,
        members: &[(usize, Member)],
        workload: Option<Workload>,
    ) -> (Vec<Step>, Option<GroupStep>) {
        let rules = &Rules { on_bypass: Response::Overlook, ..Rules::default() };
        let (snapshot, first, workload) = (self.snapshot(), &members[0].1, workload.map(Arc::new));
        let Some(id) = first.pod.group_id() else {
            let subject = PodState {
                pod: Some(first.pod.clone()),
                workloads: Vec::from_iter(workload),
                ..PodState::default()
            };
            return (
                vec![next_step(&subject, snapshot, rules, first.images.as_deref(), LATER)],
                None,
            );
        };
        let group = Group {
            id,
            members: members.iter().map(|it| it.1.clone()).collect(),
            workload,
            ..Group::default()
        };
        let plan = group::plan(&group, snapshot, rules, LATER);
        let mut steps: HashMap<_, _> =
            plan.members.into_iter().map(|(pod, step)| (pod.id.clone(), step)).collect();
        (
            members
                .iter()
                .map(|it| steps.remove(&it.1.pod.id).unwrap_or(Step::Wait(None)))
                .collect(),
            plan.step,
        )
    }

    fn submit(&self, party: &PodGroup, admitter: &mut Admitter) -> Result<Bid, Held> {
        let members = self.members(party);
        let (id, (mut steps, together)) = (&members[0].1.pod.id, self.consult(&members, None));
        let workload = match (steps.swap_remove(0), together) {
            (_, Some(GroupStep::Submit(submission, group_members))) => {
                submission.into_workload(id, Some(group_members))
            }
            (Step::Submit(submission), _) => submission.into_workload(id, None),
            (step, _) => return Err(held(step)),
        };
        let cluster = &self.setup.cluster;
        let queue = quota::line_for(cluster, &workload)
            .map_err(|it| Notice::new(reason::QUEUE_NOT_READY, it))?;
        let ask = admitter.ask(cluster, queue, workload.priority.value, &workload.pod_sets);
        Ok(Bid { ask, workload, members })
    }

    pub fn release(&mut self, bid: usize, grant: Grant, admitter: &Admitter) -> Released {
        let key = (bid, grant);
        if let Some(known) = self.releases.get(&key) {
            return known.clone();
        }
        let routes = self.routes_for(&self.bids[bid], admitter.admission(&key.1)).map(|routes| {
            let first = self.routes.len();
            self.routes.extend(routes);
            (first..self.routes.len()).collect()
        });
        self.releases.entry(key).or_insert(routes).clone()
    }

    fn routes_for(&self, bid: &Bid, admission: Admission) -> Result<Vec<Route>, Held> {
        let workload = bid.workload.clone().admitted(admission.clone(), Timestamp::UNIX_EPOCH);
        let (steps, _) = self.consult(&bid.members, Some(workload));
        let route = |((shape, member), step): (&(usize, Member), Step)| {
            let Step::Release(_, release) = step else { return Err(held(step)) };
            let slot = MemberSlot::Taken(member.pod.id.clone());
            let set = bid
                .workload
                .group
                .as_ref()
                .and_then(|it| it.slots.iter().position(|it| it.contains(&slot)));
            let assignment = &admission.assignments[set.unwrap_or_default()];
            let mut usage = assignment.usage.clone();
            usage
                .values_mut()
                .flat_map(|it| it.values_mut())
                .for_each(|it| *it = it.part(1, assignment.count));
            Ok(Route {
                shape: *shape,
                template: release.applied_to(&member.pod.template),
                admission: Some(Admission {
                    cluster_queue: admission.cluster_queue.clone(),
                    usage,
                    assignments: vec![],
                }),
                flavors: release.flavors,
                narrowing: release.ungating.map(|it| it.added),
            })
        };
        bid.members.iter().zip(steps).map(route).collect()
    }

    /// For a pod that does not queue. One from a snapshot is charged to the flavors that it has.
    pub fn direct_route(&mut self, shape: usize) -> usize {
        let (pod, cluster) = (&self.shapes[shape].prototype.pod, &self.setup.cluster);
        *self.direct_routes.entry(shape).or_insert_with(|| {
            let name = pod.queue.as_ref().filter(|_| !pod.released_towards.is_empty());
            let admission =
                name.and_then(|it| cluster.route(&pod.id.namespace, it).ok()).map(|(_, queue)| {
                    let demand = queue.demand(&pod.template, 1);
                    let charge = |group: &crate::model::ResourceGroup| {
                        let quota = group
                            .flavors
                            .iter()
                            .find(|it| pod.released_towards.contains(&it.flavor))?;
                        Some((quota.flavor.clone(), group.share_of(&demand)))
                    };
                    let usage: Usage = queue.groups.iter().filter_map(charge).collect();
                    Admission { cluster_queue: queue.name.clone(), usage, assignments: vec![] }
                });
            let (template, flavors) = (pod.template.clone(), pod.released_towards.clone());
            self.routes.push(Route {
                shape,
                template,
                admission,
                flavors,
                narrowing: pod.narrowing.clone(),
            });
            self.routes.len() - 1
        })
    }

    /// The one that decides its place in its queue.
    pub fn priority(&self, pod: &Pod) -> i32 {
        let class = pod.workload_priority_class.as_ref().filter(|_| pod.queue.is_some());
        class
            .and_then(|it| self.setup.cluster.priority_classes.get(it))
            .copied()
            .unwrap_or(pod.priority)
    }
}

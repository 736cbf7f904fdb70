//! Pods wait for nodes, get them and leave them.

use std::{cmp::Reverse, sync::Arc};

use super::{Stream, World};
use crate::{
    admission::reason,
    model::Notice,
    sim::{Outcome, PodInfo, record::Record},
};

fn not_placed(message: String) -> Arc<Notice> {
    Arc::new(Notice::new(reason::NOT_PLACED, message))
}

/// For a pod in the scheduling queue, which always has a placement.
fn scheduling_input<'a>(record: &Record, streams: &'a [Stream]) -> (usize, PodInfo<'a>) {
    let info = PodInfo { prototype: &streams[record.prototype].prototype, copy: record.copy };
    (record.route.unwrap_or_default(), info)
}

impl World {
    fn turn(&self, pod: usize) -> (Reverse<i32>, usize) {
        (Reverse(self.prototype(pod).pod.priority), pod)
    }

    /// To the scheduler, or straight to the node that it names.
    pub(super) fn send(&mut self, pod: usize, route: usize) {
        self.pods[pod].route = Some(route);
        let named = self.prototype(pod).pod.node.clone().filter(|_| self.pods[pod].retries == 0);
        if let Some(node) = named {
            return self.insist(pod, route, &node);
        }
        // A plugin's filter may tell apart any two pods.
        let class = if self.scheduler.filters.is_empty() { route } else { usize::MAX - pod };
        self.unplaced.join(class, self.turn(pod));
        self.unplaced_as.insert(pod, class);
        let timeout = self.pods[pod].workload.and(self.settings().placement_timeout);
        self.deadlines.extend(timeout.map(|it| (self.now + it, pod)));
    }

    fn insist(&mut self, pod: usize, route: usize, node: &str) {
        let why = |text| Some(not_placed(text));
        match self.scheduler.host_named(node) {
            None => self.pods[pod].notice = why(format!("Its node {node} does not exist")),
            Some(host) if self.bind(pod, route, host) => {}
            Some(_) => {
                self.pods[pod].notice = why(format!("Its node {node} has no room for it"));
                self.end(pod, Outcome::OverCapacity);
            }
        }
    }

    fn bind(&mut self, pod: usize, route: usize, host: usize) -> bool {
        let is_bound = self.scheduler.bind(route, host, &self.intake);
        if is_bound {
            let record = &mut self.pods[pod];
            (record.node, record.started, record.outcome) =
                (Some(host), Some(self.now), Outcome::Running);
            (record.stops, record.notice) = (record.run_for.map(|it| self.now + it), None);
            self.stops.extend(record.stops.map(|it| Reverse((it, pod))));
        }
        is_bound
    }

    pub(super) fn place(&mut self) {
        if std::mem::take(&mut self.has_new_room) {
            self.unplaced.wake_all();
        }
        self.unplaced.wake_fresh();
        while let Some(((_, pod), class)) = self.unplaced.head() {
            let (route, info) = scheduling_input(&self.pods[pod], &self.streams);
            if let Some(host) = self.scheduler.choose(route, &info, &self.intake) {
                self.leave_node_or_line(pod);
                self.bind(pod, route, host);
            } else {
                self.unplaced.park(class);
            }
        }
    }

    pub(super) fn leave_node_or_line(&mut self, pod: usize) {
        if let Some((route, host)) = self.pods[pod].route.zip(self.pods[pod].node) {
            self.scheduler.vacate(route, host);
            self.has_new_room = true;
        } else if let Some(class) = self.unplaced_as.remove(&pod) {
            self.unplaced.leave(class, self.turn(pod));
            self.overdue.remove(&pod);
        }
    }

    /// It takes a look at every node, so like pods get the answer of the first.
    pub(super) fn obstacle(&mut self, pod: usize) -> Arc<Notice> {
        let (route, info) = scheduling_input(&self.pods[pod], &self.streams);
        let why = || not_placed(self.scheduler.why_not(route, &info, &self.intake));
        self.obstacles.entry(self.unplaced_as[&pod]).or_insert_with(why).clone()
    }
}

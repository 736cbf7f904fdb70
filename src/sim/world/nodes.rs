//! Pods wait for nodes, get them and leave them.

use std::{cmp::Reverse, sync::Arc};

use super::World;
use crate::{
    admission::reason,
    model::Notice,
    sim::{Outcome, PodInfo},
};

impl World {
    fn turn(&self, pod: usize) -> (Reverse<i32>, usize) {
        (Reverse(self.prototype(pod).pod.priority), pod)
    }

    /// To the scheduler, or straight to the node that it names.
    pub(super) fn send(&mut self, pod: usize, route: usize) {
        self.pods[pod].route = Some(route);
        if let Some(name) =
            self.prototype(pod).pod.node.clone().filter(|_| self.pods[pod].retries == 0)
        {
            return self.insist(pod, route, &name);
        }
        // A plugin's filter may tell apart any two pods.
        let class = if self.scheduler.filters.is_empty() { route } else { usize::MAX - pod };
        self.unplaced.join(class, self.turn(pod));
        self.unplaced_as.insert(pod, class);
        let timeout = self
            .intake
            .setup
            .settings
            .placement_timeout
            .filter(|_| self.pods[pod].workload.is_some());
        self.deadlines.extend(timeout.map(|it| (self.now + it, pod)));
    }

    fn insist(&mut self, pod: usize, route: usize, node: &str) {
        let why = |text| Some(Arc::new(Notice::new(reason::NOT_PLACED, text)));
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
            let record = &self.pods[pod];
            let info =
                PodInfo { prototype: &self.streams[record.prototype].prototype, copy: record.copy };
            match record
                .route
                .and_then(|it| Some((it, self.scheduler.choose(it, &info, &self.intake)?)))
            {
                Some((route, host)) => {
                    self.leave_node_or_line(pod);
                    self.bind(pod, route, host);
                }
                None => self.unplaced.park(class),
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
        let record = &self.pods[pod];
        let info =
            PodInfo { prototype: &self.streams[record.prototype].prototype, copy: record.copy };
        let why = || {
            Arc::new(self.scheduler.why_not(record.route.unwrap_or_default(), &info, &self.intake))
        };
        self.obstacles.entry(self.unplaced_as[&pod]).or_insert_with(why).clone()
    }
}

//! Black-box tests of a running Tollgate, through the Kubernetes API alone.
//!
//! hack/e2e.py provides the cluster and runs the tests whose `needs!` it meets. Each test has its
//! own namespace, queues and stand-in nodes, and plays the kubelet for those nodes.

#![allow(clippy::unwrap_used, reason = "a panic is how a test helper fails")]

#[macro_use]
mod needs;

mod admission_check;
mod adoption;
mod awkward;
mod bind;
mod bypass;
mod changes;
mod cohorts;
mod conformance;
mod default_queue;
mod embedded;
mod estimates;
mod eviction;
mod examples;
mod explain;
mod fail_fast;
mod gates;
mod groups;
mod images;
mod kubelet;
mod kueue;
mod lab;
mod lifecycle;
mod options;
mod owners;
mod placement;
mod process;
mod queueing;
mod resubmit;
mod scheduler;
mod status;
mod topology;
mod tuned_kueue;
mod uninstall;
mod writes;

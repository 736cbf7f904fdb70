//! Tollgate queues bare Kubernetes pods through [Kueue](https://kueue.sigs.k8s.io), and releases
//! them only to nodes that can run their images.
//!
//! Decisions are pure functions in `accounting`, `admission`, `compat`, `diagnosis`, `estimate`,
//! `placement` and `quota`, over the types in `model`. The shells, `cli`, `client`, `controller`,
//! `disk` and `registry`, do the I/O. `api` translates objects, and `snapshot` gathers them into a
//! cluster. The only public part besides [`main`] is the simulator, [`sim`].

mod accounting;
mod admission;
mod api;
mod cli;
mod client;
mod compat;
mod controller;
mod diagnosis;
mod disk;
mod estimate;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod model;
mod placement;
mod quota;
mod registry;
pub mod sim;
mod snapshot;

pub use cli::main;

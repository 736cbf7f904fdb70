//! Spares pods with a spec the wait for the first list of NodeFeatures, which can take minutes.
//!
//! The leader saves what it has watched. The next process replays the changes since then, and judges
//! by the result until its own list is in. Only what that list lacks is kept any longer, for the
//! grace period of a deleted object.

mod restore;
mod save;

use kube::api::DynamicObject;

pub use self::{restore::restore, save::keep_saved};
use super::Context;
use crate::{
    api::{kinds::Kind, names::FEATURE_CHECKPOINT},
    client::{Error, Selector},
};

/// A list needs no permission beyond that for the specs.
async fn read(context: &Context) -> Result<Option<DynamicObject>, Error> {
    let (namespace, mut found) = (&context.settings.system_namespace, None);
    let selector = Selector::fields(format!("metadata.name={FEATURE_CHECKPOINT}"));
    context.kubernetes.list(Kind::ConfigMap, namespace, &selector, |it| found = Some(it)).await?;
    Ok(found)
}

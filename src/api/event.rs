//! Reading Events.

use jiff::Timestamp;
use kube::api::DynamicObject;

use super::{Decoded, created, section};
use crate::model::PodEvent;

pub fn decode(object: &DynamicObject) -> Decoded<PodEvent> {
    let last: Option<Timestamp> = section(object, "lastTimestamp")?;
    Ok(PodEvent {
        pod_uid: object.data["involvedObject"]["uid"].as_str().unwrap_or_default().into(),
        reason: section(object, "reason")?,
        message: section(object, "message")?,
        time: last.unwrap_or(created(&object.metadata)),
    })
}

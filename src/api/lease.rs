//! The leader's Lease, as commands read it.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};

use super::{Decoded, names, section};

/// The leader's flags that its verdicts depend on, so that a command can come to the same ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderSettings {
    pub embedded: bool,
    pub admission_check_only: bool,
    pub admission_taint_key: String,
    pub holds_unknown: bool,
    pub holds_doubtful: bool,
    pub pins_images: bool,
    pub skip_image_check: Vec<String>,
    pub extender_scheduler_name: Option<String>,
    pub nfd_namespace: String,
    pub kueue_namespace: String,
    /// These hold the text of the flags of the same names.
    pub placement_timeout: String,
    pub free_quota: String,
    pub node_data_grace: String,
    pub allowed_registries: Vec<String>,
    pub insecure_registries: Vec<String>,
}

impl Default for LeaderSettings {
    fn default() -> Self {
        Self {
            embedded: false,
            admission_check_only: false,
            admission_taint_key: names::ADMISSION_TAINT_KEY.into(),
            holds_unknown: false,
            holds_doubtful: false,
            pins_images: false,
            skip_image_check: vec![],
            extender_scheduler_name: None,
            nfd_namespace: names::NFD_NAMESPACE.into(),
            kueue_namespace: names::KUEUE_NAMESPACE.into(),
            placement_timeout: String::new(),
            free_quota: String::new(),
            node_data_grace: String::new(),
            allowed_registries: vec![],
            insecure_registries: vec![],
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderLease {
    pub holder_identity: String,
    pub renew_time: Timestamp,
    /// `None` if the leader is a version that publishes none.
    #[serde(skip)]
    pub settings: Option<LeaderSettings>,
}

pub fn decode(object: &DynamicObject) -> Decoded<LeaderLease> {
    let settings = object.annotations().get(names::SETTINGS_ANNOTATION);
    Ok(LeaderLease {
        settings: settings.and_then(|it| serde_json::from_str(it).ok()),
        ..section(object, "spec")?
    })
}

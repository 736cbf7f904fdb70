//! The ConfigMap that holds a copy of all NodeFeatures, and the version to watch them from.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Read, Write},
    num::NonZeroU64,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::ByteString;
use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names;
use crate::compat::{Features, PackedFeatures};

/// A later format gets a key of its own.
const KEY: &str = "v1.json.gz";
/// A ConfigMap holds 1 MiB.
const MOST_BYTES: usize = 1_000_000;
const MOST_UNZIPPED_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub namespaces: BTreeSet<String>,
    /// A watch from here brings every change that `objects` lacks. One from 0 would start anywhere.
    pub version: NonZeroU64,
    /// The node and features of each NodeFeature, by its namespaced name.
    pub objects: BTreeMap<String, (String, Features)>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(
        "it takes {0} bytes, or {1} unzipped, and the limits are {MOST_BYTES} and {MOST_UNZIPPED_BYTES}"
    )]
    TooLarge(usize, usize),
    #[error("it is damaged, or has no key {KEY}")]
    Damaged,
    #[error("it was copied from another ConfigMap")]
    Copied,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    /// That of the ConfigMap. A backup that is restored elsewhere gets another, and the version
    /// means nothing there.
    uid: String,
    namespaces: BTreeSet<String>,
    version: NonZeroU64,
    /// The name and the node of each.
    objects: Vec<(String, String)>,
    features: PackedFeatures,
}

/// Has to be created first, so that its UID is known.
pub fn empty_config_map() -> Value {
    let labels = json!({"app.kubernetes.io/managed-by": "tollgate"});
    let metadata = json!({"name": names::FEATURE_CHECKPOINT, "labels": labels});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

impl Checkpoint {
    pub fn config_map(self, uid: String) -> Result<Value, Unusable> {
        let Self { namespaces, version, objects } = self;
        let features = PackedFeatures::of(objects.values().map(|it| &it.1));
        let objects = objects.into_iter().map(|(name, (node, _))| (name, node)).collect();
        let stored = Stored { uid, namespaces, version, objects, features };
        let text = serde_json::to_vec(&stored).map_err(io::Error::from)?;
        let zipped = zip(&text)?;
        if zipped.len() > MOST_BYTES || text.len() > MOST_UNZIPPED_BYTES {
            return Err(Unusable::TooLarge(zipped.len(), text.len()));
        }
        let mut config_map = empty_config_map();
        config_map["binaryData"] = json!({KEY: ByteString(zipped)});
        Ok(config_map)
    }

    pub fn decode(config_map: &DynamicObject) -> Result<Self, Unusable> {
        let zipped = ByteString::deserialize(&config_map.data["binaryData"][KEY]);
        let (zipped, mut text) = (zipped.map_err(|_| Unusable::Damaged)?.0, Vec::new());
        let mut reader = GzDecoder::new(&zipped[..]).take(MOST_UNZIPPED_BYTES as u64);
        let stored = reader.read_to_end(&mut text).ok().and(serde_json::from_slice(&text).ok());
        let Stored { uid, namespaces, version, objects, features } =
            stored.ok_or(Unusable::Damaged)?;
        if config_map.uid() != Some(uid) {
            return Err(Unusable::Copied);
        }
        let features = features.unpack().filter(|it| it.len() == objects.len());
        let objects = objects.into_iter().zip(features.ok_or(Unusable::Damaged)?);
        Ok(Self {
            namespaces,
            version,
            objects: objects.map(|((name, node), features)| (name, (node, features))).collect(),
        })
    }
}

fn zip(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut writer = GzEncoder::new(Vec::new(), Compression::default());
    writer.write_all(bytes)?;
    writer.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::object;

    /// What a release has stored must always be read.
    const FIRST_FORMAT: &str = r#"{"uid":"u","namespaces":["nfd"],"version":7,"objects":[["nfd/a","node"]],
        "features":{"elements":[["nvme",""],["xfs",""]],"features":[["modules",[0,1],null,null]],"sets":[[0]]}}"#;

    fn with_modules(modules: impl Iterator<Item = String>) -> Checkpoint {
        let elements = Value::from_iter(modules.map(|it| (it, json!({}))));
        let features = Features::deserialize(json!({"flags": {"modules": {"elements": elements}}}));
        let objects = [("nfd/a".into(), ("node".into(), features.unwrap()))].into();
        Checkpoint {
            namespaces: ["nfd".into()].into(),
            version: NonZeroU64::new(7).unwrap(),
            objects,
        }
    }

    fn zipped(text: &str) -> Vec<u8> {
        zip(text.as_bytes()).unwrap()
    }

    fn read(uid: &str, bytes: Vec<u8>) -> Result<Checkpoint, Unusable> {
        let data = json!({KEY: ByteString(bytes)});
        Checkpoint::decode(&object(json!({"metadata": {"uid": uid}, "binaryData": data})))
    }

    #[test]
    fn what_is_written_is_read_and_so_is_the_first_format() {
        let checkpoint = with_modules(["xfs", "nvme"].map(String::from).into_iter());
        let mut config_map = checkpoint.clone().config_map("u".into()).unwrap();
        config_map["metadata"]["uid"] = json!("u");
        assert_eq!(Checkpoint::decode(&object(config_map)).unwrap(), checkpoint);
        assert_eq!(read("u", zipped(FIRST_FORMAT)).unwrap(), checkpoint);
    }

    #[test]
    fn a_copy_or_a_damaged_checkpoint_is_refused() {
        let changed = |from, to| zipped(&FIRST_FORMAT.replace(from, to));
        let mut flipped = zipped(FIRST_FORMAT);
        *flipped.iter_mut().nth_back(5).unwrap() ^= 1;
        let padded = " ".repeat(MOST_UNZIPPED_BYTES) + FIRST_FORMAT;
        for (uid, bytes, expected) in [
            ("another", zipped(FIRST_FORMAT), "copied"),
            ("u", changed(":7", ":0"), "damaged"),
            ("u", changed("[[0]]", "[]"), "damaged"),
            ("u", zipped(&padded), "damaged"),
            ("u", flipped, "damaged"),
        ] {
            let error = read(uid, bytes).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn features_that_no_config_map_can_hold_are_not_written() {
        let mut random = fastrand::Rng::with_seed(1);
        let modules = (0..1500).map(|_| (0..1000).map(|_| random.alphanumeric()).collect());
        let outcome = with_modules(modules).config_map("u".into());
        assert!(matches!(outcome, Err(Unusable::TooLarge(..))));
    }
}

//! CPU levels: the signs that an image needs one, and whether a node has it.

use std::{fmt, sync::LazyLock};

use super::{Features, features::Name};
use crate::model::{Labels, NodeLabels, Version};

const LABEL_PREFIX: &str = "feature.node.kubernetes.io/cpu-cpuid.";
static CPUID: LazyLock<Name> = LazyLock::new(|| "cpu.cpuid".to_owned().into());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuLevel {
    X86V2,
    Avx,
    X86V3,
    X86V4,
    Arm8_1,
    Arm8_2,
    Arm9,
}

/// Each level's name, NFD's own flag for it if there is one, and sets of flags of which one is
/// enough. Old versions of NFD lack some of a level's flags, so only the telling ones are here.
const LEVELS: [(CpuLevel, &str, &str, &str); 7] = [
    (CpuLevel::X86V2, "x86-64-v2", "X86_64_V2", "SSE42+POPCNT+SSSE3+CX16 AVX AVX2"),
    (CpuLevel::Avx, "AVX", "", "AVX AVX2"),
    (CpuLevel::X86V3, "x86-64-v3", "X86_64_V3", "AVX2"),
    (CpuLevel::X86V4, "x86-64-v4", "X86_64_V4", "AVX512F+AVX512BW+AVX512CD+AVX512DQ+AVX512VL"),
    (CpuLevel::Arm8_1, "ARMv8.1", "", "ATOMICS"),
    (CpuLevel::Arm8_2, "ARMv8.2", "", "FPHP DCPOP SHA3 SM3 SM4 ASIMDDP SHA512 SVE"),
    (CpuLevel::Arm9, "ARMv9", "", "SVE2"),
];

/// A flag, as a NodeFeature names it and as a label does.
struct Flag(Name, String);

impl Flag {
    fn new(name: &str) -> Self {
        Self(name.to_owned().into(), format!("{LABEL_PREFIX}{name}"))
    }
}

/// A level's own flag, and the sets.
type Flags = (Option<Flag>, Vec<Vec<Flag>>);

/// [`LEVELS`], parsed once and not for each node.
static FLAGS: LazyLock<[Flags; 7]> = LazyLock::new(|| {
    let sets =
        |text: &str| text.split(' ').map(|it| it.split('+').map(Flag::new).collect()).collect();
    LEVELS.map(|(_, _, own, others)| ((!own.is_empty()).then(|| Flag::new(own)), sets(others)))
});
/// NFD has stated the x86 levels itself since 0.19, if this is there.
static X86_V1: LazyLock<Flag> = LazyLock::new(|| Flag::new("X86_64_V1"));

impl CpuLevel {
    pub fn named(name: &str) -> Option<Self> {
        LEVELS.iter().find(|it| it.1 == name).map(|it| it.0)
    }

    /// `None` for the baseline, and for a variant that says nothing about the CPU.
    pub fn of_variant(architecture: &str, variant: &str) -> Option<Self> {
        let version = Version::parse(variant.trim_start_matches('v'))?;
        match (architecture, version.major()) {
            ("amd64", 2) => Some(Self::X86V2),
            ("amd64", 3) => Some(Self::X86V3),
            ("amd64", 4) => Some(Self::X86V4),
            ("arm64", 8) if version == Version::new(8, 1) => Some(Self::Arm8_1),
            ("arm64", 8) if version > Version::new(8, 1) => Some(Self::Arm8_2),
            ("arm64", 9) => Some(Self::Arm9),
            _ => None,
        }
    }

    /// `None` if the node does not say.
    pub fn is_on(self, labels: &NodeLabels, features: Option<&Features>) -> Option<bool> {
        let published = features.and_then(|it| it.get(&CPUID)?.flags.as_ref());
        let published = published.filter(|it| it.names().next().is_some());
        let has = |flag: &Flag| match published {
            Some(flags) => flags.get(&flag.0).is_some(),
            None => labels.get(&flag.1).is_some(),
        };
        let (own, sets) = &FLAGS[self as usize];
        if let Some(own) = own.as_ref().filter(|it| has(it) || has(&X86_V1)) {
            return Some(has(own));
        }
        if sets.iter().any(|set| set.iter().all(has)) {
            return Some(true);
        }
        // By default NFD makes no labels of the flags of x86-64-v2. Every real CPU has many labels,
        // while a flavor names one or two.
        let labelled = labels.iter().filter(|it| it.0.starts_with(LABEL_PREFIX));
        let labels_tell = || self != Self::X86V2 && labelled.count() >= 3;
        (published.is_some() || labels_tell()).then_some(false)
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(LEVELS[*self as usize].1)
    }
}

/// A level that an image probably needs. A static program in it would run regardless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CpuNeed {
    pub level: CpuLevel,
    pub source: &'static str,
}

impl CpuNeed {
    pub fn by_signs<'a>(
        architecture: &str,
        labels: &Labels,
        mut env: impl Iterator<Item = (&'a str, &'a str)>,
        history: &[String],
    ) -> Option<Self> {
        let mongo = env.find_map(|(name, value)| match name {
            "MONGO_VERSION" => Version::parse(value.split(['~', '-']).next()?),
            _ => None,
        });
        let by_mongo = |since, level| {
            let need = Self { level, source: "the image's MONGO_VERSION" };
            Some(need).filter(|_| mongo >= Version::parse(since))
        };
        if architecture == "arm64" {
            return by_mongo("4.4.19", CpuLevel::Arm8_2);
        }
        // A derived image may overwrite its base's labels, but keeps its history.
        let own = ["com.redhat.component", "cpe", "name"].into_iter();
        let by_labels = own.filter_map(|key| enterprise_linux(key, labels.get(key)?));
        let steps = history.iter().filter(|it| it.contains("LABEL ") || it.contains("ADD "));
        let words = steps.flat_map(|it| it.split_whitespace());
        let by_history = words.filter_map(|word| {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            enterprise_linux(key, value.trim_matches('"'))
        });
        let needs = |source| move |level| Self { level, source };
        let all = by_history.map(needs("the base image in the image's history"));
        let all = all.chain(by_labels.map(needs("the image's Enterprise Linux labels")));
        let highest = all.chain(by_mongo("5.0", CpuLevel::Avx)).max_by_key(|it| it.level);
        highest.filter(|_| architecture == "amd64")
    }
}

/// The glibc of Enterprise Linux 9 refuses a CPU below x86-64-v2, and that of 10 one below v3.
fn enterprise_linux(key: &str, value: &str) -> Option<CpuLevel> {
    let release = match key {
        "com.redhat.component" | "name" => value.strip_prefix("ubi")?,
        "cpe" => value.split_once(":redhat:enterprise_linux:")?.1,
        "" => value.strip_prefix("oraclelinux-")?,
        _ => return None,
    };
    match release.split(|it: char| !it.is_ascii_digit()).next()? {
        "9" => Some(CpuLevel::X86V2),
        "10" => Some(CpuLevel::X86V3),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{CpuLevel::*, *};
    use crate::{compat::ImageConfig, model::fixtures::labels};

    #[test]
    fn a_base_image_shows_in_labels_history_or_variables() {
        let label = |key: &str, value: &str| json!({"config": {"Labels": {key: value}}});
        let step = |text: &str| json!({"history": [{}, {"created_by": text}]});
        let mongo =
            |version: &str| json!({"config": {"Env": [format!("MONGO_VERSION={version}")]}});
        for (architecture, mut config, expected) in [
            ("amd64", label("com.redhat.component", "ubi9-minimal-container"), Some(X86V2)),
            ("amd64", label("name", "ubi10/ubi-micro"), Some(X86V3)),
            ("amd64", label("cpe", "cpe:/o:redhat:enterprise_linux:10.1"), Some(X86V3)),
            ("amd64", label("name", "ubi8/ubi"), None),
            ("amd64", label("name", "ubiquity"), None),
            ("arm64", label("name", "ubi10/ubi"), None),
            ("amd64", step(r#"/bin/sh -c #(nop) LABEL a=b name="ubi9/ubi""#), Some(X86V2)),
            ("amd64", step("ADD oraclelinux-9-slim-amd64-rootfs.tar.xz /"), Some(X86V2)),
            ("amd64", step("RUN echo name=ubi10"), None),
            ("amd64", mongo("8.0.4"), Some(Avx)),
            ("amd64", mongo("4.4.29"), None),
            ("arm64", mongo("4.4.29"), Some(Arm8_2)),
            ("arm64", mongo("4.4.18"), None),
        ] {
            config["architecture"] = json!(architecture);
            let found = ImageConfig::parse(config.to_string().as_bytes()).unwrap().cpu;
            assert_eq!(found.map(|it| it.level), expected, "{config}");
        }
    }

    #[test]
    fn a_node_has_a_level_lacks_it_or_does_not_say() {
        for (level, flags, by_features, by_labels) in [
            (X86V2, "", None, None),
            (X86V2, "SSE2 SSE3 FXSR", Some(false), None),
            (X86V2, "SSE42 POPCNT SSSE3 CX16", Some(true), Some(true)),
            (X86V3, "AVX AESNI XSAVE", Some(false), Some(false)),
            (X86V3, "AVX", Some(false), None),
            (X86V3, "AVX2", Some(true), Some(true)),
            (X86V3, "AVX2 X86_64_V1 X86_64_V2", Some(false), Some(false)),
            (X86V4, "X86_64_V4", Some(true), Some(true)),
            (Arm8_2, "CRC32 ASIMD AES", Some(false), Some(false)),
            (Arm8_2, "ASIMDDP", Some(true), Some(true)),
        ] {
            let elements: Value = flags.split_whitespace().map(|it| (it, json!({}))).collect();
            let features = json!({"flags": {"cpu.cpuid": {"elements": elements}}});
            let features = serde_json::from_value(features).unwrap();
            assert_eq!(
                level.is_on(&NodeLabels::default(), Some(&features)),
                by_features,
                "{flags}"
            );
            let own = flags.split_whitespace().map(|it| format!("{LABEL_PREFIX}{it}=true "));
            assert_eq!(
                level.is_on(&labels(&String::from_iter(own)).into(), None),
                by_labels,
                "{flags}"
            );
        }
    }
}

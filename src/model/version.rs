//! Versions of drivers, of CUDA and of GPUs' compute capabilities.

use std::fmt;

/// Three numbers, compared in turn. Missing ones are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version([u32; 3]);

impl Version {
    pub const HIGHEST: Self = Self([u32::MAX; 3]);

    pub const fn new(major: u32, minor: u32) -> Self {
        Self([major, minor, 0])
    }

    /// Accepts digits and dots. Parts after the third do not count.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = [0_u32; 3];
        for (index, part) in text.split('.').enumerate() {
            let add =
                |sum: u32, it: char| Some(sum.saturating_mul(10).saturating_add(it.to_digit(10)?));
            let number = part.chars().try_fold(0, add)?;
            parts.get_mut(index).into_iter().for_each(|it| *it = number);
        }
        (!text.is_empty()).then_some(Self(parts))
    }

    pub fn major(self) -> u32 {
        self.0[0]
    }

    pub fn without_patch(self) -> Self {
        Self::new(self.0[0], self.0[1])
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [major, minor, 0] => write!(f, "{major}.{minor}"),
            [major, minor, patch] => write!(f, "{major}.{minor}.{patch:02}"),
        }
    }
}

/// What a version could be. A flavor may state only a driver's branch, for example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VersionRange {
    pub lowest: Version,
    pub highest: Version,
}

impl VersionRange {
    /// A lone number stands for every version with that major.
    pub fn parse(text: &str) -> Option<Self> {
        let lowest = Version::parse(text)?;
        let last_minor = Version([lowest.major(), u32::MAX, u32::MAX]);
        Some(Self { lowest, highest: if text.contains('.') { lowest } else { last_minor } })
    }
}

impl From<Version> for VersionRange {
    fn from(version: Version) -> Self {
        Self { lowest: version, highest: version }
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.lowest, self.highest) {
            (lowest, highest) if lowest == highest => lowest.fmt(f),
            (lowest, Version::HIGHEST) => write!(f, "{lowest} or newer"),
            (_, Version([major, u32::MAX, _])) => major.fmt(f),
            (_, highest) => write!(f, "{highest} at most"),
        }
    }
}

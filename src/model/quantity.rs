//! Kubernetes quantities as exact integers.

use std::{cmp::Ordering, collections::BTreeMap, fmt, hash, ops, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Quantities by resource name.
pub type Amounts = BTreeMap<String, Quantity>;

/// Far above what Kubernetes can hold, and low enough that sums cannot overflow.
const MOST_MILLIS: i128 = 10_i128.pow(24);
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// Thousandths of a unit, rounded up as the API server rounds a pod's resources.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    millis: i128,
    /// Only affects how the value is written.
    binary: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity of zero or more, such as 500m or 2Gi")]
pub struct InvalidQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self::units(0);

    pub const fn units(count: i64) -> Self {
        Self { millis: count as i128 * 1000, binary: false }
    }

    pub fn millis(self) -> i128 {
        self.millis
    }

    /// Another amount in the same notation.
    pub fn with_millis(self, millis: i128) -> Self {
        Self { millis: millis.clamp(0, MOST_MILLIS), ..self }
    }

    pub fn times(self, count: i32) -> Self {
        Self { millis: self.millis * i128::from(count), ..self }
    }

    /// The share of `some` out of `all`.
    pub fn part(self, some: i32, all: i32) -> Self {
        Self { millis: self.millis * i128::from(some) / i128::from(all.max(1)), ..self }
    }

    /// In units. For scores and statistics, and never for whether something fits.
    pub fn approximately(self) -> f64 {
        self.millis as f64 / 1000.0
    }

    /// For display only.
    pub fn fraction_of(self, whole: Self) -> f64 {
        self.millis as f64 / whole.millis.max(1) as f64
    }

    /// Kueue counts CPU in thousandths and all else in units, in 64 bits. Beyond that, some
    /// versions overflow and charge nothing.
    pub fn is_countable_as(self, resource: &str) -> bool {
        let per_count = if resource == "cpu" { 1 } else { 1000 };
        self.millis / per_count < i128::from(i64::MAX)
    }
}

pub fn add_to(total: &mut Amounts, more: &Amounts) {
    combine(total, more, ops::Add::add);
}

pub fn combine(total: &mut Amounts, more: &Amounts, how: impl Fn(Quantity, Quantity) -> Quantity) {
    for (resource, &amount) in more {
        let entry = total.entry(resource.clone()).or_default();
        *entry = how(*entry, amount);
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    let position = |all: &[&str]| all.iter().position(|known| *known == suffix);
    if let Some(index) = position(&BINARY_SUFFIXES) {
        return Some((10 * (index as u32 + 1), 0));
    }
    if let Some(index) = position(&DECIMAL_SUFFIXES) {
        return Some((0, 3 * index as i64 - 9));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((0, exponent.into()))
}

fn parse(text: &str) -> Option<Quantity> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let suffix = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let (twos, tens) = scale(suffix)?;
    let tens = tens + 3 - fraction.len() as i64;
    let power = 10_u128.saturating_pow(tens.unsigned_abs().min(40) as u32);
    let digits = digits.saturating_mul(1 << twos);
    let millis = if tens < 0 { digits.div_ceil(power) } else { digits.saturating_mul(power) };
    Some(Quantity { millis: millis.min(MOST_MILLIS as u128) as i128, binary: twos > 0 })
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).ok_or_else(|| InvalidQuantity(text.to_owned()))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.millis % 1000 != 0 {
            return write!(f, "{}m", self.millis);
        }
        let (base, suffixes) =
            if self.binary { (1024, &BINARY_SUFFIXES[..]) } else { (1000, &DECIMAL_SUFFIXES[4..]) };
        let (mut value, mut suffix) = (self.millis / 1000, "");
        for larger in suffixes {
            if value == 0 || value % base != 0 {
                break;
            }
            (value, suffix) = (value / base, larger);
        }
        write!(f, "{value}{suffix}")
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl Eq for Quantity {}

impl hash::Hash for Quantity {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.millis.hash(state);
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.millis.cmp(&other.millis)
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { millis: self.millis + other.millis, binary: self.binary || other.binary }
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { millis: self.millis - other.millis, binary: self.binary || other.binary }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            number => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl schemars::JsonSchema for Quantity {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "x-kubernetes-int-or-string": true,
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "minimum": 0,
            "maxLength": 32,
            "pattern": r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,3})?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{quantity, seeded};

    #[test]
    fn every_notation_reads_exactly() {
        for (text, millis) in [
            ("0", 0),
            ("1", 1000),
            ("+1.5", 1500),
            (".5", 500),
            ("5.", 5000),
            ("250m", 250),
            ("1n", 1),
            ("1500u", 2),
            ("2k", 2_000_000),
            ("1.5Ki", 1_536_000),
            ("12e2", 1_200_000),
            ("1E-2", 10),
            ("1E", 10_i128.pow(21)),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1e999", MOST_MILLIS),
            ("1e-999", 1),
        ] {
            assert_eq!(quantity(text).millis, millis, "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for text in ["", "-1", "1GB", "1.2.3", "Gi", "1e", " 1", "1 Gi", "."] {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity(text.into())));
        }
    }

    #[test]
    fn sums_are_written_as_people_write_them() {
        for (a, b, sum) in [
            ("500m", "1", "1500m"),
            ("512Mi", "512Mi", "1Gi"),
            ("1000", "24", "1024"),
            ("0", "0Gi", "0"),
            ("1G", "1G", "2G"),
        ] {
            assert_eq!((quantity(a) + quantity(b)).to_string(), sum);
        }
    }

    #[test]
    fn what_overflows_kueue_is_not_countable() {
        assert!(!quantity("10P").is_countable_as("cpu"));
        assert!(quantity("10P").is_countable_as("memory"));
        assert!(!quantity("10E").is_countable_as("memory"));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn writing_then_reading_keeps_the_value(
            text in "[0-9]{1,12}(\\.[0-9]{0,4})?(m|k|G|Ki|Gi|Ei|e-?[0-9])?"
        ) {
            prop_assert_eq!(quantity(&quantity(&text).to_string()), quantity(&text));
        }
    }
}

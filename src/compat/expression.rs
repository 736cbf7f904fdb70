//! One test of one feature element, in NFD's rule language.

use std::{cmp::Ordering, fmt};

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

/// An expression as written in a spec.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Source {
    op: String,
    value: Vec<String>,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Source")]
pub struct Expression {
    source: Source,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    Anything,
    Exists,
    DoesNotExist,
    /// NFD notices a defect here only when the element has a value.
    Value(Result<ValueTest, String>),
}

#[derive(Clone, Debug)]
enum ValueTest {
    In,
    NotIn,
    Is(&'static str),
    InRegexp(Vec<Regex>),
    Compare(Scale, Vec<(Number, &'static [Ordering])>),
}

/// An integer, or a version's three parts.
type Number = [i128; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scale {
    Integer,
    Version,
}

impl Scale {
    fn read(self, text: &str) -> Result<Number, String> {
        match self {
            Self::Integer => text
                .parse::<i64>()
                .map(|number| [number.into(), 0, 0])
                .map_err(|_| format!("{text:?} is not an integer")),
            Self::Version => version(text).ok_or_else(|| format!("{text:?} is not a version")),
        }
    }
}

/// `[v]1[.2[.3]][-pre][+build]`. The last two must be well formed, and are then ignored.
fn version(text: &str) -> Option<Number> {
    let numeric = |piece: &str| piece.bytes().all(|b| b.is_ascii_digit());
    let plain = |piece: &str| {
        !piece.is_empty() && piece.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    let padded = |piece: &str| piece.len() > 1 && piece.starts_with('0') && numeric(piece);
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, "none"));
    let (core, pre) = text.split_once('-').unwrap_or((text, "none"));
    if !build.split('.').all(plain) || !pre.split('.').all(|it| plain(it) && !padded(it)) {
        return None;
    }
    let mut number = [0; 3];
    for (index, part) in core.split('.').enumerate() {
        *number.get_mut(index)? = part.parse::<u64>().ok()?.into();
    }
    Some(number)
}

impl Source {
    fn takes(&self, count: usize) -> Result<(), String> {
        if self.value.len() == count {
            return Ok(());
        }
        Err(format!("op {:?} takes {count} values, not {}", self.op, self.value.len()))
    }

    fn takes_some(&self) -> Result<(), String> {
        if self.value.is_empty() {
            return Err(format!("op {:?} needs at least one value", self.op));
        }
        Ok(())
    }

    fn patterns(&self) -> Result<ValueTest, String> {
        self.takes_some()?;
        let compile = |pattern: &String| {
            RegexBuilder::new(pattern)
                .size_limit(1 << 20)
                .build()
                .map_err(|_| format!("{pattern:?} is not a usable regular expression"))
        };
        self.value.iter().map(compile).collect::<Result<_, _>>().map(ValueTest::InRegexp)
    }

    /// `accepted` holds, for each value, how the element may compare to it.
    fn comparison(&self, accepted: &[&'static [Ordering]]) -> Result<ValueTest, String> {
        self.takes(accepted.len())?;
        let scale = match self.kind.as_str() {
            "" => Scale::Integer,
            "version" => Scale::Version,
            other => return Err(format!("unknown type {other:?}; the only one is \"version\"")),
        };
        let bounds = self.value.iter().map(|it| scale.read(it)).collect::<Result<Vec<_>, _>>()?;
        if scale == Scale::Integer && matches!(bounds[..], [low, high] if low >= high) {
            return Err(format!("op {:?} needs its lower bound first", self.op));
        }
        Ok(ValueTest::Compare(scale, bounds.into_iter().zip(accepted.iter().copied()).collect()))
    }
}

impl TryFrom<Source> for Expression {
    type Error = String;

    fn try_from(source: Source) -> Result<Self, String> {
        use Ordering::{Equal, Greater, Less};
        let test = match source.op.as_str() {
            "" => source.takes(0).map(|()| Test::Anything)?,
            "Exists" => source.takes(0).map(|()| Test::Exists)?,
            "DoesNotExist" => source.takes(0).map(|()| Test::DoesNotExist)?,
            "In" => Test::Value(source.takes_some().map(|()| ValueTest::In)),
            "NotIn" => Test::Value(source.takes_some().map(|()| ValueTest::NotIn)),
            "InRegexp" => Test::Value(source.patterns()),
            "IsTrue" => Test::Value(source.takes(0).map(|()| ValueTest::Is("true"))),
            "IsFalse" => Test::Value(source.takes(0).map(|()| ValueTest::Is("false"))),
            "Gt" => Test::Value(source.comparison(&[&[Greater]])),
            "Ge" => Test::Value(source.comparison(&[&[Greater, Equal]])),
            "Lt" => Test::Value(source.comparison(&[&[Less]])),
            "Le" => Test::Value(source.comparison(&[&[Less, Equal]])),
            "GtLt" => Test::Value(source.comparison(&[&[Greater], &[Less]])),
            "GeLe" => Test::Value(source.comparison(&[&[Greater, Equal], &[Less, Equal]])),
            other => return Err(format!("unknown op {other:?}")),
        };
        Ok(Self { source, test })
    }
}

/// What a node has under an element's name.
#[derive(Clone, Copy, Debug)]
pub enum Found<'a> {
    Nothing,
    Flag,
    Value(&'a str),
}

impl Expression {
    pub fn defect(&self) -> Option<&str> {
        match &self.test {
            Test::Value(Err(defect)) => Some(defect),
            _ => None,
        }
    }

    pub fn holds(&self, found: Found<'_>) -> Result<bool, String> {
        let (test, value) = match (&self.test, found) {
            (Test::Anything, _) => return Ok(true),
            (Test::Exists, _) => return Ok(!matches!(found, Found::Nothing)),
            (Test::DoesNotExist, _) => return Ok(matches!(found, Found::Nothing)),
            (Test::Value(test), Found::Value(value)) => (test.as_ref()?, value),
            (Test::Value(_), _) => return Ok(false),
        };
        let listed = || self.source.value.iter().any(|it| it == value);
        Ok(match test {
            ValueTest::In => listed(),
            ValueTest::NotIn => !listed(),
            ValueTest::Is(expected) => value == *expected,
            ValueTest::InRegexp(patterns) => patterns.iter().any(|it| it.is_match(value)),
            ValueTest::Compare(scale, bounds) => {
                let number = scale.read(value)?;
                bounds.iter().all(|(bound, accepted)| accepted.contains(&number.cmp(bound)))
            }
        })
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source.op)?;
        if self.source.value.is_empty() { Ok(()) } else { write!(f, " {:?}", self.source.value) }
    }
}

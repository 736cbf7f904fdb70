//! One test of one feature element, in NFD's rule language.

use std::{cmp::Ordering, fmt, sync::OnceLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{
    go_regex,
    rule::{null_as_empty, null_items_as_empty},
};

/// An expression as written in a spec.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct MatchExpression {
    #[serde(deserialize_with = "null_as_empty")]
    op: String,
    #[serde(deserialize_with = "null_items_as_empty", skip_serializing_if = "Vec::is_empty")]
    value: Vec<String>,
    #[serde(rename = "type", deserialize_with = "null_as_empty")]
    #[serde(skip_serializing_if = "String::is_empty")]
    kind: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Option<MatchExpression>")]
pub struct Expression {
    #[serde(flatten)]
    source: MatchExpression,
    #[serde(skip)]
    test: Test,
}

#[derive(Debug)]
enum Test {
    Anything,
    Exists,
    DoesNotExist,
    /// NFD notices a defect here only when the element has a value.
    Value(Result<ValueTest, String>),
    /// Compiled on first use, so that a spec can be refused for its size before it costs anything.
    Patterns(OnceLock<Result<ValueTest, String>>),
}

#[derive(Debug)]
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
            Self::Integer => integer(text).ok_or_else(|| format!("{text:?} is not an integer")),
            Self::Version => version(text).ok_or_else(|| format!("{text:?} is not a version")),
        }
    }
}

fn integer(text: &str) -> Option<Number> {
    Some([text.parse::<i64>().ok()?.into(), 0, 0])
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

impl MatchExpression {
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
        let compile = |pattern: &String| go_regex::compile(pattern);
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

impl TryFrom<Option<MatchExpression>> for Expression {
    type Error = String;

    fn try_from(source: Option<MatchExpression>) -> Result<Self, String> {
        let source =
            source.ok_or("an expression is empty; write {op: Exists} to test for presence")?;
        use Ordering::{Equal, Greater, Less};
        let test = match source.op.as_str() {
            "" if source.value.is_empty() => Test::Anything,
            "" => return Err("an expression has a value but no op".into()),
            "Exists" => source.takes(0).map(|()| Test::Exists)?,
            "DoesNotExist" => source.takes(0).map(|()| Test::DoesNotExist)?,
            "In" => Test::Value(source.takes_some().map(|()| ValueTest::In)),
            "NotIn" => Test::Value(source.takes_some().map(|()| ValueTest::NotIn)),
            "InRegexp" => Test::Patterns(OnceLock::new()),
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
    fn value_test(&self) -> Option<&Result<ValueTest, String>> {
        match &self.test {
            Test::Value(test) => Some(test),
            Test::Patterns(compiled) => Some(compiled.get_or_init(|| self.source.patterns())),
            _ => None,
        }
    }

    pub fn defect(&self) -> Option<&String> {
        self.value_test()?.as_ref().err()
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.test, Test::Anything)
    }

    pub fn needs_a_value(&self) -> bool {
        matches!(self.test, Test::Value(_) | Test::Patterns(_))
    }

    pub fn pattern_count(&self) -> usize {
        if matches!(self.test, Test::Patterns(_)) { self.value_count() } else { 0 }
    }

    pub fn value_count(&self) -> usize {
        self.source.value.len()
    }

    /// Like [`Self::holds`], with an error counting as no.
    pub fn accepts(&self, found: Found<'_>) -> bool {
        self.holds(found) == Ok(true)
    }

    pub fn holds(&self, found: Found<'_>) -> Result<bool, String> {
        let present = !matches!(found, Found::Nothing);
        let (test, value) = match (&self.test, self.value_test(), found) {
            (Test::Anything, ..) => return Ok(true),
            (Test::Exists, ..) => return Ok(present),
            (Test::DoesNotExist, ..) => return Ok(!present),
            (_, Some(test), Found::Value(value)) => (test.as_ref()?, value),
            _ => return Ok(false),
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
        f.write_str(if self.source.op.is_empty() { "anything" } else { &self.source.op })?;
        if self.source.value.is_empty() { Ok(()) } else { write!(f, " {:?}", self.source.value) }
    }
}

impl fmt::Display for Found<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => f.write_str("absent"),
            Self::Flag => f.write_str("present"),
            Self::Value(value) => write!(f, "{value:?}"),
        }
    }
}

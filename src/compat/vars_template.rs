//! A rule's `varsTemplate`: a Go template that prints `name=value` lines.
//!
//! Tenants write these. The subset leaves out whatever could make a short template costly:
//! templates that call templates, and functions whose result can be longer than their input.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock},
};

use gotmpl::{MissingKey, Template, TemplateError, Value};
use regex::Regex;

use super::term::Term;
use crate::model::Labels;

const MOST_OUTPUT_BYTES: usize = 64 << 10;
const UNSUPPORTED: [&str; 7] = ["call", "html", "js", "print", "printf", "println", "urlquery"];

static COMPOSITION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{-?\s*(define|block|template)\b").expect("it is fixed"));

fn refuse(why: String) -> gotmpl::Result<Value> {
    Err(TemplateError::Exec(why))
}

/// The few of sprig's functions that NFD's templates commonly use.
fn sprig(name: &str, arguments: &[Value]) -> gotmpl::Result<Value> {
    use Value::{Bool, List, Nil, String as Text};
    let text = |it: &str| Text(it.into());
    Ok(match (name, arguments) {
        ("first", [List(items)]) => items.first().cloned().unwrap_or(Nil),
        ("last", [List(items)]) => items.last().cloned().unwrap_or(Nil),
        ("lower", [Text(it)]) => text(&it.to_lowercase()),
        ("upper", [Text(it)]) => text(&it.to_uppercase()),
        ("trim", [Text(it)]) => text(it.trim()),
        ("trimPrefix", [Text(part), Text(it)]) => text(it.strip_prefix(&**part).unwrap_or(it)),
        ("trimSuffix", [Text(part), Text(it)]) => text(it.strip_suffix(&**part).unwrap_or(it)),
        ("contains", [Text(part), Text(it)]) => Bool(it.contains(&**part)),
        ("hasPrefix", [Text(part), Text(it)]) => Bool(it.starts_with(&**part)),
        ("hasSuffix", [Text(part), Text(it)]) => Bool(it.ends_with(&**part)),
        _ => return refuse(format!("wrong arguments for {name}")),
    })
}

const SPRIG: [&str; 10] = [
    "first",
    "last",
    "lower",
    "upper",
    "trim",
    "trimPrefix",
    "trimSuffix",
    "contains",
    "hasPrefix",
    "hasSuffix",
];

fn parse(source: &str) -> Result<Template, String> {
    if COMPOSITION.is_match(source) {
        return Err("define, block and template are not supported".into());
    }
    let mut template = Template::new("varsTemplate").missing_key(MissingKey::Error);
    for name in SPRIG {
        template = template.func(name, move |arguments| sprig(name, arguments));
    }
    for name in UNSUPPORTED {
        template = template.func(name, move |_| refuse(format!("{name} is not supported")));
    }
    template.parse(source).map_err(|it| it.to_string())
}

/// Why the template cannot be used, as far as that shows without running it.
pub fn defect(source: &str) -> Option<String> {
    parse(source).err().map(|it| format!("varsTemplate: {it}"))
}

/// The limit on loop iterations: enough to visit every matched element a few times.
pub fn most_iterations(matched: &[(&Term, Vec<Labels>)]) -> usize {
    64 + 8 * matched.iter().map(|it| it.1.len()).sum::<usize>()
}

/// `matched` holds each term's elements, which the template reaches as `.domain.feature`.
pub fn expand(source: &str, matched: Vec<(&Term, Vec<Labels>)>) -> Result<Labels, String> {
    let run = || -> Result<Labels, String> {
        let template = parse(source)?.max_range_iters(most_iterations(&matched) as u64);
        let mut output = Bounded(String::new());
        template.execute_fmt(&mut output, &data(&matched)).map_err(|it| it.to_string())?;
        let lines = output.0.lines().map(str::trim).filter(|it| !it.is_empty());
        let pair =
            |line: &str| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
        lines.map(|it| pair(it).ok_or_else(|| format!("{it:?} is not name=value"))).collect()
    };
    run().map_err(|why| format!("varsTemplate: {why}"))
}

fn data(matched: &[(&Term, Vec<Labels>)]) -> Value {
    fn map<K: AsRef<str>, V>(entries: &BTreeMap<K, V>, convert: impl Fn(&V) -> Value) -> Value {
        let entries = entries.iter().map(|(key, value)| (key.as_ref().into(), convert(value)));
        Value::Map(Arc::new(entries.collect()))
    }
    let mut domains = BTreeMap::<&str, BTreeMap<&str, Vec<&Labels>>>::new();
    for (term, elements) in matched {
        let (domain, name) =
            term.feature.written.split_once('.').unwrap_or((term.feature.key.as_str(), ""));
        domains.entry(domain).or_default().entry(name).or_default().extend(elements);
    }
    let element = |labels: &&Labels| map(labels, |it| Value::String(it.as_str().into()));
    map(&domains, |features| map(features, |it| Value::List(it.iter().map(element).collect())))
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = self.0.len() + text.len() <= MOST_OUTPUT_BYTES;
        fits.then(|| self.0.push_str(text)).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::labels;

    fn on_two_devices(source: &str) -> Result<Labels, String> {
        let term: Term = serde_json::from_str(r#"{"feature": "pci.device"}"#).unwrap();
        expand(source, vec![(&term, vec![labels("vendor=10DE"), labels("vendor=8086")])])
    }

    #[test]
    fn the_common_subset_works() {
        for (source, expected) in [
            ("count={{ .pci.device | len }}", "count=2"),
            (
                "{{ range .pci.device }}has-{{ lower .vendor }}=true\n{{ end }}",
                "has-10de=true has-8086=true",
            ),
            (
                "{{- if gt (len .pci.device) 1 }} v={{ (first .pci.device).vendor }} {{- end }}",
                "v=10DE",
            ),
        ] {
            assert_eq!(on_two_devices(source), Ok(labels(expected)));
        }
    }

    #[test]
    fn anything_beyond_it_is_an_error_that_says_so() {
        for (source, expected) in [
            ("a={{ randAlpha 5 }}", "randAlpha"),
            (r#"a={{ printf "%s" "b" }}"#, "printf is not supported"),
            (r#"{{template "varsTemplate"}}"#, "not supported"),
            ("a={{ .cpu.model }}", "cpu"),
            ("{{ range 1000000 }}{{ end }}", "range"),
            ("no-equals-sign", "not name=value"),
        ] {
            let error = on_two_devices(source).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}

//! What an object of a comparison changes, in words.

use serde_json::{Value, json};

use super::{abridged, document::ManifestObject};
use crate::model::first_few;

const MOST_FIELDS: usize = 6;

/// `None` if the two are the same.
pub fn between(earlier: Option<&ManifestObject>, later: &ManifestObject) -> Option<String> {
    let (title, mut fields) = (&later.origin.title, Vec::new());
    match earlier {
        None if later.kind != "Simulation" => return Some(abridged(format!("{title} is new"))),
        None => differences(
            "",
            &json!({"spec": {}}),
            &json!({"spec": later.body.data["spec"]}),
            &mut fields,
        ),
        Some(it) if !it.arrivals.is_empty() => {
            return Some(abridged(format!("{title} is replaced")));
        }
        Some(it) => differences("", &json!(it.body), &json!(later.body), &mut fields),
    }
    (!fields.is_empty()).then(|| abridged(format!("{title}: {}", first_few(MOST_FIELDS, fields))))
}

/// Names each by its last key, after the names of the list items that it is in.
fn differences(place: &str, before: &Value, after: &Value, found: &mut Vec<String>) {
    let Some((before, after)) = before.as_object().zip(after.as_object()) else { return };
    for key in before.keys().chain(after.keys().filter(|it| !before.contains_key(*it))) {
        match [before, after].map(|it| it.get(key).unwrap_or(&Value::Null)) {
            [old, new] if text(old) == text(new) => {}
            [old @ Value::Object(_), new @ Value::Object(_)] => differences(place, old, new, found),
            [Value::Array(old), Value::Array(new)]
                if old.len() == new.len() && new.iter().all(Value::is_object) =>
            {
                for (old, new) in old.iter().zip(new) {
                    let name = new["name"].as_str().map(|it| format!("{it} ")).unwrap_or_default();
                    differences(&format!("{place}{name}"), old, new, found);
                }
            }
            [old, new] => found.push(format!("{place}{key} {} -> {}", text(old), text(new))),
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "unset".into(),
        other => other.to_string().replace('"', ""),
    }
}

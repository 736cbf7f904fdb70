//! Finds the line of a faulty field, for error messages.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, de};
use serde_saphyr::Spanned;

use super::{Error, Fault, SourceFile, abridged};
use crate::api::files;

/// Where an object starts.
#[derive(Clone)]
pub struct Origin {
    pub source: Arc<SourceFile>,
    /// The line and column. `None` for a file that is one object.
    pub(super) start: Option<(u64, u64)>,
    /// Its kind and name.
    pub(super) title: String,
}

impl Origin {
    pub fn whole(source: Arc<SourceFile>) -> Self {
        Self { source, start: None, title: String::new() }
    }

    /// A row of a trace.
    pub fn row(source: Arc<SourceFile>, number: u64) -> Self {
        Self { source, start: Some((number, 0)), title: String::new() }
    }

    pub fn error(&self, Fault(fault): Fault) -> Error {
        Error(self.at(&fault))
    }

    /// `fault` starts with the path of a field. This reads the file again, to find that field's line.
    pub fn at(&self, fault: &str) -> String {
        let documents = files::documents::<Spanned<KeyTree>>(&self.source.text).unwrap_or_default();
        let object = documents
            .iter()
            .find_map(|it| self.start.map_or(Some(it), |start| KeyTree::starting_at(it, start)));
        let line = object.map(|it| KeyTree::line_of(it, fault)).or(self.start.map(|it| it.0));
        self.located(line, fault)
    }

    pub fn error_at(&self, path: &str, cause: &str) -> Error {
        self.error(Fault::at(path, cause))
    }

    pub fn note(&self, text: &str) -> String {
        self.located(self.start.map(|it| it.0), text)
    }

    fn located(&self, line: Option<u64>, text: &str) -> String {
        let line = line.map(|it| format!(", line {it}")).unwrap_or_default();
        let title = if self.title.is_empty() { String::new() } else { format!("{}: ", self.title) };
        format!("{}{line}: {}", self.source.name, abridged(format!("{title}{text}")))
    }
}

/// The keys of a document, each with its line. An item's key is `[index]`.
#[derive(Default)]
struct KeyTree(Vec<(String, u64, Spanned<KeyTree>)>);

impl KeyTree {
    fn starting_at(tree: &Spanned<Self>, start: (u64, u64)) -> Option<&Spanned<Self>> {
        if (tree.referenced.line(), tree.referenced.column()) == start {
            return Some(tree);
        }
        tree.value.0.iter().find_map(|it| Self::starting_at(&it.2, start))
    }

    /// The line of the deepest field on `path`. Keys can hold dots, so each is tried as a prefix.
    fn line_of(mut tree: &Spanned<Self>, mut path: &str) -> u64 {
        let mut line = tree.referenced.line();
        loop {
            let leads = |key: &str| {
                let parts = path.split_at_checked(key.len());
                parts.is_some_and(|(head, rest)| {
                    head.eq_ignore_ascii_case(key) && rest.starts_with(['.', '[', ':'])
                })
            };
            let Some((key, own, child)) =
                tree.value.0.iter().filter(|it| leads(&it.0)).max_by_key(|it| it.0.len())
            else {
                return line;
            };
            (tree, line, path) = (child, *own, path[key.len()..].trim_start_matches('.'));
        }
    }
}

impl<'de> Deserialize<'de> for KeyTree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for KeyTree {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), item.referenced.line(), item));
        }
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, _>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}

//! What to do about a finding.

use serde::Serialize;
use serde_json::{Value, json};

use super::View;
use crate::{
    model::{Node, is_object_name},
    placement::unused_class,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Fix {
    pub summary: String,
    /// Quoted for a POSIX shell.
    pub command: Option<String>,
    pub yaml: Option<String>,
}

impl Fix {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    pub fn running(self, command: String) -> Self {
        Self { command: Some(command), ..self }
    }

    /// `key: value`, quoted unless YAML is sure to read the value as that text.
    pub fn setting(self, key: &str, value: &str) -> Self {
        let is_plain = is_object_name(value)
            && value.starts_with(char::is_alphabetic)
            && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&value);
        let value = if is_plain { value.into() } else { Value::from(value).to_string() };
        self.writing(format!("{key}: {value}"))
    }

    pub fn writing(self, yaml: impl Into<String>) -> Self {
        Self { yaml: Some(yaml.into()), ..self }
    }
}

/// Quotes a word for a POSIX shell. Taints and labels stay bare, as people write them.
fn quoted(word: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_./:=,@".contains(it);
    if !word.is_empty() && !word.starts_with('=') && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

impl View {
    fn command(&self, program: &str, words: &[&str]) -> String {
        let words = words.iter().copied().chain(self.cluster_flags.iter().map(String::as_str));
        words.fold(program.into(), |line, word| format!("{line} {}", quoted(word)))
    }

    pub fn tollgate(&self, words: &[&str]) -> String {
        let registries = self.registry_flags.iter().filter(|_| words[0] != "doctor");
        let flags = self.installation_flags.iter().chain(registries).map(String::as_str);
        self.command("tollgate", &Vec::from_iter(words.iter().copied().chain(flags)))
    }

    fn kubectl(&self, words: &[&str]) -> String {
        self.command("kubectl", words)
    }

    /// `target` is a kind, a name and perhaps a namespace flag.
    pub fn patch(&self, target: &[&str], change: Value) -> String {
        self.kubectl(&[&["patch"], target, &["--type=merge", "-p", &change.to_string()]].concat())
    }

    /// For a built-in kind whose lists merge by a key.
    pub fn strategic_patch(&self, target: &[&str], change: Value) -> String {
        self.kubectl(&[&["patch"], target, &["-p", &change.to_string()]].concat())
    }

    pub fn taint(&self, nodes: &[&Node], taint: &str) -> String {
        let names: Vec<_> = nodes.iter().map(|it| it.name.as_str()).collect();
        self.kubectl(&[&["taint", "nodes"], &names[..], &[taint, "--overwrite"]].concat())
    }

    /// A fix that is one kubectl command.
    pub fn fix(&self, summary: impl Into<String>, words: &[&str]) -> Fix {
        Fix::new(summary).running(self.kubectl(words))
    }

    pub fn run_doctor(&self, summary: &str) -> Fix {
        Fix::new(summary).running(self.tollgate(&["doctor"]))
    }

    pub fn edit_queue(&self, summary: impl Into<String>, cluster_queue: &str) -> Fix {
        self.fix(summary, &["edit", "clusterqueue", cluster_queue])
    }

    pub fn split_class(&self, nodes: &[&Node]) -> Fix {
        let (key, class) = (&self.policy.admission_taint_key, unused_class(self.snapshot()));
        let command = self.taint(nodes, &format!("{key}={class}:NoSchedule"));
        Fix::new("Give the unlike nodes a class of their own").running(command)
    }

    pub fn resume(&self, target: &[&str]) -> Fix {
        Fix::new("Resume it").running(self.patch(target, json!({"spec": {"stopPolicy": "None"}})))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_text_stays_one_word_of_a_command_and_one_value_of_yaml(text in "[ -~\n]{0,8}|no|1e3|true") {
            prop_assert_eq!(shlex::split(&quoted(&text)), Some(vec![text.clone()]));
            prop_assert!(!text.contains(['$', '`', ';', '*', '~']) || quoted(&text).starts_with('\''));
            let yaml = Fix::default().setting("key", &text).yaml.unwrap();
            prop_assert_eq!(&serde_saphyr::from_str::<Value>(&yaml).unwrap()["key"], &Value::from(text));
        }
    }
}

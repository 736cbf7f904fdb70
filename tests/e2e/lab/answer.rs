//! What `explain`, `status` and `doctor` print.

use std::{path::Path, process::Command};

use super::{controller::*, *};

/// A command's answer in both forms.
pub struct Answer<'a> {
    lab: &'a Lab,
    pub code: i32,
    /// There are several only for a file of several pods.
    pub objects: Vec<Value>,
    pub printed: String,
}

impl Lab {
    /// Runs the command in this namespace until its last JSON object is as `wanted`.
    #[track_caller]
    pub fn ask(&self, words: &[&str], wanted: impl Fn(&Value) -> bool) -> Answer<'_> {
        let run = |form| command(words[0], &[&words[1..], &["-n", &self.name, form]].concat());
        let mut last = String::new();
        let (code, objects) = eventually(&format!("the answer to {words:?}"), || {
            let (code, output) = run("-ojson");
            let stream = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
            let objects: Vec<_> = stream.map(Result::unwrap).collect();
            if output != last {
                println!("{output}");
                last = output;
            }
            objects.last().is_some_and(&wanted).then_some((code, objects))
        });
        let printed = run("-otext").1;
        println!("{printed}");
        Answer { lab: self, code, objects, printed }
    }
}

impl Answer<'_> {
    pub fn json(&self) -> &Value {
        self.objects.last().unwrap()
    }

    /// Part of the JSON, with short names.
    pub fn at(&self, pointer: &str) -> Value {
        let part = self.json().pointer(pointer).unwrap_or(&Value::Null);
        serde_json::from_str(&self.lab.short(&part.to_string())).unwrap()
    }

    /// Looks in the text, however that is wrapped, with short names and `ns` for the namespace.
    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        let words = Vec::from_iter(self.printed.split_whitespace()).join(" ");
        let words = self.lab.short(&words).replace(&self.lab.name, "ns");
        for part in parts {
            assert!(words.contains(part), "{part:?} is not in {words}");
        }
        self
    }

    /// Runs the first command among the fixes.
    #[track_caller]
    pub fn fix(&self) {
        apply(&self.json()["fixes"]);
    }
}

/// Runs the first command among `fixes` in a shell, as a user who pastes it would.
#[track_caller]
pub fn apply(fixes: &Value) {
    let line = items(fixes).iter().find_map(|it| it["command"].as_str()).unwrap();
    let folders = [setting("KUBECTL"), program()].map(|it| Path::new(&it).with_file_name(""));
    let status = Command::new("/bin/sh")
        .args(["-c", line])
        .env("PATH", std::env::join_paths(folders).unwrap())
        .env("HOME", format!("{}.cache", std::env::var("KUBECONFIG").unwrap()))
        .status();
    assert!(status.unwrap().success(), "{line}");
}

//! What `explain`, `status` and `doctor` print.

use std::{path::Path, process::Command};

use super::{controller::*, *};

/// A command's answer in both forms.
pub struct Answer<'a> {
    lab: &'a Lab,
    words: Vec<String>,
    pub code: i32,
    /// There are several only for a file of several pods.
    pub objects: Vec<Value>,
    pub printed: String,
}

impl Lab {
    /// Runs the command in this namespace until its last JSON object is as `wanted`.
    #[track_caller]
    pub fn ask(&self, words: &[&str], wanted: impl Fn(&Value) -> bool) -> Answer<'_> {
        let mut last = String::new();
        let (code, objects) = eventually(&format!("the answer to {words:?}"), || {
            let (code, output) = self.run(words, "-ojson");
            let stream = serde_json::Deserializer::from_str(&output).into_iter::<Value>();
            let objects: Vec<_> = stream.map(Result::unwrap).collect();
            if output != last {
                println!("{output}");
                last = output;
            }
            objects.last().is_some_and(&wanted).then_some((code, objects))
        });
        let printed = self.run(words, "-otext").1;
        println!("{printed}");
        let words = words.iter().map(|it| it.to_string()).collect();
        Answer { lab: self, words, code, objects, printed }
    }

    fn run(&self, words: &[&str], form: &str) -> (i32, String) {
        command(words[0], &[&words[1..], &["-n", &self.name, form]].concat())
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
    ///
    /// It asks again until all parts are there, as they can rest on objects that are written later
    /// than those that `ask` waited for, such as a queue's status.
    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> &Self {
        let has_all = |printed: &str| {
            let text = self.lab.short(&Vec::from_iter(printed.split_whitespace()).join(" "));
            let text = text.replace(&self.lab.name, "ns");
            parts.iter().all(|it| text.contains(it))
        };
        let words = Vec::from_iter(self.words.iter().map(String::as_str));
        let mut last = self.printed.clone();
        until(&format!("the answer to {words:?} to say {parts:?}"), || {
            if !has_all(&last) {
                let printed = self.lab.run(&words, "-otext").1;
                if printed != last {
                    println!("{printed}");
                    last = printed;
                }
            }
            has_all(&last)
        });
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

//! Imports point from the shells to the core, and only the command line knows of clap.

use std::{fs, path::Path};

use regex::Regex;
use walkdir::WalkDir;

const DECISIONS: &str = "model compat placement quota admission estimate accounting";

fn is_test(file: &Path) -> bool {
    file.iter().any(|it| it == "tests" || it == "tests.rs")
}

/// The top-level modules that the code in a file may name, besides its own.
fn allowed(module: &str, file: &Path) -> String {
    match module {
        "model" | "disk" => String::new(),
        "compat" => "model".into(),
        // Their tests may start from manifests.
        "placement" | "quota" | "admission" | "diagnosis" if is_test(file) => {
            format!("{DECISIONS} api")
        }
        "placement" | "quota" | "admission" | "diagnosis" | "api" => DECISIONS.into(),
        "estimate" | "accounting" => "model quota admission".into(),
        "snapshot" => format!("{DECISIONS} diagnosis api"),
        "client" => "model api".into(),
        "registry" => "model compat api client".into(),
        "sim" => format!("{DECISIONS} api snapshot disk"),
        "controller" | "internals" => format!("{DECISIONS} api snapshot client registry"),
        "cli" if file == "cli/run.rs" => format!("{DECISIONS} api controller"),
        "cli" => format!("{DECISIONS} diagnosis api snapshot client registry disk sim"),
        _ => panic!("say here what src/{module} may import"),
    }
}

/// The first name of each path that follows `root`, as in `crate::{a::{b, c}, d}`.
fn names_after<'a>(root: &str, code: &'a str) -> Vec<&'a str> {
    let word = |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric()).next();
    let mut names = Vec::new();
    for rest in code.split(root).skip(1) {
        names.extend(word(rest));
        let mut depth = 0;
        for (index, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (..=0, _) => break,
                (1, '{' | ',') => names.extend(word(&rest[index + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn grouped_and_inline_paths_are_both_found() {
    let mut names = names_after("crate::", "use crate::{a::{b, c},\n d};\nfn f(e: crate::g::H) {}");
    names.retain(|it| !it.is_empty());
    assert_eq!(names, ["a", "d", "g"]);
}

#[test]
fn no_import_points_the_wrong_way() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let module_of =
        |file: &Path| file.with_extension("").iter().next().unwrap().display().to_string();
    let paths = WalkDir::new(&source).into_iter().map(|it| it.unwrap().into_path());
    let files: Vec<_> = paths
        .filter(|it| it.extension().is_some_and(|extension| extension == "rs"))
        .map(|it| it.strip_prefix(&source).unwrap().to_owned())
        .filter(|it| it != "lib.rs" && it != "main.rs")
        .collect();
    let modules: Vec<_> = files.iter().map(|it| module_of(it)).collect();
    let comment = Regex::new(r"(?m)^\s*//.*$").unwrap();
    let clap = Regex::new(r"\bclap(_complete)?\b").unwrap();
    let io = Regex::new(r"\b(fs|tokio|walkdir|reqwest)::").unwrap();

    let mut faults = Vec::new();
    for (file, module) in files.iter().zip(&modules) {
        let text = fs::read_to_string(source.join(file)).unwrap();
        let code = comment.replace_all(&text, "");
        let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
        let names = [names_after("crate::", &code), names_after(&"super::".repeat(depth), &code)];
        let allowed = format!("{module} {}", allowed(module, file));
        let mut wrong = names.concat();
        wrong.retain(|name| {
            modules.iter().any(|it| it == name) && !allowed.split(' ').any(|it| it == *name)
        });
        wrong.extend(clap.find(&code).filter(|_| module != "cli").map(|it| it.as_str()));
        let is_pure =
            format!("{DECISIONS} diagnosis api snapshot").split(' ').any(|it| it == module);
        let shipped = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        if is_pure && !is_test(file) {
            wrong.extend(io.find(shipped).map(|it| it.as_str()));
        }
        faults.extend(wrong.iter().map(|it| format!("src/{} names {it}", file.display())));
    }
    assert!(modules.iter().any(|it| it == "model"), "no sources were found");
    assert_eq!(faults, [""; 0]);
}

//! Cases that NFD's own reader and evaluator have judged, through `tollgate check`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test helper fails")]

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

/// A case holds one `rule`, or a whole `spec`. Returns how many there are.
fn check_all(file: &str, write: fn(&Value) -> String) -> usize {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{:x}", fastrand::u64(..)));
    fs::create_dir(&folder).unwrap();
    let vectors = fs::read_to_string(Path::new("tests/data").join(file)).unwrap();
    for line in vectors.lines() {
        let case: Value = line.parse().unwrap();
        let of_rule = json!({"compatibilities": [{"rules": [case["rule"]]}]});
        let node = json!({
            "kind": "NodeFeature",
            "metadata": {"name": "node"},
            "spec": {"features": case["features"]},
        });
        fs::write(folder.join("spec"), write(case.get("spec").unwrap_or(&of_rule))).unwrap();
        fs::write(folder.join("node"), write(&node)).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
        command.current_dir(&folder).args(["check", "--spec=spec", "--features=node"]);
        let output = command.output().unwrap();
        let found = ["match", "no-match", "error"][output.status.code().unwrap() as usize];
        assert_eq!(found, case["expect"], "{}: {output:?}", case["name"]);
    }
    fs::remove_dir_all(folder).unwrap();
    vectors.lines().count()
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

#[test]
fn rules_are_judged_as_by_nfd() {
    assert_eq!(check_all("nfd-vectors.jsonl", yaml), 600);
}

#[test]
fn nulls_rule_outputs_and_features_of_two_types_are_read_as_by_nfd() {
    for write in [Value::to_string, yaml] {
        assert!(check_all("nfd-spec-vectors.jsonl", write) > 0);
    }
}

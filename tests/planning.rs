//! `tollgate simulate` as a planner runs it: on a trace, and in a sweep.

#![allow(clippy::unwrap_used, reason = "a panic is how a test helper fails")]

mod desk;

use std::fs;

use desk::Desk;
use serde_json::json;

const CLUSTER: &str = include_str!("../examples/simulation/trace/cluster.yaml");
const JOBS: &str = include_str!("../examples/simulation/trace/jobs.csv");
const SWEEP: &str = "--sweep node/gpu=4..16 --sweep quota/lab/a100/nvidia.com/gpu=16..112:8";

fn with_jobs(text: &str) -> Desk {
    Desk::with(&[("cluster.yaml", CLUSTER), ("jobs.csv", text)])
}

#[test]
fn the_examples_give_the_bytes_that_the_manual_shows() {
    let (desk, manual) = (Desk::with(&[]), fs::read_to_string("docs/planning.md").unwrap());
    for flags in [String::new(), format!(" {SWEEP} --target p90=10m")] {
        let (code, output, errors) = desk.simulate(&format!("-f EXAMPLE/trace{flags}"));
        assert_eq!((code, errors.as_str()), (0, ""));
        assert!(output.lines().count() > 5 && manual.contains(&output), "{output}");
    }
}

#[test]
fn a_trace_as_a_spreadsheet_saves_it_gives_the_same_result() {
    let few = JOBS.lines().take(40).map(|it| format!("{it}\n")).collect::<String>();
    let clean = with_jobs(&few).json("-f cluster.yaml");
    let quoted = few.lines().map(|it| format!("\"{}\"\n", it.replace(',', "\",\""))).collect();
    for form in [
        format!("\u{feff}{}", few.replace('\n', "\r\n")),
        few.replace(',', ";"),
        few.replace(',', "\t"),
        few.replace(',', " , "),
        few.replacen("job,team", "Job,TEAM", 1),
        format!("{few},,,,,,\n  \n\n"),
        few.replacen(",91,", ",9.1E+01,", 1),
        few.replace('\n', ",\n"),
        quoted,
    ] {
        assert_eq!(with_jobs(&form).json("-f cluster.yaml"), clean, "{form}");
    }
}

#[test]
fn a_fault_in_a_trace_is_named_with_its_line_and_column() {
    let heading = "job,team,submitted,minutes,pods,gpus,class";
    for (text, cause) in [
        ("job,team\na,b\n".into(), "it has no column"),
        (String::new(), "it is empty"),
        (format!("{heading}\n"), "it has no rows"),
        (format!("{heading}\na,vision,0,5\n"), "it has 4 cells, and the first line has 7"),
        (format!("{heading}\na,vision,46083.33741,5,1,1,batch\n"), "may be a date in days"),
        (
            format!("{heading}\na,vision,0,\"1,5\",1,1,batch\n"),
            "line 2: column minutes: \"1,5\" has a comma",
        ),
        (format!("{heading}\na,vision,1.77E+09,5,1,1,batch\n"), "may have rounded it"),
        (format!("{heading}\na,vision,3/2/26 8:00,5,1,1,batch\n"), "column submitted"),
        (format!("{heading}\na,vision,0,5,1,1,rush\n"), "column class: \"rush\""),
    ] {
        let (code, _, errors) = with_jobs(&text).simulate("-f cluster.yaml");
        assert!(code == 2 && errors.contains("jobs.csv") && errors.contains(cause), "{errors}");
    }
}

#[test]
fn a_sweep_finds_the_least_that_meets_the_target_or_exits_1() {
    let desk = Desk::with(&[]);
    let found = desk.json(&format!("-f EXAMPLE/trace {SWEEP} --target p90=10m"));
    assert_eq!(found["least"], json!({"node/gpu": "6", "quota/lab/a100/nvidia.com/gpu": "32"}));
    assert_eq!(found["trials"][0]["values"]["node/gpu"], "5");
    assert_eq!(found["trials"][0]["meetsTarget"], false);
    // More nodes do not help without more quota.
    let (code, output, _) =
        desk.simulate("-f EXAMPLE/trace --sweep node/gpu=4..16 --target p90=10m");
    assert!(code == 1 && output.starts_with("Even node/gpu=16 does not meet"), "{output}");
}

#[test]
fn a_comparison_says_what_changed_and_what_got_better() {
    let line = "-f EXAMPLE/trace --compare EXAMPLE/pack-gpus.yaml";
    let output = Desk::with(&[]).simulate(line).1;
    assert!(output.contains("Simulation: scoredResources unset -> "), "{output}");
    let row = output.lines().find(|it| it.contains("Pods preempted")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace())[2..], ["19", "15", "better"]);
}

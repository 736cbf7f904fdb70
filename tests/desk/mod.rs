//! Runs `tollgate simulate` among files of a test's own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulation");

pub const POD: &str = "\
kind: Pod
metadata:
  name: job
  annotations:
    tollgate.dev/copies: '2'
    simSpec: |
      - seconds: 50
        resourceUsage: {cpu: 1, memory: 1Gi}
      - seconds: 50
        resourceUsage: {cpu: 1500m, memory: 2Gi}
spec:
  tolerations: [{key: dedicated, value: '1'}]
  containers:
  - name: main
    resources: {requests: {cpu: 3, memory: 4Gi}, limits: {cpu: 4}}
";

/// A working directory of one test's own.
pub struct Desk(pub PathBuf);

impl Desk {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let hash = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), files);
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{hash:x}"));
        for (name, content) in [("pod.yaml", POD)].iter().chain(files) {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), content).unwrap();
        }
        Self(folder)
    }

    /// With pod.yaml as standard input. Returns the exit code, the output and the errors.
    pub fn simulate(&self, line: &str) -> (i32, String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
        command.arg("simulate").args(line.split(' ').map(|it| it.replace("EXAMPLE", EXAMPLE)));
        let output = command
            .current_dir(&self.0)
            .stdin(fs::File::open(self.0.join("pod.yaml")).unwrap())
            .output()
            .unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.code().unwrap(), out, errors)
    }

    pub fn json(&self, line: &str) -> Value {
        let (_, output, errors) = self.simulate(&format!("{line} -ojson"));
        serde_json::from_str(&output).expect(&errors)
    }
}

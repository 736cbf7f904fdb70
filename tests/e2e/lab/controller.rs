//! A Tollgate of the test's own: a local process or, on kind, the one pod of its Deployment.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
    sync::Arc,
};

use parking_lot::Mutex;

use super::*;

pub const NO_LEASE: &str = "--leader-elect=false";

fn usual_command() -> Vec<String> {
    assert!(!deployed::is_used(), "this test must declare needs!(LocalProcess)");
    serde_json::from_str(&setting("CONTROLLER")).unwrap()
}

/// The program, and its flags for the local registry.
fn cli() -> Vec<String> {
    serde_json::from_str(&setting("CLI")).unwrap()
}

pub fn check(arguments: &[&str]) -> (i32, String) {
    command("check", arguments)
}

/// Runs a command as an administrator, and returns its exit code and output.
pub fn command(name: &str, arguments: &[&str]) -> (i32, String) {
    let output = prepared(name).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

/// One that reads images may contact only the local registry.
pub fn prepared(name: &str) -> Command {
    let mut command = Command::new(program());
    command.arg(name).stderr(Stdio::inherit());
    if ["bind", "check", "explain"].contains(&name) {
        command.args(&cli()[1..]);
    }
    command
}

pub fn program() -> String {
    cli().remove(0)
}

pub fn signal(process: &str, name: &str) {
    let kill = format!("kill -{name} {process}");
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

fn collect(stream: impl Read + Send + 'static) -> Arc<Mutex<String>> {
    let (lines, log) = (BufReader::new(stream).lines(), Arc::<Mutex<String>>::default());
    let shared = log.clone();
    std::thread::spawn(move || {
        lines.map_while(Result::ok).for_each(|it| *shared.lock() += &(it + "\n"))
    });
    log
}

/// A test that runs two, or that calls `spawn`, `address` or `signal`, needs `LocalProcess`.
pub struct Controller {
    /// Tollgate, or what follows the log of its pod.
    child: Child,
    pod: Option<String>,
    pub log: Arc<Mutex<String>>,
}

impl Controller {
    pub fn spawn(flags: &[&str]) -> Self {
        Self::spawn_as(&usual_command(), flags)
    }

    /// It may contact no registry at all, as no image names the one that is allowed.
    pub fn without_the_registry() -> Self {
        let flags = [NO_LEASE, "--allowed-registry=none.invalid"];
        if deployed::is_used() {
            return Self::deploy(&flags);
        }
        let mut command = usual_command();
        command.retain(|it| !it.contains("-registry="));
        Self::spawn_as(&command, &flags)
    }

    pub fn behind(relay: &relay::Relay, flags: &[&str]) -> Self {
        let mut command = usual_command();
        command.retain(|it| !it.starts_with("--kubeconfig"));
        command.push(format!("--kubeconfig={}", relay.kubeconfig.display()));
        Self::spawn_as(&command, flags)
    }

    /// As config/admission-check runs it.
    pub fn for_the_check_alone() -> Self {
        let flags = ["--admission-check-only"];
        if deployed::is_used() {
            return Self::start(&flags);
        }
        let mut command = usual_command();
        command.retain(|it| !it.starts_with("--admitter"));
        Self::spawn_as(&command, &flags)
    }

    fn deploy(flags: &[&str]) -> Self {
        let pod = deployed::start(flags);
        let mut child = deployed::follow_log(&pod).stdout(Stdio::piped()).spawn().unwrap();
        Self { log: collect(child.stdout.take().unwrap()), child, pod: Some(pod) }
    }

    fn spawn_as(usual: &[String], flags: &[&str]) -> Self {
        let mut child = Command::new(&usual[0])
            .args(usual[1..].iter().filter(|it| !it.starts_with("--log-level")))
            .args(["--health-addr=127.0.0.1:0", "--metrics-addr=127.0.0.1:0"])
            .args(flags)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { log: collect(child.stderr.take().unwrap()), child, pod: None }
    }

    pub fn start(flags: &[&str]) -> Self {
        if deployed::is_used() {
            return Self::deploy(&[&deployed::registry_flags(), flags].concat());
        }
        let controller = Self::spawn(flags);
        until("readiness", || controller.page("--health-addr", "readyz") == "ok\n");
        controller
    }

    /// Of the listener that `flag` asked for.
    pub fn address(&self, flag: &str) -> String {
        eventually("a listener", || {
            let log = self.log.lock();
            let line = log.lines().find(|it| it.contains(flag))?;
            Some(line[line.find("127.0.0.1")?..].split('"').next()?.to_owned())
        })
    }

    pub fn page(&self, flag: &str, path: &str) -> String {
        if let Some(pod) = &self.pod {
            return eventually(path, || deployed::page(pod, flag, path));
        }
        let address = self.address(flag);
        block_on(async {
            registry::http().get(format!("http://{address}/{path}")).send().await?.text().await
        })
        .unwrap()
    }

    pub fn has_metric(&self, line: &str) -> bool {
        self.page("--metrics-addr", "metrics").lines().any(|it| it == line)
    }

    #[track_caller]
    pub fn shows(&self, line: &str) {
        until(line, || self.has_metric(line));
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the controller to exit", || self.child.try_wait().unwrap()).code()
    }

    pub fn signal(&self, name: &str) {
        signal(&self.child.id().to_string(), name);
    }

    /// Kills it as soon as its log holds `word`.
    pub fn kill_at(self, word: &str) {
        let has_said = (0..90_000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            self.log.lock().contains(word)
        });
        assert!(has_said, "the log never held {word:?}");
    }

    pub fn terminate(mut self) {
        if self.pod.is_none() {
            self.signal("TERM");
            assert_eq!(self.exit_code(), Some(0));
        }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if self.pod.is_some() {
            deployed::stop();
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        print!("{}", self.log.lock());
    }
}

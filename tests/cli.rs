//! The commands as a user runs them, with no cluster.

#![allow(clippy::unwrap_used, reason = "a panic is how a test helper fails")]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::Command,
};

use serde_json::{Value, json};

const EXAMPLE: &str = "examples/image-compatibility/1-spec.yaml";
const NODES: &str = "hack/sandbox/stand_in_nodes.yaml";

const SPEC: &str = "\
compatibilities:
- rules:
  - name: bridge
    matchFeatures:
    - feature: pci.device
      matchExpressions:
        class: {op: In, value: [0600]}
";

const FEATURES: &str = "\
kind: NodeFeature
metadata: {name: a}
spec:
  features:
    instances:
      pci.device:
        elements:
        - attributes: {class: 0600, vendor: 8086}
";

/// Under a random name, so that tests cannot overwrite each other's.
fn file(content: &str) -> String {
    let hash = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), content);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{hash:x}.yaml"));
    std::fs::write(&path, content).unwrap();
    path.to_str().unwrap().into()
}

/// The exit code, and both outputs.
fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn tollgate(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tollgate"));
    command.args(arguments).env("KUBECONFIG", "absent");
    command
}

fn check(spec: &str, features: &str) -> (i32, String) {
    run(&mut tollgate(&["check", "--spec", &file(spec), "--features", &file(features)]))
}

#[test]
fn check_shows_each_node_with_expected_and_found_values() {
    let (code, output) = run(&mut tollgate(&["check", "--spec", EXAMPLE, "--features", NODES]));
    assert_eq!(code, 0);
    let failure = "FAIL  cpu.model\n            expected  vendor_id In [\"Intel\"]\n            found     \"AMD\"\n";
    let (good, bad) = output.split_once("Incompatible: spot\n").unwrap();
    assert!(good.starts_with("Compatible: regular\n") && bad.contains(failure), "{output}");
    assert!(output.ends_with("Nodes: 1 compatible, 1 incompatible, 1 unknown\n"));
}

#[test]
fn check_exits_0_on_a_match_1_on_none_and_2_on_an_error() {
    for (spec, features, code, part) in [
        (SPEC, FEATURES, 0, "1 compatible"),
        (SPEC, &*FEATURES.replace("0600", "384"), 1, "found     \"384\""),
        (
            &SPEC.replace("op: In, value: [0600]", "op: Gt, value: [x]"),
            FEATURES,
            2,
            "\"x\" is not an integer",
        ),
        (&SPEC.replace("matchFeatures", "matchfeature"), FEATURES, 2, "line 4"),
        (SPEC, &FEATURES.replace("elements", "element"), 2, "line 7"),
        (
            SPEC,
            &format!("{FEATURES}---\nkind: Nodefeature"),
            0,
            "ignoring objects of kind \"Nodefeature\"",
        ),
        ("kind: Configmap", FEATURES, 2, "kind \"Configmap\", not a spec"),
        (SPEC, "kind: Pod", 2, "no object of kind NodeFeature"),
        ("", FEATURES, 2, "error: "),
    ] {
        let (found, output) = check(spec, features);
        assert!(found == code && output.contains(part), "{found}: {output}");
    }
}

#[test]
fn features_read_the_same_as_json_lists_and_several_documents() {
    let device = json!({"elements": [{"attributes": {"class": "0600"}}]});
    let object = json!({
        "kind": "NodeFeature",
        "metadata": {"name": "a"},
        "spec": {"features": {"instances": {"pci.device": device}}},
    });
    for features in [
        format!("{object:#}"),
        json!({"kind": "List", "items": [object]}).to_string(),
        format!("kind: Node\nmetadata:\n  name: a\n  labels:\nstatus:\n---\n{object}"),
        format!("\u{feff}---\nkind: Namespace\n---\n{FEATURES}---\n").replace('\n', "\r\n"),
    ] {
        let (code, output) = check(SPEC, &features);
        assert!(code == 0 && output.starts_with("Compatible: a\n"), "{output}");
    }
}

#[test]
fn text_from_files_cannot_control_the_terminal() {
    let hostile = SPEC.replace("name: bridge", r#""\e[2J": x"#);
    let outputs = [
        check(&hostile, FEATURES).1,
        run(&mut tollgate(&["lint", &file(&hostile)])).1,
        check(SPEC, &FEATURES.replace("name: a", r#"name: "\e[2J""#)).1,
    ];
    assert!(outputs.iter().all(|it| it.contains("[2J") && !it.contains('\u{1b}')), "{outputs:?}");
}

#[test]
fn lint_passes_the_example_and_finds_faults_in_a_spec_and_in_its_config_map() {
    assert_eq!(run(&mut tollgate(&["lint", EXAMPLE])), (0, format!("{EXAMPLE}: no problems\n")));
    assert_eq!(run(&mut tollgate(&["lint", "absent.yaml"])).0, 2);

    let (code, output) = run(&mut tollgate(&["lint", "-o", "json", &file(SPEC)]));
    let problem = serde_json::from_str::<Value>(&output).unwrap()["problems"][0].take();
    assert_eq!((code, &problem["severity"]), (1, &json!("warning")));
    assert!(problem["message"].as_str().unwrap().contains("0600 at line 7 as \"384\""));

    let example = std::fs::read_to_string(EXAMPLE).unwrap();
    for (from, to, part) in [
        ("images:", "image:", "no image patterns"),
        ("compatibility-spec", "spec", "lacks the label"),
    ] {
        let (code, output) = run(&mut tollgate(&["lint", &file(&example.replace(from, to))]));
        assert!(code == 1 && output.contains(part), "{output}");
    }
}

#[test]
fn a_look_up_goes_through_the_proxy_in_the_environment() {
    let [proxy, registry] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let (through, registry) =
        (format!("http://{}", proxy.local_addr().unwrap()), registry.local_addr().unwrap());
    let (sender, asked) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let (mut stream, _) = proxy.accept().unwrap();
        sender.send(BufReader::new(&stream).lines().next().unwrap().unwrap()).unwrap();
        stream.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").unwrap();
    });
    let mut command = tollgate(&[
        "check",
        &format!("{registry}/app"),
        "--features",
        NODES,
        &format!("--allowed-registry={registry}"),
    ]);
    let (code, _) =
        run(command.env("HTTPS_PROXY", through).env_remove("NO_PROXY").env_remove("no_proxy"));
    assert_eq!((code, asked.try_recv()), (2, Ok(format!("CONNECT {registry} HTTP/1.1"))));
}

#[test]
fn a_broken_kubeconfig_or_credential_plugin_puts_no_secret_in_the_log() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = |user: &str| {
        file(&format!(
            "current-context: c\n\
             contexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://{}'}}}}]\n\
             users: [{{name: u, user: {user}}}]\n",
            server.local_addr().unwrap()
        ))
    };
    let plugin = "{exec: {command: sh, args: [-c, 'echo swordfish; exit 3']}}";
    for (user, cause) in [("{token: swordfish, [}", "line 4"), (plugin, "plugin sh failed")] {
        let flags =
            ["--health-addr=127.0.0.1:0", "--metrics-addr=127.0.0.1:0", "--log-format=json"];
        let (code, log) = run(tollgate(&["run", "--kubeconfig", &kubeconfig(user)]).args(flags));
        let line: Value = serde_json::from_str(&log).unwrap();
        assert_eq!((code, &line["level"]), (2, &json!("ERROR")));
        assert!(log.contains(cause) && !log.contains("swordfish"), "{log}");
    }
}

fn kubeconfig_for(server: &TcpListener) -> String {
    file(&format!(
        "current-context: c\n\
         contexts: [{{name: c, context: {{cluster: c}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://{}'}}}}]\n",
        server.local_addr().unwrap()
    ))
}

/// A loopback server that gives each connection to `serve`.
fn serving(serve: impl Fn(TcpStream) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(serve));
    address
}

/// Refuses a request with a message that quotes its credentials.
fn echo_credentials(mut stream: TcpStream) {
    let head =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let token = head.filter_map(|it| Some(it.strip_prefix("authorization: ")?.to_owned())).last();
    let body = json!({"code": 403, "message": format!("heard {token:?}")}).to_string();
    _ = write!(stream, "HTTP/1.1 403 Forbidden\r\ncontent-length: {}\r\n\r\n{body}", body.len());
}

/// The output of a command that uses this cluster and user, and no proxy but those in `variables`.
fn contact(cluster: Value, user: Value, variables: &[(&str, String)]) -> String {
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    });
    let mut command = tollgate(&["status", "--kubeconfig", &file(&kubeconfig.to_string())]);
    for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
        command.env_remove(name);
    }
    run(command.envs(variables.iter().cloned())).1
}

fn echoing_cluster() -> Value {
    json!({"server": format!("http://{}", serving(echo_credentials))})
}

#[test]
fn a_token_file_may_end_in_a_newline() {
    let output = contact(echoing_cluster(), json!({"tokenFile": file("abc\n")}), &[]);
    assert!(output.contains(r#"heard Some("Bearer abc")"#), "{output}");
}

#[test]
fn a_loopback_cluster_is_reached_without_the_environments_proxy() {
    let proxy = [("HTTPS_PROXY", format!("http://{}", serving(drop)))];
    let output = contact(echoing_cluster(), json!({}), &proxy);
    assert!(output.contains("heard None"), "{output}");
}

#[test]
fn a_socks5_proxy_url_is_used() {
    let proxy = serving(|mut stream| {
        // The greeting, and then the request for an IPv4 address.
        for (length, reply) in [(3, &[5, 0][..]), (10, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])] {
            stream.read_exact(&mut vec![0; length]).unwrap();
            stream.write_all(reply).unwrap();
        }
        echo_credentials(stream);
    });
    let server = format!("http://{}", serving(drop));
    let cluster = json!({"server": server, "proxy-url": format!("socks5://{proxy}")});
    let output = contact(cluster, json!({}), &[]);
    assert!(output.contains("heard None"), "{output}");
}

#[test]
fn a_credential_plugin_runs_once_and_again_only_if_its_token_expires() {
    for (expiry, runs) in
        [(None, 1), (Some("2999-01-01T00:00:00Z"), 1), (Some("2001-01-01T00:00:00Z"), 2)]
    {
        let (log, answer) =
            (file(""), json!({"status": {"token": "abc", "expirationTimestamp": expiry}}));
        let arguments = json!(["-c", r#"echo ran >> "$0"; echo "$1""#, log, answer.to_string()]);
        let user = json!({"exec": {"command": "sh", "args": arguments}});
        let output = contact(echoing_cluster(), user, &[]);
        assert!(output.contains("Bearer abc"), "{output}");
        assert_eq!(std::fs::read_to_string(log).unwrap().lines().count(), runs, "{expiry:?}");
    }
}

#[test]
fn an_expired_oidc_token_is_taken_to_its_issuer_and_not_to_the_cluster() {
    let (sender, asked) = std::sync::mpsc::channel();
    let issuer = serving(move |_| sender.send(()).unwrap());
    let settings = json!({
        // Its payload is {"exp":1}.
        "id-token": "e30.eyJleHAiOjF9.e30",
        "idp-issuer-url": format!("https://{issuer}"),
        "refresh-token": "r",
        "client-id": "c",
        "client-secret": "s",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    let output = contact(echoing_cluster(), user, &[]);
    assert!(asked.try_recv().is_ok() && !output.contains("heard"), "{output}");
}

#[test]
fn a_cluster_that_is_silent_or_gone_is_reported_in_one_line() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let gone = kubeconfig_for(&TcpListener::bind("127.0.0.1:0").unwrap());
    for (words, kubeconfig, cause) in [
        (&["explain", "a"][..], &gone, "refused"),
        (&["status", "--watch"], &gone, "refused"),
        (&["bind", "a", "b"], &gone, "refused"),
        (&["doctor"], &kubeconfig_for(&silent), "no answer in 4s"),
    ] {
        let (code, output) = run(tollgate(&["--kubeconfig", kubeconfig]).args(words));
        assert_eq!((code, output.lines().count()), (2, 1), "{output}");
        assert!(
            output.contains("cannot reach the cluster at 127.0.0.1") && output.contains(cause),
            "{output}"
        );
    }
}

#[test]
fn a_mistake_in_a_pod_file_is_reported_before_any_cluster_is_needed() {
    let pod = std::fs::read_to_string("examples/pod.yaml").unwrap();
    for (content, cause) in [
        (pod.replace("kind: Pod", "kind: Deployment"), "holds no object of kind Pod"),
        (pod.clone(), "in namespace default, and -n says b"),
        (pod.replace("spec:", "spec: ["), "line"),
        ("#".repeat(9 << 20), "over 8 MiB"),
    ] {
        let (code, output) = run(&mut tollgate(&["explain", "-nb", "-f", &file(&content)]));
        assert!(code == 2 && output.contains(cause), "{output}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    for words in [
        &["crds"][..],
        &["completion", "zsh"],
        &["--help"],
        &["lint", EXAMPLE],
        &["check", "--spec", EXAMPLE, "--features", NODES],
    ] {
        let closed = std::io::pipe().unwrap().1;
        assert_eq!(run(tollgate(words).stdout(closed)), (0, String::new()), "{words:?}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = file(&run(&mut tollgate(&["completion", "bash"])).1);
    for (words, last, expected) in
        [("tollgate do", 1, "doctor\n"), ("tollgate status --wa", 2, "--watch\n")]
    {
        let ask = format!(
            r#"source "$0"; COMP_WORDS=({words}); COMP_CWORD={last}
            _tollgate tollgate "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(run(Command::new("bash").args(["-c", &ask, &script])), (0, expected.into()));
    }
}

#[test]
fn as_a_plugin_it_calls_itself_kubectl_tollgate() {
    let mut plugin = tollgate(&["status", "--help"]);
    let (_, help) =
        run(std::os::unix::process::CommandExt::arg0(&mut plugin, "/bin/kubectl-tollgate"));
    assert!(help.contains("Usage: kubectl tollgate status"), "{help}");
}

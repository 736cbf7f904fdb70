use std::{convert::Infallible, sync::Arc};

use axum::body::Body;
use futures::stream;
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::*;
use crate::api::kinds::KueueVersion;

#[derive(Clone)]
enum Reply {
    /// The name of its one object, and the token for the next page.
    Page(&'static str, &'static str),
    Refusal(u16),
    /// Sent a second after the watch starts. Then the watch ends.
    Line(String),
    /// A watch that ends at once.
    End,
    /// Headers, and nothing more.
    Silence,
}
use Reply::{End, Line, Page, Refusal, Silence};

fn object(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "resourceVersion": "8"}})
}

fn status(code: u16) -> Value {
    json!({"code": code, "details": {"retryAfterSeconds": 3}})
}

fn event(kind: &str, object: Value) -> Reply {
    Line(format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"))
}

impl Reply {
    fn response(self) -> http::Response<Body> {
        let code = if let Refusal(code) = self { code } else { 200 };
        let body = match self {
            Page(name, next) => {
                let metadata = json!({"resourceVersion": "7", "continue": next});
                json!({"metadata": metadata, "items": [object(name)]}).to_string().into()
            }
            Refusal(code) => status(code).to_string().into(),
            Line(line) => Body::from_stream(stream::once(async {
                sleep(Duration::from_secs(1)).await;
                Ok::<_, Infallible>(line)
            })),
            End => Body::empty(),
            Silence => Body::from_stream(stream::pending::<Result<String, Infallible>>()),
        };
        http::Response::builder().status(code).body(body).unwrap()
    }
}

/// What happened, each with its time in milliseconds.
#[derive(Clone)]
struct Timeline(Instant, Arc<Mutex<Vec<(u128, String)>>>);

impl Timeline {
    fn note(&self, what: impl Into<String>) {
        self.1.lock().push((self.0.elapsed().as_millis(), what.into()));
    }

    fn entries(&self, prefix: &str) -> Vec<(u128, String)> {
        let all = self.1.lock();
        all.iter().filter_map(|(at, it)| Some((*at, it.strip_prefix(prefix)?.into()))).collect()
    }

    fn times(&self, prefix: &str) -> Vec<u128> {
        self.entries(prefix).into_iter().map(|it| it.0).collect()
    }

    fn texts(&self, prefix: &str) -> Vec<String> {
        self.entries(prefix).into_iter().map(|it| it.1).collect()
    }
}

/// An API server that gives these replies in turn, and then falls silent.
fn serving(replies: &[Reply]) -> (Kubernetes, Timeline) {
    let timeline = Timeline(Instant::now(), Arc::default());
    let (mut replies, requests) = (Vec::from(replies).into_iter(), timeline.clone());
    let service = tower::service_fn(move |request: http::Request<_>| {
        let query = request.uri().query().unwrap();
        match query.split_once("&resourceVersion=").filter(|_| query.contains("watch=true")) {
            Some((_, version)) => requests.note(format!("call watch {version}")),
            None => requests.note(format!("call list {}", &query[1..])),
        }
        std::future::ready(Ok::<_, Infallible>(replies.next().unwrap_or(Silence).response()))
    });
    (Kubernetes::new(Client::new(service, ""), KueueVersion::V1beta2), timeline)
}

async fn watched(kind: Kind, seconds: u64, replies: &[Reply]) -> Timeline {
    let ((kubernetes, timeline), selector) = (serving(replies), Selector::labels("a"));
    let lives = timeline.clone();
    let visit = |report| match report {
        Report::Event(event) => timeline.note(format!("event {event}")),
        Report::Reached(version) => timeline.note(format!("event Reached({version})")),
        Report::Failure(error) => timeline.note(format!("error {error}")),
    };
    let watch = kubernetes.watch((kind, "", &selector), move || lives.note("life"), visit);
    timeout(Duration::from_secs(seconds), watch).await.unwrap_err();
    timeline
}

#[tokio::test(start_paused = true)]
async fn a_cached_list_is_still_paged_and_only_its_first_page_names_a_version() {
    let replies = [Page("a", "next"), Refusal(410), Page("b", "")];
    let expected = [
        "limit=250&resourceVersion=1&resourceVersionMatch=NotOlderThan",
        "limit=250&continue=next",
        "limit=250",
    ];
    assert_eq!(watched(Kind::Pod, 5, &replies).await.texts("call list labelSelector=a&"), expected);
}

#[test]
fn nothing_that_a_verdict_rests_on_is_listed_from_a_cache() {
    for kind in [Kind::Node, Kind::NodeFeature, Kind::ConfigMap, Kind::ResourceFlavor] {
        assert_eq!(service::cached_list(kind, &Config::default()), None, "{kind:?}");
    }
    assert!(service::cached_list(Kind::Workload, &Config::default()).is_some());
}

#[tokio::test(start_paused = true)]
async fn a_429_repeats_one_page_and_a_list_starts_no_watch() {
    let (kubernetes, timeline) = serving(&[Page("a", "next"), Refusal(429), Page("b", "")]);
    let visit = |it: DynamicObject| timeline.note(format!("saw {}", it.name_any()));
    kubernetes.list(Kind::Pod, "", &Selector::default(), visit).await.unwrap();
    assert_eq!(timeline.texts("saw "), ["a", "b"]);
    assert_eq!(timeline.times("call"), [0, 0, 3000]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_keeps_failing_slows_down_to_five_seconds() {
    let timeline = watched(Kind::Node, 20, &vec![Refusal(404); 10]).await;
    let gaps =
        Vec::from_iter(timeline.times("call").windows(2).map(|it| (it[1] - it[0] + 5) / 100));
    assert_eq!(gaps, [2, 4, 8, 16, 32, 50, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_unless_its_version_is_refused_or_an_event_is_lost() {
    for (failure, next) in [
        (Refusal(500), "watch 7"),
        (event("ERROR", status(500)), "watch 7"),
        (Refusal(404), "list"),
        (Refusal(410), "list"),
        (Refusal(504), "list"),
        (event("ERROR", status(410)), "list"),
        (event("ERROR", status(504)), "list"),
        (event("ADDED", json!(1)), "list"),
        (Line("not JSON\n".into()), "list"),
    ] {
        let timeline = watched(Kind::Node, 5, &[Page("a", ""), failure]).await;
        let calls = timeline.texts("call ");
        assert!(calls[2].starts_with(next), "{calls:?}");
        assert_eq!(timeline.times("error").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_waits_for_retry_after_and_never_reconnects_in_a_tight_loop() {
    for (reply, wait) in [(Refusal(429), 3000), (event("ERROR", status(429)), 4000), (End, 200)] {
        let timeline = watched(Kind::Node, 10, &[Page("a", ""), reply]).await;
        assert_eq!(timeline.times("call watch"), [0, wait]);
    }
}

#[tokio::test(start_paused = true)]
async fn bookmarks_and_ends_are_signs_of_life_and_errors_are_not() {
    for (reply, expected) in [
        (event("BOOKMARK", object("")), vec![1000, 1000]),
        (End, vec![0]),
        (event("ERROR", status(500)), vec![]),
        (Refusal(403), vec![]),
    ] {
        assert_eq!(watched(Kind::Node, 10, &[Page("a", ""), reply]).await.times("life"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_an_error_in_a_list_and_in_a_watch() {
    let timeline = watched(Kind::Node, 100, &[Silence, Page("a", ""), Silence]).await;
    assert_eq!(timeline.times("error"), [30_000, 94_000]);
    assert_eq!(timeline.times("call watch 7"), [30_000, 94_000]);
    assert!(timeline.texts("error")[1].ends_with("nothing heard for 64s"));
    assert!(timeline.times("life").is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_cannot_be_parsed_does_not_stop_a_watch() {
    let mut deep = object("deep");
    deep["spec"] = (0..200).fold(json!(0), |inner, _| json!([inner]));
    let timeline = watched(Kind::Node, 5, &[Page("a", ""), event("ADDED", deep)]).await;
    assert_eq!(
        timeline.texts("event "),
        ["Init", "InitApply(a)", "InitDone", "Reached(7)", "Apply(deep)", "Reached(8)"]
    );
    assert_eq!(timeline.texts("call watch "), ["7", "8"]);
}

#[tokio::test(start_paused = true)]
async fn forbidden_volumes_get_a_stand_in_until_they_can_be_listed_again() {
    let replies = [Refusal(403), Page("a", ""), Refusal(403), Page("b", "")];
    let (kubernetes, selector) = (serving(&replies).0, Selector::default());
    let mut seen = Vec::new();
    let visit = |event| match event {
        Report::Event(Event::InitApply(it)) => seen.push(format!("listed {}", it.name_any())),
        Report::Event(Event::Apply(it)) => seen.push(format!("added {}", it.name_any())),
        Report::Event(Event::InitDone) => seen.push("done".into()),
        _ => {}
    };
    let watch = kubernetes.watch((Kind::PersistentVolume, "", &selector), || {}, visit);
    timeout(Duration::from_secs(30), watch).await.unwrap_err();
    assert_eq!(seen, ["listed %", "done", "listed a", "done", "added %", "listed b", "done"]);
}

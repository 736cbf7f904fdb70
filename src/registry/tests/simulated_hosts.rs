//! Long queues at simulated hosts. There are no sockets, so the clock can be paused.

use std::time::SystemTime;

use axum::http::HeaderMap;
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::*;
use crate::registry::{
    exchange::HttpResponse,
    hosts::{Hosts, Limits},
    transport,
};

const SECOND: Duration = Duration::from_secs(1);
const HOST: &str = "r.example";

/// What a host does with a request.
#[derive(Clone, Copy)]
enum Reply {
    /// A status, after so many milliseconds.
    After(u64, u16),
    RetryAfter(u64),
    Refuse,
    Hang,
}

use Reply::*;

const OK: Reply = After(100, 200);

/// Takes the time since the start, the method and the image's number.
type Script = Box<dyn FnMut(Duration, &Method, usize) -> Reply>;

struct Simulation {
    hosts: Hosts,
    started: Instant,
    script: Mutex<Script>,
    requests: Mutex<usize>,
}

impl Simulation {
    fn new(script: impl FnMut(Duration, &Method, usize) -> Reply + 'static) -> Self {
        let hosts = Hosts::new(Limits::for_controller(10 * SECOND));
        let script = Mutex::new(Box::new(script) as Script);
        Self { hosts, started: Instant::now(), script, requests: Mutex::new(0) }
    }

    async fn send(
        &self,
        request: transport::Request<'_>,
        image: usize,
    ) -> Result<HttpResponse, Error> {
        let exchange = || {
            *self.requests.lock() += 1;
            let reply = match request.url.host_str() {
                Some(HOST) => self.script.lock()(self.started.elapsed(), &request.method, image),
                _ => OK,
            };
            perform(reply, request.url.clone())
        };
        self.hosts.send(&request, exchange).await?.successful()
    }

    /// Queues look-ups as the client does, and returns how many of them fail.
    async fn failures(&self, host: &str, images: usize) -> usize {
        let queued = Instant::now();
        let look_up = async |image| {
            for (method, kind) in [
                (Method::HEAD, "manifests"),
                (Method::GET, "manifests"),
                (Method::GET, "referrers"),
            ] {
                let url = format!("https://{host}/v2/app/{kind}/{image}").parse().unwrap();
                let request = transport::Request { method, ..transport::Request::get(url, queued) };
                self.send(request, image).await?;
            }
            Ok::<_, Error>(())
        };
        let outcomes = stream::iter(0..images).map(look_up).buffer_unordered(16);
        outcomes.collect::<Vec<_>>().await.iter().filter(|it| it.is_err()).count()
    }

    /// Like `failures`, but it must end within so many seconds of the paused clock.
    async fn failures_within(&self, seconds: u32, host: &str, images: usize) -> usize {
        tokio::time::timeout(seconds * SECOND, self.failures(host, images)).await.unwrap()
    }
}

async fn perform(reply: Reply, url: url::Url) -> Result<HttpResponse, Error> {
    let (mut headers, host) = (HeaderMap::new(), HOST.into());
    let status = match reply {
        After(milliseconds, status) => {
            sleep(Duration::from_millis(milliseconds)).await;
            status
        }
        RetryAfter(seconds) => {
            headers.insert(RETRY_AFTER, seconds.into());
            429
        }
        Refuse => return Err(Error::Unreachable { host, cause: "refused".into() }),
        Hang => std::future::pending().await,
    };
    Ok(HttpResponse { url, status: status.try_into().unwrap(), headers, body: vec![] })
}

/// A host that takes `allowed` requests in each period of so many seconds.
fn limited(allowed: usize, seconds: u64, refusal: Reply) -> Simulation {
    let mut taken = HashMap::new();
    Simulation::new(move |now, _, _| {
        let taken = taken.entry(now.as_secs() / seconds).or_insert(0);
        *taken += 1;
        if *taken <= allowed { OK } else { refusal }
    })
}

const FAULTS: [Reply; 4] = [Refuse, After(10, 503), After(8000, 504), Hang];

#[tokio::test(start_paused = true)]
async fn no_look_up_fails_for_its_wait_at_a_slow_host() {
    for milliseconds in [500, 9000] {
        let simulation = Simulation::new(move |_, _, _| After(milliseconds, 200));
        assert_eq!(simulation.failures(HOST, 200).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_fails_no_look_up_and_is_used_well_and_seldom_exceeded() {
    for (allowed, seconds, refusal) in [
        (20, 1, RetryAfter(1)),
        (20, 1, After(10, 429)),
        (1, 1, After(10, 429)),
        (1, 1, RetryAfter(0)),
        (100, 60, RetryAfter(60)),
        (100, 60, After(10, 429)),
    ] {
        let simulation = limited(allowed, seconds, refusal);
        let at_best = 900 * seconds as u32 / allowed as u32;
        assert_eq!(simulation.failures_within(2 * at_best, HOST, 300).await, 0, "{allowed}");
        let requests = *simulation.requests.lock();
        assert!(requests < 1200, "{allowed} in {seconds} s: {requests}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_account_that_is_out_of_pulls_fails_its_whole_queue_though_head_still_works() {
    for refusal in [After(10, 429), RetryAfter(5), RetryAfter(600)] {
        let simulation = Simulation::new(move |now, method, _| {
            if method == Method::HEAD || now > 600 * SECOND { OK } else { refusal }
        });
        assert_eq!(simulation.failures_within(120, HOST, 1000).await, 1000);
        assert_eq!(simulation.failures_within(1, "other.example", 1).await, 0);
        sleep(601 * SECOND).await;
        assert_eq!(simulation.failures(HOST, 100).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_15_seconds_fails_no_look_up_and_nor_does_the_next() {
    for fault in FAULTS {
        let simulation =
            Simulation::new(move |now, _, _| if now.as_secs() % 30 < 15 { fault } else { OK });
        assert_eq!(simulation.failures(HOST, 1000).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_host_fails_its_whole_queue_then_fails_fast_and_delays_no_other_host() {
    for fault in FAULTS {
        let simulation = Simulation::new(move |_, _, _| fault);
        let other = async {
            sleep(SECOND).await;
            simulation.failures_within(1, "other.example", 16).await
        };
        assert_eq!(tokio::join!(simulation.failures_within(30, HOST, 1000), other), (1000, 0));
        sleep(10 * SECOND).await;
        assert_eq!(simulation.failures_within(4, HOST, 1000).await, 1000);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_has_come_back_fails_no_new_look_up() {
    for fault in FAULTS {
        let is_back = Arc::new(Mutex::new(false));
        let seen = is_back.clone();
        let simulation = Simulation::new(move |_, _, _| if *seen.lock() { OK } else { fault });
        assert_eq!(simulation.failures(HOST, 100).await, 100);
        *is_back.lock() = true;
        assert_eq!(simulation.failures(HOST, 100).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_comes_back_slow_is_noticed_too() {
    let simulation =
        Simulation::new(|now, _, _| if now < 30 * SECOND { Refuse } else { After(5000, 200) });
    assert_eq!(simulation.failures(HOST, 1).await, 1);
    sleep(15 * SECOND).await;
    simulation.failures(HOST, 1).await;
    sleep(3 * SECOND).await;
    assert_eq!(simulation.failures(HOST, 100).await, 0);
}

#[tokio::test(start_paused = true)]
async fn broken_images_fail_alone_even_at_the_head_of_the_queue() {
    for (fault, broken) in
        [(After(10, 500), 1), (After(10, 500), 100), (Hang, 1), (RetryAfter(1), 1)]
    {
        let simulation =
            Simulation::new(move |_, _, image| if image < broken { fault } else { OK });
        assert_eq!(simulation.failures(HOST, 300).await, broken);
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_tries_a_dead_host_once() {
    for fault in FAULTS {
        let hosts = Hosts::new(Limits::for_command(10 * SECOND));
        let simulation = Simulation { hosts, ..Simulation::new(move |_, _, _| fault) };
        assert_eq!((simulation.failures(HOST, 1).await, *simulation.requests.lock()), (1, 1));
    }
}

#[test]
fn a_pause_is_given_in_seconds_or_as_a_date_and_is_capped() {
    for (header, expected) in [
        ("7", Some(7)),
        ("Thu, 01 Jan 1970 00:02:00 GMT", Some(120)),
        ("soon", None),
        ("18446744073709551615", Some(3600)),
    ] {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
        let found = throttle::retry_after(&headers, SystemTime::UNIX_EPOCH);
        assert_eq!(found, expected.map(Duration::from_secs), "{header}");
    }
}

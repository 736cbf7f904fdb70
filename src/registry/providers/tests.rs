//! Caching and bad days, with stand-ins for the plugin and the registry on a paused clock.

use parking_lot::Mutex;
use reqwest::StatusCode;
use tokio::time::sleep;

use super::{
    plugin::{
        CacheKeyType::{self, *},
        Response,
    },
    *,
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Works,
    Fails,
    Hangs,
    GivesNothing,
}

struct CloudState {
    behaviour: Behaviour,
    /// The only password that the registries accept, and the one that the plugin gives.
    password: &'static str,
    runs: usize,
    running: usize,
    most_running: usize,
}

struct Cloud {
    providers: Providers,
    state: Arc<Mutex<CloudState>>,
}

fn keyring(logins: &[(&str, &str)]) -> Keyring {
    let mut keyring = Keyring::default();
    logins.iter().for_each(|(key, password)| keyring.add_login(key, "u", password));
    keyring
}

fn location(image: &str) -> Location {
    let (registry, repository) = image.split_once('/').unwrap();
    Location { registry: registry.into(), repository: repository.into() }
}

fn login(password: &str) -> Option<Credential> {
    keyring(&[("r", password)]).matching(&location("r/app")).pop().cloned()
}

fn status(code: u16) -> Error {
    Error::Status { host: "registry".into(), status: StatusCode::from_u16(code).unwrap() }
}

fn failure(cause: &str) -> Result<(), Error> {
    Err(Error::Provider { name: "cloud".into(), cause: cause.into() })
}

impl Cloud {
    /// Its answers claim more hosts than it is configured for. It always fails for `bad-*` ones.
    fn new(key_type: CacheKeyType, cache_duration: Duration) -> Self {
        let state = Arc::new(Mutex::new(CloudState {
            behaviour: Behaviour::Works,
            password: "first",
            runs: 0,
            running: 0,
            most_running: 0,
        }));
        let shared = state.clone();
        let run: Run = Box::new(move |image| {
            let shared = shared.clone();
            Box::pin(async move {
                let (behaviour, password) = {
                    let mut state = shared.lock();
                    (state.runs, state.running) = (state.runs + 1, state.running + 1);
                    state.most_running = state.most_running.max(state.running);
                    let is_bad = image.starts_with("bad-");
                    (if is_bad { Behaviour::Fails } else { state.behaviour }, state.password)
                };
                sleep(if behaviour == Behaviour::Hangs { 60 * SECOND } else { SECOND / 10 }).await;
                shared.lock().running -= 1;
                let keyring = match behaviour {
                    Behaviour::Works => keyring(&[("*.*", password)]),
                    Behaviour::GivesNothing => Keyring::default(),
                    Behaviour::Fails => return Err("failed".into()),
                    Behaviour::Hangs => return Err("hung".into()),
                };
                Ok(Response { key_type, cache_duration, keyring })
            })
        });
        let all = vec![Provider::new("cloud".into(), &["*.cloud".into()], run)];
        Self { providers: Providers { all, outage: 20 * SECOND }, state }
    }

    fn set(&self, behaviour: Behaviour) {
        self.state.lock().behaviour = behaviour;
    }

    fn runs(&self) -> usize {
        self.state.lock().runs
    }

    /// The repositories `public`, `absent` and `forbidden` are what their names say.
    async fn read(&self, image: &str) -> Result<(), Error> {
        let location = location(image);
        let read_as = |credential: Option<Credential>| {
            let is_valid = credential == login(self.state.lock().password);
            std::future::ready(match location.repository.as_str() {
                "public" => Ok(()),
                _ if !is_valid => Err(status(401)),
                "absent" => Err(status(404)),
                "forbidden" => Err(status(403)),
                _ => Ok(()),
            })
        };
        self.providers.read(&location, true, read_as).await
    }

    async fn read_many(
        &self,
        count: usize,
        image: impl Fn(usize) -> String,
    ) -> Vec<Result<(), Error>> {
        let images: Vec<_> = (0..count).map(image).collect();
        join_all(images.iter().map(|it| self.read(it))).await
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_serves_what_its_key_type_says_until_its_duration_ends() {
    for (key_type, duration, expected) in [
        (Image, HOUR, [3, 4]),
        (Registry, HOUR, [2, 3]),
        (Global, HOUR, [1, 2]),
        (Global, Duration::ZERO, [4, 5]),
    ] {
        let cloud = Cloud::new(key_type, duration);
        for image in ["a.cloud/one", "a.cloud/one", "a.cloud/two", "b.cloud/one"] {
            assert_eq!(cloud.read(image).await, Ok(()));
        }
        let before = cloud.runs();
        sleep(HOUR).await;
        assert_eq!(cloud.read("a.cloud/one").await, Ok(()));
        assert_eq!([before, cloud.runs()], expected, "{key_type:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn look_ups_of_one_key_share_a_run_and_four_keys_run_at_once() {
    for (key_type, duration, expected) in
        [(Registry, HOUR, (1, 1)), (Registry, Duration::ZERO, (1, 1)), (Image, HOUR, (10, 4))]
    {
        let cloud = Cloud::new(key_type, duration);
        let outcomes = cloud.read_many(200, |n| format!("a.cloud/app-{}", n % 10)).await;
        assert!(outcomes.iter().all(Result::is_ok));
        let state = cloud.state.lock();
        assert_eq!((state.runs, state.most_running), expected, "{key_type:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_outside_match_images_gets_nothing_whatever_the_answer_claims() {
    let cloud = Cloud::new(Global, HOUR);
    assert_eq!(cloud.read("a.cloud/app").await, Ok(()));
    for image in ["a.example/app", "a.cloud:5000/app", "a.cloud.example/app", "example/a.cloud"] {
        assert_eq!(cloud.read(image).await, Err(status(401)), "{image}");
    }
    assert_eq!(cloud.runs(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_key_goes_first_then_the_earlier_provider_then_no_login() {
    let provider = |logins: &'static [(&str, &str)]| {
        let run: Run = Box::new(move |_| {
            let response =
                Response { key_type: Global, cache_duration: HOUR, keyring: keyring(logins) };
            Box::pin(async { (sleep(SECOND).await, Ok(response)).1 })
        });
        Provider::new(String::new(), &["a.cloud".into()], run)
    };
    let all = vec![
        provider(&[("*.cloud", "4"), ("a.cloud", "2"), ("b.cloud", "other")]),
        provider(&[("a.cloud", "3"), ("a.cloud/team", "1")]),
    ];
    let tried = Mutex::new(Vec::new());
    let read_as = |credential| {
        tried.lock().push(credential);
        std::future::ready(Err::<(), _>(status(401)))
    };
    let providers = Providers { all, outage: Duration::ZERO };
    assert!(providers.read(&location("a.cloud/team/app"), true, read_as).await.is_err());
    assert_eq!(*tried.lock(), [login("1"), login("2"), login("3"), login("4"), None]);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_refused_early_is_replaced_once_for_everyone() {
    let cloud = Cloud::new(Registry, 12 * HOUR);
    assert_eq!(cloud.read("a.cloud/app").await, Ok(()));
    for (password, runs) in [("second", 2), ("third", 3)] {
        cloud.state.lock().password = password;
        let outcomes = cloud.read_many(100, |n| format!("a.cloud/app-{n}")).await;
        assert_eq!((outcomes, cloud.runs()), (vec![Ok(()); 100], runs));
    }
}

#[tokio::test(start_paused = true)]
async fn images_that_are_absent_or_forbidden_cause_few_runs_and_delay_no_other() {
    let cloud = Cloud::new(Registry, 12 * HOUR);
    for _ in 0..100 {
        assert_eq!(cloud.read("a.cloud/absent").await, Err(status(404)));
    }
    assert_eq!(cloud.runs(), 1);
    let end = Instant::now() + 300 * SECOND;
    while Instant::now() < end {
        assert_eq!(cloud.read("a.cloud/forbidden").await, Err(status(403)));
        let before = Instant::now();
        assert_eq!((cloud.read("a.cloud/app").await, Instant::now()), (Ok(()), before));
    }
    assert_eq!(cloud.runs(), 25);
}

#[tokio::test(start_paused = true)]
async fn a_short_failure_is_waited_out() {
    for behaviour in [Behaviour::Fails, Behaviour::Hangs, Behaviour::GivesNothing] {
        let cloud = Cloud::new(Registry, HOUR);
        cloud.set(behaviour);
        let recover = async { (sleep(19 * SECOND).await, cloud.set(Behaviour::Works)) };
        let (outcomes, _) = tokio::join!(cloud.read_many(100, |n| format!("a.cloud/{n}")), recover);
        assert_eq!(outcomes, vec![Ok(()); 100]);
        assert!(cloud.runs() <= 7, "{}", cloud.runs());
    }
}

#[tokio::test(start_paused = true)]
async fn a_lasting_failure_is_named_after_few_runs_and_ends_with_the_first_good_run() {
    for (behaviour, cause, runs) in [
        (Behaviour::Fails, "failed", 6),
        (Behaviour::Hangs, "hung", 2),
        (Behaviour::GivesNothing, "gave no credentials", 6),
    ] {
        let cloud = Cloud::new(Registry, HOUR);
        cloud.set(behaviour);
        let outcomes = cloud.read_many(100, |n| format!("a.cloud/{n}")).await;
        assert_eq!((outcomes, cloud.runs()), (vec![failure(cause); 100], runs));
        cloud.set(Behaviour::Works);
        assert_eq!(cloud.read("a.cloud/app").await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_answer_stands_in_while_the_plugin_fails_unless_it_was_not_to_be_cached() {
    for behaviour in [Behaviour::Fails, Behaviour::Hangs, Behaviour::GivesNothing] {
        for duration in [HOUR, Duration::ZERO] {
            let cloud = Cloud::new(Registry, duration);
            assert_eq!(cloud.read("a.cloud/app").await, Ok(()));
            cloud.set(behaviour);
            sleep(2 * HOUR).await;
            assert_eq!(cloud.read("a.cloud/app").await.is_ok(), duration == HOUR);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_public_image_does_not_wait_behind_a_plugin_that_is_known_to_hang() {
    let cloud = Cloud::new(Registry, HOUR);
    cloud.set(Behaviour::Hangs);
    let public = async {
        sleep(70 * SECOND).await;
        let before = Instant::now();
        assert_eq!((cloud.read("a.cloud/public").await, Instant::now()), (Ok(()), before));
    };
    assert_eq!(tokio::join!(cloud.read("a.cloud/app"), public).0, failure("hung"));
}

#[tokio::test(start_paused = true)]
async fn made_up_hosts_fail_no_other_and_get_four_runs_a_second() {
    let (cloud, start) = (Cloud::new(Registry, HOUR), Instant::now());
    let honest = async { (sleep(5 * SECOND).await, cloud.read("a.cloud/app").await).1 };
    let (made_up, honest) =
        tokio::join!(cloud.read_many(100, |n| format!("bad-{n}.cloud/app")), honest);
    assert_eq!((made_up, honest), (vec![failure("failed"); 100], Ok(())));
    assert!(cloud.runs() as u64 <= 4 * (start.elapsed().as_secs() + 1));
}

#[tokio::test(start_paused = true)]
async fn a_command_runs_a_failing_plugin_once() {
    let mut cloud = Cloud::new(Registry, HOUR);
    cloud.providers.outage = Duration::ZERO;
    cloud.set(Behaviour::Fails);
    assert_eq!((cloud.read("a.cloud/app").await, cloud.runs()), (failure("failed"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_look_up_with_a_mirror_left_to_try_takes_a_pause_for_an_outage() {
    let cloud = Cloud::new(Registry, HOUR);
    for _ in 0..2 {
        assert_eq!(cloud.read("a.cloud/forbidden").await, Err(status(403)));
    }
    let (before, refuse) = (Instant::now(), |_| std::future::ready(Err::<(), _>(status(401))));
    let outcome = cloud.providers.read(&location("a.cloud/app"), false, refuse).await;
    assert!(outcome.unwrap_err().is_outage() && Instant::now() == before);
}

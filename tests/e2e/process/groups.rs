//! A pod group across a crash.

use super::*;

needs!(LocalProcess);

const SIZE: usize = 100;

#[test]
fn a_release_that_a_crash_cuts_short_is_completed() {
    let lab = Lab::spot();
    let name = |index| format!("p{index}");
    for index in 0..SIZE {
        // No scheduler's work is needed to see a release.
        lab.pod(&name(index)).cpu("1m").scheduled_by("none").in_group("g", SIZE).create();
    }
    let released = || {
        let pods = lab.all("Pod").list();
        let record = |it: &Value| {
            it["metadata"]["annotations"]["tollgate.dev/workload-uid"].as_str().map(String::from)
        };
        pods.iter().filter_map(record).collect::<Vec<_>>()
    };
    let controller = Controller::spawn(&[NO_LEASE]);
    controller.kill_at("released");
    let before = released();
    assert!((1..SIZE).contains(&before.len()), "{} were released", before.len());

    let _controller = Controller::start(&[NO_LEASE]);
    until("the rest to be released", || released() == vec![before[0].clone(); SIZE]);
}

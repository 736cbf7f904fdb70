//! The only program in the images of runnable.py. It runs for the seconds that it is given, and
//! notes a SIGTERM in its termination message without exiting.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

const SIGTERM: i32 = 15;
static IS_TOLD_TO_STOP: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
}

extern "C" fn note(_: i32) {
    IS_TOLD_TO_STOP.store(true, Relaxed);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    signal(SIGTERM, note);
    let seconds: u32 = std::env::args().nth(1).ok_or("give it a number of seconds")?.parse()?;
    println!("started");
    for _ in 0..seconds * 10 {
        std::thread::sleep(Duration::from_millis(100));
        if IS_TOLD_TO_STOP.swap(false, Relaxed) {
            std::fs::write("/dev/termination-log", "SIGTERM")?;
        }
    }
    Ok(())
}

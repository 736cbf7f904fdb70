//! The time that one estimate takes. docs/estimates.md has the current figures.

use std::time::Instant;

use anyhow::{Result, ensure};
use tollgate::internals::{Backlog, Mix};

fn seconds(mix: Mix) -> Result<f64> {
    let backlog = Backlog::new(mix)?;
    let start = Instant::now();
    ensure!(backlog.estimate() == mix.pods as usize, "some pods have no time");
    Ok(start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    for (queues, flavors, kinds) in
        [(1, 1, 10), (1, 1, u32::MAX), (50, 10, 1000), (50, 10, u32::MAX)]
    {
        let mix = |pods| Mix { pods, queues, flavors, kinds };
        let (small, large) = (seconds(mix(10_000))?, seconds(mix(100_000))?);
        let kinds =
            if kinds == u32::MAX { "each its own size".into() } else { format!("{kinds} kinds") };
        println!(
            "{queues:>2} queues, {flavors:>2} flavors, {kinds:<17}  10,000 pods {small:.2} s; ten times as many take {:.1} times as long",
            large / small
        );
    }
    Ok(())
}

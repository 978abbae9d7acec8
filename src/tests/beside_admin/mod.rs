//! Checks that livelist is never worse than xxl-job's admin alone, on the paused clock.
//!
//! Each seed is a plot, which is played with livelist and without. SIMULATION_SEEDS asks for a longer run.

mod admin;
mod executor;
mod livelist;
mod plot;
mod world;

use self::{plot::Plot, world::World};

#[test]
fn no_more_jobs_fail_than_with_the_admin_alone() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(56, |text| text.parse().unwrap());
    let mut broken = Vec::new();
    let mut lost_with = 0.0;
    let mut lost_alone = 0.0;
    let mut safe_stops = 0;
    let mut failed_runs = 0;
    for plot in Plot::chosen().into_iter().chain((1..=seeds).map(Plot::of)) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let mut with = runtime.block_on(World::with_livelist(plot.clone()));
        let alone = runtime.block_on(World::alone(plot.clone(), with.exited_at));
        if with.lost > alone.lost + 1e-6 {
            with.broken.push(format!("{:.1} jobs fail, and {:.1} alone", with.lost, alone.lost));
        }
        broken.extend(with.broken.first().map(|what| format!("{what}: {plot:?}")));
        lost_with += with.lost;
        lost_alone += alone.lost;
        safe_stops += usize::from(with.was_told_safe);
        failed_runs += with.failed_by_livelist;
    }
    println!(
        "{seeds} seeds: {lost_with:.0} jobs fail, and {lost_alone:.0} alone; {safe_stops} stops were called \
         safe; livelist failed {failed_runs} runs"
    );
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(
        lost_with < lost_alone && safe_stops > 0 && failed_runs > 0,
        "too little happened to tell"
    );
}

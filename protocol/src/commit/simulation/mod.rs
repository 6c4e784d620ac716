//! Runs the real ledger, commit write and lane write in a model world, under seeded schedules.
//!
//! Each step is one request to the store or the broker. Between any two, a driver or a publisher may crash, or pause
//! and wake long after its successor has taken over. Requests fail before or after they take effect, or land late.

mod driver;
mod world;

use fastrand::Rng;

use self::{
    driver::Driver,
    world::{Publisher, RECORDS, World},
};

const SCHEDULES: u64 = 3_000;
const FAULTY_STEPS: usize = 900;

/// A safeguard that the world takes away, to show that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sabotage {
    None,
    /// The store overwrites a commit that exists.
    CreateIfAbsent,
    /// A listing after a commit shows no later one.
    DriverFence,
    /// The broker takes transactions from publishers that have been fenced.
    LaneFence,
    /// The marker always reads as absent.
    MarkerCheck,
}

struct Actor<T> {
    it: T,
    wakes_at: usize,
}

/// `Err` says what was lost, doubled or left behind.
fn simulate(seed: u64, sabotage: Sabotage) -> Result<(), String> {
    let mut world = World::new(Rng::with_seed(seed), sabotage);
    let (mut drivers, mut publishers): (Vec<Actor<Driver>>, Vec<Actor<Publisher>>) = (Vec::new(), Vec::new());
    for step in 0..FAULTY_STEPS * 10 {
        // In the end the faults stop, and one new driver must finish the job from whatever is left.
        if step == FAULTY_STEPS {
            world.faulty = false;
            drivers.clear();
        }
        let all_asleep = drivers.iter().all(|driver| driver.wakes_at > step);
        if drivers.is_empty() || drivers.len() < 3 && world.chance(if all_asleep { 0.2 } else { 0.003 }) {
            drivers.push(Actor { it: Driver::new(step), wakes_at: 0 });
        }
        world.tick();

        let chosen = world.random.usize(..drivers.len());
        if let Some(driver) = schedule(&mut drivers[chosen], step, &mut world) {
            let mut started = Vec::new();
            if !driver.step(&mut world, &mut started) || world.chance(0.004) {
                drivers.swap_remove(chosen);
            }
            publishers.extend(started.into_iter().map(|it| Actor { it, wakes_at: 0 }));
        }
        publishers
            .retain_mut(|actor| schedule(actor, step, &mut world).is_none_or(|publisher| publisher.step(&mut world)));

        world.check()?;
        if !world.faulty && publishers.is_empty() && world.is_finished() {
            return Ok(());
        }
    }
    Err(format!("the job never finished: {}", world.describe()))
}

/// The actor, unless it is paused or pauses now.
fn schedule<'a, T>(actor: &'a mut Actor<T>, step: usize, world: &mut World) -> Option<&'a mut T> {
    if actor.wakes_at <= step && world.chance(0.02) {
        actor.wakes_at = step + world.random.usize(..200);
    }
    (actor.wakes_at <= step).then_some(&mut actor.it)
}

#[test]
fn every_record_is_published_once_under_every_schedule() {
    for seed in 0..SCHEDULES {
        assert_eq!(simulate(seed, Sabotage::None), Ok(()), "seed {seed}, {RECORDS} records");
    }
}

#[test]
fn the_simulation_notices_when_a_safeguard_is_removed() {
    for sabotage in [Sabotage::CreateIfAbsent, Sabotage::DriverFence, Sabotage::LaneFence, Sabotage::MarkerCheck] {
        let harm = |error: &String| error.contains("doubled") || error.contains("lost");
        assert!(
            (0..SCHEDULES).any(|seed| simulate(seed, sabotage).as_ref().is_err_and(harm)),
            "{sabotage:?} went unnoticed"
        );
    }
}

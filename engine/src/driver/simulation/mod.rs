//! Runs the driver's own state machine, with the real commit write and lane write, in a model world.
//!
//! Each step of a seeded schedule is one event for a driver, or one request to the store or the broker. Between any two,
//! a driver or a publisher may crash, or pause and wake long after its successor has taken over. Readers come, leave and
//! die. Requests fail before or after they take effect, or land late, and the consumer group is down for long spells.

mod publisher;
mod readers;
mod shell;
mod world;

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use serde_json::json;
use weir_crds::{Faults, Job, Place, Setting, manifest};

use self::{publisher::Publisher, shell::Shell, world::World};
use crate::{
    exec::{Channels, on_large_stack},
    pipeline::{Pipeline, Sinks},
};

const SCHEDULES: u64 = 600;
const FAULTY_STEPS: usize = 1_200;

static JOB: LazyLock<Arc<Job>> = LazyLock::new(|| {
    let kafka = |topic| json!({"brokers": ["broker:9092"], "topic": topic});
    let spec = json!({
        "batchInterval": "200ms",
        "checkpoint": {"path": "s3://bucket/checkpoint", "interval": "200ms", "writeAheadLog": true},
        "snapshots": {"every": "1s", "keep": 6},
        "sources": [
            {"name": world::KAFKA, "format": "Text", "kafka": {"brokers": ["broker:9092"], "topics": ["in"], "mode": "Direct"}},
            {"name": world::SOCKET, "format": "Text", "socket": {"address": "server:1"}},
        ],
        "steps": [
            {"name": "both", "sql": "SELECT value FROM kafka UNION ALL SELECT value FROM socket"},
            {"name": world::SEEN, "state": {"key": ["value"], "schema": "value STRING"}, "sql": "SELECT value FROM both"},
        ],
        "sinks": [
            {"name": world::TOPIC, "from": "both", "delivery": "ExactlyOnce", "kafka": kafka("out")},
            {"name": world::FILES, "from": "both", "file": {"path": "s3://bucket/out", "rollInterval": "1s", "rollSize": "1Mi"}},
        ],
    });
    let object =
        json!({"apiVersion": manifest::API_VERSION, "kind": manifest::KIND, "metadata": {"name": "job"}, "spec": spec});
    let setting = Setting { place: Place::Cluster, environment: None, streams: |_| Faults::default() };
    Arc::new(Job::parse(&object, setting).unwrap())
});

static PIPELINE: LazyLock<Arc<Pipeline>> = LazyLock::new(|| {
    Arc::new(on_large_stack(|| Pipeline::compile(&JOB.spec, Sinks::Written, Channels::default())).unwrap())
});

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
    /// Clean-up does not know what snapshots need.
    Pins,
}

#[derive(Debug, PartialEq, Eq)]
enum Harm {
    Duplicated {
        sink: &'static str,
        record: u64,
    },
    Lost {
        sink: &'static str,
        record: u64,
    },
    /// A snapshot of the newest commit lacks a file, or its state is not that of its positions.
    SnapshotBroken {
        name: String,
    },
    /// The ledger holds positions that wait for no output.
    LedgerGrows {
        positions: usize,
    },
    NeverFinished {
        group_offset: u64,
        files: Vec<String>,
        /// The number of each commit in the store, and whether it has output.
        commits: Vec<(u64, bool)>,
    },
}

struct Actor<T> {
    it: T,
    wakes_at: usize,
}

impl<T> Actor<T> {
    fn new(it: T) -> Self {
        Self { it, wakes_at: 0 }
    }

    /// `None` while it is paused.
    fn awake(&mut self, step: usize, likelihood_of_pause: f64, world: &mut World) -> Option<&mut T> {
        if self.wakes_at <= step && world.chance(likelihood_of_pause) {
            self.wakes_at = step + world.random.usize(..200);
        }
        (self.wakes_at <= step).then_some(&mut self.it)
    }
}

fn simulate(seed: u64, sabotage: Sabotage) -> Result<(), Harm> {
    // The driver's jitter draws from this.
    fastrand::seed(seed);
    let mut world = World::new(Rng::with_seed(seed), sabotage);
    let mut drivers: Vec<Actor<Shell>> = Vec::new();
    let mut publishers: Vec<Actor<Publisher>> = Vec::new();
    for step in 0..FAULTY_STEPS * 5 {
        // In the end the faults stop, and one new driver must finish the job from whatever is left.
        if step == FAULTY_STEPS {
            world.is_faulty = false;
            drivers.clear();
        }
        let are_all_paused = drivers.iter().all(|driver| driver.wakes_at > step);
        if drivers.is_empty() || drivers.len() < 3 && world.chance(if are_all_paused { 0.1 } else { 0.002 }) {
            drivers.push(Actor::new(Shell::new(step, &world)));
        }
        world.tick();

        let chosen = world.random.usize(..drivers.len());
        if let Some(shell) = drivers[chosen].awake(step, 0.008, &mut world) {
            shell.step(&mut world);
            shell.check()?;
            publishers.extend(shell.started.drain(..).map(Actor::new));
            if shell.has_exited || world.chance(0.002) {
                drivers.swap_remove(chosen);
            }
        }
        publishers.retain_mut(|actor| match actor.awake(step, 0.02, &mut world) {
            Some(publisher) => publisher.step(&mut world),
            None => true,
        });

        world.check()?;
        if !world.is_faulty && publishers.is_empty() && world.is_finished() {
            return Ok(());
        }
    }
    Err(world.why_unfinished())
}

#[test]
fn every_record_is_published_once_under_every_schedule() {
    let harms: Vec<_> = (0..SCHEDULES).filter_map(|seed| Some((seed, simulate(seed, Sabotage::None).err()?))).collect();
    assert_eq!(harms, []);
}

#[test]
fn the_simulation_notices_when_a_safeguard_is_removed() {
    for sabotage in
        [Sabotage::CreateIfAbsent, Sabotage::DriverFence, Sabotage::LaneFence, Sabotage::MarkerCheck, Sabotage::Pins]
    {
        let does_harm = |seed| {
            matches!(
                simulate(seed, sabotage),
                Err(Harm::Duplicated { .. } | Harm::Lost { .. } | Harm::SnapshotBroken { .. })
            )
        };
        assert!((0..SCHEDULES).any(does_harm), "{sabotage:?} went unnoticed");
    }
}

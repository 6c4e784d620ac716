//! The faults, and how each is inflicted and mended.

use std::time::{Duration, Instant};

use self::Fault::*;
use super::trial::Trial;
use crate::support::{assert_contains, kafka_admin::Traffic, process::Process, proxy::Weather, wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillReceiver,
    KillExecutor,
    DestroyReader,
    FreezeReader,
    ResetConnections,
    CutOffExecutor,
    FillDisk,
    KillDriver,
    FreezeDriver,
    DrainDriver,
    KillEverything,
    ScaleOut,
    ScaleIn,
    StoreDown,
    StoreLosesAnswers,
    StoreStalls,
    DatabaseLosesAnswers,
    MoveLeaders,
    Throttle,
    RestartBroker,
    KillDebezium,
}

pub const FAULTS: [Fault; 21] = [
    KillReceiver,
    KillExecutor,
    DestroyReader,
    FreezeReader,
    ResetConnections,
    CutOffExecutor,
    FillDisk,
    KillDriver,
    FreezeDriver,
    DrainDriver,
    KillEverything,
    ScaleOut,
    ScaleIn,
    StoreDown,
    StoreLosesAnswers,
    StoreStalls,
    DatabaseLosesAnswers,
    MoveLeaders,
    Throttle,
    RestartBroker,
    KillDebezium,
];

impl Trial {
    /// Returns how long output took to flow again, from the fault or, for an outage, from its end.
    pub fn inflict(&mut self, fault: Fault, random: &mut fastrand::Rng) -> Duration {
        let victim = random.choice(self.pods.names()).unwrap();
        let zombie = self.strike(fault, &victim, random);
        let began = Instant::now();
        let produced = self.judge.produced();
        self.change_data.change(random);
        wait("output to flow", || {
            self.brokers.first.restart_if_stuck();
            self.judge.has_passed(produced)
        });
        let recovery = began.elapsed();
        // None of these is a reason to give up.
        assert!(self.pods.project.api("status")["failure"].is_null(), "{}", self.pods.project.api("status"));

        if let Some(mut zombie) = zombie {
            zombie.signal("CONT");
            assert_contains(&zombie.end().expect(1).stderr, "another driver has taken over");
        }
        self.mend(fault, &victim);
        self.change_data.judge(&self.other_sinks);
        recovery
    }

    /// Returns a driver that is frozen.
    fn strike(&mut self, fault: Fault, victim: &str, random: &mut fastrand::Rng) -> Option<Process> {
        let pods = &mut self.pods;
        let reader = pods.readers.get_mut(victim).unwrap();
        let node = reader.node.as_ref().unwrap();
        match fault {
            KillReceiver => reader.receiver.kill(),
            KillExecutor => reader.executor.kill(),
            DestroyReader => pods.destroy_reader(victim),
            FreezeReader => {
                [&mut reader.executor, &mut reader.receiver].into_iter().for_each(|each| each.signal("STOP"))
            }
            ResetConnections => node.network.reset(),
            CutOffExecutor => node.network.set(Weather::Down),
            FillDisk => {
                node.disk.fill_until(|| pods.project.api("status")["troubles"].to_string().contains("free some space"))
            }
            KillDriver => {
                pods.driver.kill();
                pods.replace_driver();
            }
            FreezeDriver => {
                pods.driver.signal("STOP");
                return Some(pods.replace_driver());
            }
            DrainDriver => {
                pods.driver.drain();
                pods.replace_driver();
            }
            KillEverything => {
                pods.driver.kill();
                pods.names().iter().for_each(|name| pods.destroy_reader(name));
                pods.replace_driver();
                (0..random.usize(1..4)).for_each(|_| pods.add_reader());
            }
            ScaleOut => pods.add_reader(),
            ScaleIn => pods.drain_reader(victim),
            StoreDown | StoreLosesAnswers | StoreStalls => {
                self.store.set(match fault {
                    StoreDown => Weather::Down,
                    StoreLosesAnswers => Weather::AnswersLost,
                    _ => Weather::Stalled,
                });
                pods.project.wait_for_trouble("checkpoint: ");
                self.store.set(Weather::Clear);
            }
            DatabaseLosesAnswers => {
                self.other_sinks.to_postgres.set(Weather::AnswersLost);
                pods.project.wait_for_trouble("sink table: ");
                self.other_sinks.to_postgres.set(Weather::Clear);
            }
            MoveLeaders => {
                [&self.judge.input, &self.judge.output].iter().for_each(|topic| self.kafka.swap_leaders(topic))
            }
            Throttle => self.throttle(if random.bool() { Traffic::Produced } else { Traffic::Fetched }),
            RestartBroker => {
                self.brokers.first.process.kill();
                pods.project.wait_for_trouble("Kafka at ");
                self.brokers.first.restart();
                wait("the broker", || self.kafka.ends(&self.judge.input).is_some());
            }
            KillDebezium => self.change_data.restart_debezium(&self.other_sinks, random),
        }
        None
    }

    /// A broker holds the last 11 s of traffic against a new quota, and lifting the quota ends no wait. One far below the
    /// job's rate would thus stall any client for minutes, so it is lowered only until it bites.
    fn throttle(&self, traffic: Traffic) {
        let brokers = [self.brokers.first.client(), self.brokers.second.client()];
        let mut quota = 200_000;
        wait("a broker to throttle the job", || {
            quota -= quota / 4;
            self.kafka.set_quota("weir", traffic, Some(quota));
            self.judge.wait_for_input(1);
            brokers.iter().any(|broker| broker.throttles("weir", traffic))
        });
        self.judge.wait_for_input(400);
        self.kafka.set_quota("weir", traffic, None);
    }

    fn mend(&mut self, fault: Fault, victim: &str) {
        let pods = &mut self.pods;
        match fault {
            FreezeReader => {
                let reader = pods.readers.get_mut(victim).unwrap();
                [&mut reader.executor, &mut reader.receiver].into_iter().for_each(|each| each.signal("CONT"));
            }
            CutOffExecutor => pods.drain_reader(victim),
            _ => {}
        }
        let killed = usize::from(matches!(fault, KillReceiver | KillExecutor));
        assert_eq!(pods.restart_containers(), killed, "a container has ended by itself, or passed its memory limit");
        while pods.readers.len() < 2 {
            pods.add_reader();
        }
        if pods.readers.len() > 3 {
            pods.drain_reader(&pods.names()[0]);
        }
        pods.wait_for_readers();
    }
}

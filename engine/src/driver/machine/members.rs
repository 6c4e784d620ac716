//! The readers that are connected, and how far each is through joining or leaving.

use std::collections::BTreeMap;

use weir_protocol::wire::{
    Client, Empty, Epoch, Hello, Slot, ToDriver, to_driver::Message as Up, to_reader::Message as Down,
};

use super::{Command, SessionEvent};
use crate::{driver::report::ReaderFigures, exec::Peer};

struct Session {
    id: u64,
    troubles: Vec<String>,
    memory_bytes: Option<u64>,
    cpu_ms: Option<u64>,
    clients: Vec<Client>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum IntakeState {
    #[default]
    Running,
    /// The receiver has been told to stop, and may still report blocks.
    Stopping,
    Stopped,
}

#[derive(Default)]
pub(super) struct Reader {
    executor: Option<Session>,
    executor_url: String,
    receiver: Option<Session>,
    /// The connections that its receiver brought along.
    slots: Vec<Slot>,
    /// It has been told of the present epoch.
    pub admitted: bool,
    pub leaving: bool,
    pub intake: IntakeState,
}

/// What a session's event means for the epoch.
pub(super) enum MemberEvent {
    /// A reader that was part of the epoch is gone, with whatever it held.
    Lost {
        reader: String,
    },
    Report {
        reader: String,
        report: Up,
    },
}

pub(super) struct Members {
    has_receivers: bool,
    epoch: Option<Epoch>,
    readers: BTreeMap<String, Reader>,
    commands: Vec<Command>,
}

impl Members {
    pub fn new(has_receivers: bool) -> Self {
        Self { has_receivers, epoch: None, readers: BTreeMap::new(), commands: Vec::new() }
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    pub fn apply(&mut self, event: SessionEvent) -> Option<MemberEvent> {
        match event {
            SessionEvent::Opened { session, hello } => self.open(session, hello),
            SessionEvent::Closed { session } => self.close(self.owner_of(session)?, session),
            SessionEvent::Said { session, message } => self.hear(self.owner_of(session)?, session, message),
            SessionEvent::Unresponsive { session } => Some(self.evict(self.owner_of(session)?)),
        }
    }

    fn open(&mut self, id: u64, hello: Hello) -> Option<MemberEvent> {
        // A process that restarts can be back before its old session is known to be dead.
        let has_restarted = self.readers.get(&hello.reader).is_some_and(|reader| reader.admitted);
        let event = has_restarted.then(|| self.evict(hello.reader.clone()));
        let reader = self.readers.entry(hello.reader).or_default();
        let session = Session { id, troubles: Vec::new(), memory_bytes: None, cpu_ms: None, clients: Vec::new() };
        let replaced = match hello.executor_url {
            Some(url) => {
                reader.executor_url = url;
                reader.executor.replace(session)
            }
            None => {
                reader.slots = hello.slots;
                reader.receiver.replace(session)
            }
        };
        self.commands.extend(replaced.as_ref().map(Session::disconnect));
        event
    }

    fn close(&mut self, name: String, session: u64) -> Option<MemberEvent> {
        let reader = self.readers.get_mut(&name)?;
        if reader.admitted {
            return Some(self.evict(name));
        }
        reader.executor.take_if(|executor| executor.id == session);
        reader.receiver.take_if(|receiver| receiver.id == session);
        if reader.sessions().next().is_none() {
            self.readers.remove(&name);
        }
        None
    }

    /// Ends both of the reader's sessions.
    pub fn evict(&mut self, name: String) -> MemberEvent {
        if let Some(reader) = self.readers.remove(&name) {
            self.commands.extend(reader.sessions().map(Session::disconnect));
        }
        MemberEvent::Lost { reader: name }
    }

    fn hear(&mut self, name: String, session: u64, ToDriver { epoch, message }: ToDriver) -> Option<MemberEvent> {
        let is_current = self.epoch.as_ref().is_some_and(|current| current.epoch == epoch);
        let reader = self.readers.get_mut(&name)?;
        let sender = reader.executor.iter_mut().chain(&mut reader.receiver).find(|known| known.id == session)?;
        match message? {
            Up::Troubles(troubles) => sender.troubles = troubles.messages,
            Up::MemoryBytes(bytes) => sender.memory_bytes = Some(bytes),
            Up::CpuMs(used) => sender.cpu_ms = Some(used),
            Up::Clients(in_use) => sender.clients = in_use.clients,
            Up::Leaving(_) => reader.leaving = true,
            Up::Stopped(_) if is_current => reader.intake = IntakeState::Stopped,
            report if is_current && reader.admitted => return Some(MemberEvent::Report { reader: name, report }),
            _ => {}
        }
        None
    }

    fn owner_of(&self, session: u64) -> Option<String> {
        let mut readers = self.readers.iter();
        readers.find(|(_, reader)| reader.sessions().any(|known| known.id == session)).map(|(name, _)| name.clone())
    }

    /// Begins or ends an epoch. Readers enter the new one through [`Self::admit`].
    pub fn set_epoch(&mut self, epoch: Option<Epoch>) {
        self.epoch = epoch;
        for reader in self.readers.values_mut() {
            reader.admitted = false;
            reader.intake = IntakeState::Running;
        }
    }

    /// Tells the readers that are whole of the epoch. Returns their names, with the connections that each has brought.
    /// One that `is_evicted` is taken only for want of any other.
    pub fn admit(&mut self, is_evicted: impl Fn(&str) -> bool) -> Vec<(String, Vec<Slot>)> {
        let Some(epoch) = &self.epoch else { return Vec::new() };
        let has_others =
            self.readers.iter().any(|(name, reader)| reader.is_whole(self.has_receivers) && !is_evicted(name));
        let mut admitted = Vec::new();
        for (name, reader) in &mut self.readers {
            if !reader.admitted && reader.is_whole(self.has_receivers) && !(has_others && is_evicted(name)) {
                reader.admitted = true;
                self.commands.extend(reader.sessions().map(|session| session.send(Down::Epoch(epoch.clone()))));
                admitted.push((name.clone(), std::mem::take(&mut reader.slots)));
            }
        }
        admitted
    }

    pub fn whole(&self) -> usize {
        self.readers.values().filter(|reader| reader.is_whole(self.has_receivers)).count()
    }

    /// The readers in the epoch that `chosen` accepts, in a fixed order.
    pub fn peers(&self, chosen: impl Fn(&str, &Reader) -> bool) -> Vec<Peer> {
        let readers = self.readers.iter().filter(|(name, reader)| reader.admitted && chosen(name, reader));
        let peer = |(name, reader): (&String, &Reader)| {
            Some(Peer { reader: name.clone(), url: reader.executor_url.clone(), session: reader.executor.as_ref()?.id })
        };
        readers.filter_map(peer).collect()
    }

    pub fn staying(&self) -> Vec<Peer> {
        self.peers(|_, reader| !reader.leaving)
    }

    pub fn has_stopped(&self, name: &str) -> bool {
        self.readers.get(name).is_some_and(|reader| reader.intake == IntakeState::Stopped)
    }

    pub fn tell_receiver(&mut self, name: &str, order: Down) {
        if let Some(receiver) = self.readers.get(name).and_then(|reader| reader.receiver.as_ref()) {
            self.commands.push(receiver.send(order));
        }
    }

    /// Stops intake on the readers that are leaving, or on all of them.
    pub fn stop_intake(&mut self, all: bool) {
        for reader in self.readers.values_mut() {
            if reader.admitted && reader.intake == IntakeState::Running && (all || reader.leaving) {
                reader.intake = if reader.receiver.is_some() { IntakeState::Stopping } else { IntakeState::Stopped };
                self.commands.extend(reader.receiver.as_ref().map(|receiver| receiver.send(Down::Stop(Empty {}))));
            }
        }
    }

    pub fn any_stopping(&self) -> bool {
        self.readers.values().any(|reader| reader.intake == IntakeState::Stopping)
    }

    /// Lets go the leaving readers that `may_go`.
    pub fn release(&mut self, may_go: impl Fn(&str, &Reader) -> bool) {
        for (name, reader) in self.readers.extract_if(.., |name, reader| reader.leaving && may_go(name, reader)) {
            if reader.admitted {
                tracing::info!("reader {name} has drained and left");
            }
            for session in reader.sessions() {
                self.commands.extend([session.send(Down::Released(Empty {})), session.disconnect()]);
            }
        }
    }

    pub fn troubles(&self) -> impl Iterator<Item = &String> {
        self.readers.values().flat_map(Reader::sessions).flat_map(|session| &session.troubles)
    }

    pub fn figures(&self) -> Vec<ReaderFigures> {
        let figures = |(name, reader): (&String, &Reader)| ReaderFigures {
            name: name.clone(),
            state: if reader.leaving || reader.intake != IntakeState::Running {
                "draining"
            } else if reader.admitted {
                "working"
            } else {
                "joining"
            },
            executor_bytes: reader.executor.as_ref().and_then(|session| session.memory_bytes),
            receiver_bytes: reader.receiver.as_ref().and_then(|session| session.memory_bytes),
            cpu_ms: [&reader.executor, &reader.receiver].map(|session| session.as_ref()?.cpu_ms),
            troubles: reader.sessions().flat_map(|session| session.troubles.clone()).collect(),
            clients: reader.sessions().flat_map(|session| session.clients.clone()).collect(),
        };
        self.readers.iter().map(figures).collect()
    }
}

impl Reader {
    fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.executor.iter().chain(&self.receiver)
    }

    fn is_whole(&self, has_receivers: bool) -> bool {
        self.executor.is_some() && (self.receiver.is_some() || !has_receivers)
    }
}

impl Session {
    fn send(&self, order: Down) -> Command {
        Command::Send { session: self.id, order }
    }

    fn disconnect(&self) -> Command {
        Command::Disconnect { session: self.id }
    }
}

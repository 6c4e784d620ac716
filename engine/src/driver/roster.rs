//! The readers that are connected, and how far each is through joining or leaving.

use std::collections::BTreeMap;

use weir_protocol::wire::{
    Empty, Epoch, Hello, Slot, ToDriver, ToReader, to_driver::Message as Up, to_reader::Message as Down,
};

use super::{
    report::ReaderFigures,
    service::{Orders, SessionEvent},
};
use crate::plan::Peer;

struct Session {
    id: u64,
    orders: Orders,
    troubles: Vec<String>,
    memory_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Intake {
    #[default]
    Running,
    /// The receiver has been told to stop, and may still report blocks.
    Stopping,
    Stopped,
}

#[derive(Default)]
pub(super) struct Reader {
    executor: Option<(Session, String)>,
    receiver: Option<Session>,
    /// The connections that its receiver brought along.
    pub slots: Vec<Slot>,
    /// It has been told of the present epoch.
    pub admitted: bool,
    pub leaving: bool,
    pub intake: Intake,
}

/// What a session event means for the epoch.
pub(super) enum News {
    None,
    /// A reader that was part of the epoch is gone, with whatever it held.
    Lost(String),
    Report(String, Up),
}

pub(super) struct Roster {
    has_receivers: bool,
    epoch: Option<Epoch>,
    pub readers: BTreeMap<String, Reader>,
}

impl Roster {
    pub fn new(has_receivers: bool) -> Self {
        Self { has_receivers, epoch: None, readers: BTreeMap::new() }
    }

    pub fn apply(&mut self, event: SessionEvent) -> News {
        match event {
            SessionEvent::Opened { session, hello, orders } => {
                self.open(Session { id: session, orders, troubles: Vec::new(), memory_bytes: None }, hello)
            }
            SessionEvent::Closed { session } => {
                self.owner_of(session).map_or(News::None, |name| self.close(&name, session))
            }
            SessionEvent::Said { session, message } => {
                self.owner_of(session).map_or(News::None, |name| self.hear(name, session, message))
            }
        }
    }

    fn open(&mut self, session: Session, hello: Hello) -> News {
        // A process that restarts can be back before its old session is known to be dead.
        let restarted = self.readers.get(&hello.reader).is_some_and(|reader| reader.admitted);
        let news = if restarted { self.lose(&hello.reader) } else { News::None };
        let reader = self.readers.entry(hello.reader).or_default();
        match hello.executor_url {
            Some(url) => reader.executor = Some((session, url)),
            None => (reader.receiver, reader.slots) = (Some(session), hello.slots),
        }
        news
    }

    fn close(&mut self, name: &str, session: u64) -> News {
        let Some(reader) = self.readers.get_mut(name).filter(|reader| !reader.admitted) else { return self.lose(name) };
        reader.executor.take_if(|(executor, _)| executor.id == session);
        reader.receiver.take_if(|receiver| receiver.id == session);
        self.readers.retain(|_, reader| reader.sessions().next().is_some());
        News::None
    }

    /// Ends the reader's other session too, which makes that process stop its work and join again.
    fn lose(&mut self, name: &str) -> News {
        self.readers.remove(name);
        News::Lost(name.to_owned())
    }

    fn hear(&mut self, name: String, session: u64, ToDriver { epoch, message }: ToDriver) -> News {
        let current = self.epoch.as_ref().is_some_and(|current| current.epoch == epoch);
        let (Some(reader), Some(message)) = (self.readers.get_mut(&name), message) else { return News::None };
        let mut sessions = reader.executor.iter_mut().map(|(executor, _)| executor).chain(&mut reader.receiver);
        let Some(sender) = sessions.find(|known| known.id == session) else { return News::None };
        match message {
            Up::Troubles(troubles) => sender.troubles = troubles.messages,
            Up::MemoryBytes(bytes) => sender.memory_bytes = Some(bytes),
            Up::Leaving(_) => reader.leaving = true,
            Up::Stopped(_) if current => reader.intake = Intake::Stopped,
            report if current && reader.admitted => return News::Report(name, report),
            _ => {}
        }
        News::None
    }

    fn owner_of(&self, session: u64) -> Option<String> {
        let mut readers = self.readers.iter();
        readers.find(|(_, reader)| reader.sessions().any(|known| known.id == session)).map(|(name, _)| name.clone())
    }

    /// Begins or ends an epoch. Readers enter the new one through [`Self::admit`].
    pub fn set_epoch(&mut self, epoch: Option<Epoch>) {
        self.epoch = epoch;
        for reader in self.readers.values_mut() {
            (reader.admitted, reader.intake) = (false, Intake::Running);
        }
    }

    /// Tells the readers that are whole of the epoch, and returns their names.
    pub fn admit(&mut self) -> Vec<String> {
        let Some(epoch) = &self.epoch else { return Vec::new() };
        let new = self.readers.iter_mut().filter(|(_, reader)| !reader.admitted && reader.is_whole(self.has_receivers));
        let admit = |(name, reader): (&String, &mut Reader)| {
            reader.admitted = true;
            reader.sessions().for_each(|session| session.send(Down::Epoch(epoch.clone())));
            name.clone()
        };
        new.map(admit).collect()
    }

    pub fn whole(&self) -> usize {
        self.readers.values().filter(|reader| reader.is_whole(self.has_receivers)).count()
    }

    /// The readers in the epoch that `chosen` accepts, in a fixed order.
    pub fn peers(&self, chosen: impl Fn(&str, &Reader) -> bool) -> Vec<Peer> {
        let readers = self.readers.iter().filter(|(name, reader)| reader.admitted && chosen(name, reader));
        readers
            .filter_map(|(name, reader)| {
                let (session, url) = reader.executor.as_ref()?;
                Some(Peer { reader: name.clone(), url: url.clone(), session: session.id })
            })
            .collect()
    }

    pub fn staying(&self) -> Vec<Peer> {
        self.peers(|_, reader| !reader.leaving)
    }

    pub fn tell_receiver(&self, name: &str, order: Down) {
        if let Some(receiver) = self.readers.get(name).and_then(|reader| reader.receiver.as_ref()) {
            receiver.send(order);
        }
    }

    /// Stops intake on the readers that are leaving, or on all of them.
    pub fn stop_intake(&mut self, all: bool) {
        let running = self.readers.values_mut().filter(|reader| reader.admitted && reader.intake == Intake::Running);
        for reader in running.filter(|reader| all || reader.leaving) {
            reader.intake = if reader.receiver.is_some() { Intake::Stopping } else { Intake::Stopped };
            reader.receiver.iter().for_each(|receiver| receiver.send(Down::Stop(Empty {})));
        }
    }

    pub fn any_stopping(&self) -> bool {
        self.readers.values().any(|reader| reader.intake == Intake::Stopping)
    }

    /// Lets go the leaving readers that `may_go`.
    pub fn release(&mut self, may_go: impl Fn(&str, &Reader) -> bool) {
        for (name, reader) in self.readers.extract_if(.., |name, reader| reader.leaving && may_go(name, reader)) {
            if reader.admitted {
                tracing::info!("reader {name} has drained and left");
            }
            reader.sessions().for_each(|session| session.send(Down::Released(Empty {})));
        }
    }

    /// Whether a reader has stopped reading its orders. Its queue has then dropped some.
    pub fn take_deaf(&mut self) -> News {
        let mut deaf =
            self.readers.iter().filter(|(_, reader)| reader.sessions().any(|session| session.orders.capacity() == 0));
        deaf.next().map(|(name, _)| name.clone()).map_or(News::None, |name| self.lose(&name))
    }

    pub fn figures(&self) -> Vec<ReaderFigures> {
        let figures = |(name, reader): (&String, &Reader)| ReaderFigures {
            name: name.clone(),
            state: match (reader.admitted, reader.leaving || reader.intake != Intake::Running) {
                (_, true) => "draining",
                (true, _) => "working",
                _ => "joining",
            },
            executor_bytes: reader.executor.as_ref().and_then(|(session, _)| session.memory_bytes),
            receiver_bytes: reader.receiver.as_ref().and_then(|session| session.memory_bytes),
            troubles: reader.sessions().flat_map(|session| session.troubles.clone()).collect(),
        };
        self.readers.iter().map(figures).collect()
    }
}

impl Reader {
    fn sessions(&self) -> impl Iterator<Item = &Session> {
        self.executor.iter().map(|(session, _)| session).chain(&self.receiver)
    }

    pub fn is_whole(&self, has_receivers: bool) -> bool {
        self.executor.is_some() && (self.receiver.is_some() || !has_receivers)
    }
}

impl Session {
    fn send(&self, order: Down) {
        let _ = self.orders.try_send(Ok(ToReader { message: Some(order) }));
    }
}

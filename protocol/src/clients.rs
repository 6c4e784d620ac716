//! Which client library each connector of this process is using, where it has several. The driver makes a metric of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::watch;

use crate::{Subject, wire::Client};

pub(crate) type Clients = BTreeMap<u64, Client>;

static IN_USE: LazyLock<watch::Sender<Clients>> = LazyLock::new(watch::Sender::default);

/// Counts until it is dropped.
#[derive(Debug)]
pub struct ClientInUse(u64);

impl ClientInUse {
    pub fn new(connector: &Subject, client: &str) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let client = Client { origin: connector.name().to_owned(), name: client.to_owned() };
        IN_USE.send_modify(|all| _ = all.insert(id, client));
        Self(id)
    }

    pub fn set(&self, client: &str) {
        IN_USE.send_modify(|all| _ = all.entry(self.0).and_modify(|known| client.clone_into(&mut known.name)));
    }
}

impl Drop for ClientInUse {
    fn drop(&mut self) {
        IN_USE.send_modify(|all| _ = all.remove(&self.0));
    }
}

pub(crate) fn changes() -> watch::Receiver<Clients> {
    IN_USE.subscribe()
}

pub(crate) fn in_use() -> Vec<Client> {
    let all = IN_USE.borrow();
    let mut seen = BTreeSet::new();
    all.values().filter(|client| seen.insert((&client.origin, &client.name))).cloned().collect()
}

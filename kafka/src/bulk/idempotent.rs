//! Writes messages outside transactions, so that none can land after later ones.
//!
//! A request without an answer may still arrive. The broker drops it only if it has had the same batch from the same
//! producer id. So such a batch is sent again until its fate is known, and only then may another client take over.

use std::io;

use weir_protocol::{Backoff, Trouble};

use super::{Message, Producer, produce::Signature, transactions};

/// What was not written.
pub struct Leftovers<'a> {
    /// The topic has refused each of these alone.
    pub too_large: Vec<Message<'a>>,
    pub unsent: Option<Unsent<'a>>,
}

/// The messages that the broker has not acknowledged, in each partition's order. No request with them is under way.
pub struct Unsent<'a> {
    pub cause: io::Error,
    pub messages: Vec<Message<'a>>,
}

/// After an error it is of no more use.
pub struct Idempotent {
    producer: Producer,
    signature: Option<Signature>,
}

impl Idempotent {
    /// Connects to nothing yet.
    pub fn new(producer: Producer) -> Self {
        Self { producer, signature: None }
    }

    /// It sends nothing more once `is_wanted` says no.
    pub fn send<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>>,
        trouble: &mut Trouble,
        is_wanted: impl Fn() -> bool,
    ) -> Leftovers<'a> {
        let signature = match self.sign_on() {
            Ok(signature) => self.signature.insert(signature),
            Err(cause) => {
                let unsent = Some(Unsent { cause, messages: messages.collect() });
                return Leftovers { too_large: Vec::new(), unsent };
            }
        };
        let producer = &mut self.producer;
        let mut outbox = producer.partition(messages);
        let Err(cause) = producer.send_all(&mut outbox, signature, &is_wanted) else {
            return Leftovers { too_large: outbox.too_large, unsent: None };
        };

        let mut backoff = Backoff::quick();
        while !outbox.in_doubt.is_empty() && is_wanted() {
            let again = producer.reconnect().and_then(|()| {
                // A topic that was made anew may have fewer partitions.
                outbox.in_doubt.retain(|partition| *partition < producer.partitions());
                let chosen = outbox.in_doubt.clone();
                producer.exchange(&mut outbox, |partition| chosen.contains(&partition), signature)
            });
            if let Err(cause) = again {
                trouble.raise(format_args!("Kafka at {}: {cause}", producer.access.brokers.join(",")));
                std::thread::sleep(backoff.delay());
            }
        }
        trouble.clear();
        let messages = outbox.partitions().flat_map(|partition| outbox.left(partition)).copied().collect();
        Leftovers { too_large: outbox.too_large, unsent: Some(Unsent { cause, messages }) }
    }

    fn sign_on(&mut self) -> io::Result<Signature> {
        self.producer.refresh()?;
        match self.signature.take() {
            Some(signature) => Ok(signature),
            None => {
                let contact = self.producer.contact.clone();
                transactions::new_signature(&mut self.producer, &contact, None)
            }
        }
    }
}

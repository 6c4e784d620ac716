//! Writes messages outside transactions, so that none can land after later ones.
//!
//! A request without an answer may still arrive. The broker drops it only if it has had the same batch from the same
//! producer id. So such a batch is sent again until its fate is known, and only then may another client take over.

use std::io;

use weir_protocol::{Backoff, Trouble};

use super::{Message, Producer, Refusal, produce::Signature, transactions};

/// What was not written.
pub struct Leftovers<'a> {
    pub refused: Vec<(Message<'a>, Refusal)>,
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
        messages: impl Iterator<Item = Message<'a>> + Clone,
        trouble: &mut Trouble,
        is_wanted: impl Fn() -> bool,
    ) -> Leftovers<'a> {
        let ready = self.sign_on().and_then(|signature| Ok((signature, self.producer.partition(messages.clone())?)));
        let (signature, mut outbox) = match ready {
            Ok((signature, outbox)) => (self.signature.insert(signature), outbox),
            Err(cause) => {
                let unsent = Some(Unsent { cause, messages: messages.collect() });
                return Leftovers { refused: Vec::new(), unsent };
            }
        };
        let producer = &mut self.producer;
        let Err(cause) = producer.send_all(&mut outbox, signature, &is_wanted) else {
            return Leftovers { refused: outbox.refused, unsent: None };
        };

        let mut backoff = Backoff::quick();
        while !outbox.in_doubt.is_empty() && is_wanted() {
            let again = producer.reconnect(outbox.in_doubt.iter().copied()).and_then(|()| {
                // A topic that was made anew may have fewer partitions.
                outbox.in_doubt.retain(|partition| producer.routes.get(*partition).leader.is_some());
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
        Leftovers { refused: outbox.refused, unsent: Some(Unsent { cause, messages }) }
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

//! Writes messages outside transactions, so that none can land after later ones.
//!
//! A request without an answer may still arrive. The broker drops it only if it has had the same batch from the same
//! producer id. So such a batch is sent again until its fate is known, and only then may another client take over.

use std::{collections::BTreeSet, io};

use weir_protocol::{Backoff, Trouble};

use super::{Message, Producer, produce::Signature, transactions};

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
    ) -> Result<(), Unsent<'a>> {
        let signature = match self.sign_on() {
            Ok(signature) => self.signature.insert(signature),
            Err(cause) => return Err(Unsent { cause, messages: messages.collect() }),
        };
        let producer = &mut self.producer;
        let partitions = producer.partition(messages);
        let mut left: Vec<&[Message<'a>]> = partitions.iter().map(Vec::as_slice).collect();
        let mut in_doubt = BTreeSet::new();
        let mut result = Ok(());
        while result.is_ok() && is_wanted() && left.iter().any(|messages| !messages.is_empty()) {
            result = producer.exchange(&mut left, |_| true, signature, &mut in_doubt);
        }
        let Err(cause) = result else { return Ok(()) };

        let mut backoff = Backoff::quick();
        while !in_doubt.is_empty() && is_wanted() {
            let again = producer.reconnect().and_then(|()| {
                // A topic that was made anew may have fewer partitions.
                in_doubt.retain(|partition| *partition < producer.partitions());
                let chosen = in_doubt.clone();
                producer.exchange(&mut left, |partition| chosen.contains(&partition), signature, &mut in_doubt)
            });
            if let Err(cause) = again {
                trouble.raise(format_args!("Kafka at {}: {cause}", producer.access.brokers.join(",")));
                std::thread::sleep(backoff.delay());
            }
        }
        trouble.clear();
        Err(Unsent { cause, messages: left.concat() })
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

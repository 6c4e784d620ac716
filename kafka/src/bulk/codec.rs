//! Requests are `kafka-protocol`'s. Responses are read here, field by field from the socket: that crate reserves memory
//! by the counts that a response claims, so a damaged one could abort the process, and it would keep a whole fetch in
//! memory until its last partition has been read.

use std::{io, io::Read};

use kafka_protocol::{
    messages,
    messages::ApiKey,
    protocol::{Encodable, HeaderVersion, StrBytes},
};

use super::errors::invalid;

/// A string, a topic's name, a group's id or the like.
pub(super) fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// A request, with the version whose response this client reads.
pub(super) trait Versioned: Encodable + HeaderVersion {
    const KEY: ApiKey;
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ident: $key:ident $version:literal,)*) => {$(
        impl Versioned for messages::$request {
            const KEY: ApiKey = ApiKey::$key;
            const VERSION: i16 = $version;
        }
    )*};
}

// Kafka has had these since 2.3. None has tagged fields.
versions! {
    AddOffsetsToTxnRequest: AddOffsetsToTxn 1,
    AddPartitionsToTxnRequest: AddPartitionsToTxn 1,
    EndTxnRequest: EndTxn 1,
    FetchRequest: Fetch 11,
    FindCoordinatorRequest: FindCoordinator 1,
    InitProducerIdRequest: InitProducerId 1,
    MetadataRequest: Metadata 7,
    OffsetForLeaderEpochRequest: OffsetForLeaderEpoch 3,
    ProduceRequest: Produce 7,
    SaslAuthenticateRequest: SaslAuthenticate 1,
    SaslHandshakeRequest: SaslHandshake 1,
    TxnOffsetCommitRequest: TxnOffsetCommit 1,
}

pub(super) trait Get: Read + Sized {
    fn fixed<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    fn i16(&mut self) -> io::Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> io::Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> io::Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// Null is empty.
    fn string(&mut self) -> io::Result<String> {
        let length = self.i16()?;
        String::from_utf8(self.run(length.into())?).map_err(|_| invalid("a name is not UTF-8"))
    }

    fn sized(&mut self) -> io::Result<Vec<u8>> {
        let length = self.i32()?;
        self.run(length)
    }

    fn run(&mut self, length: i32) -> io::Result<Vec<u8>> {
        let length = length.max(0) as usize;
        // The length is only a claim so far.
        let mut bytes = Vec::with_capacity(length.min(8 << 20));
        self.take(length as u64).read_to_end(&mut bytes)?;
        if bytes.len() == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.i32()?).map(|_| item(self)).collect()
    }
}

impl<R: Read> Get for R {}

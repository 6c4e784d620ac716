//! Logging in with PLAIN (RFC 4616), SCRAM (RFC 5802) or OAUTHBEARER (RFC 7628).

use std::{collections::BTreeMap, io, num::NonZeroU32};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::{
    digest, hmac, pbkdf2,
    rand::{SecureRandom, SystemRandom},
};

use super::errors::invalid;

/// What Kafka allows. Fewer would make a proof easy to crack, and more would stall the reader.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4_096..=16_384;

pub(super) enum Login {
    /// It takes one message.
    Simple {
        mechanism: &'static str,
        message: String,
    },
    Scram(Scram),
}

pub(super) struct Scram {
    mechanism: &'static str,
    hash: hmac::Algorithm,
    stretching: pbkdf2::Algorithm,
    user: String,
    password: String,
}

/// Sends a message, and gives the broker's answer.
pub(super) type Exchange<'a> = &'a mut dyn FnMut(&str) -> io::Result<String>;

impl Login {
    pub fn new(mechanism: &str, user: &str, password: &str) -> Option<Self> {
        let (mechanism, hash, stretching) = match mechanism {
            "PLAIN" => return Some(Self::Simple { mechanism: "PLAIN", message: format!("\0{user}\0{password}") }),
            "SCRAM-SHA-256" => ("SCRAM-SHA-256", hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            "SCRAM-SHA-512" => ("SCRAM-SHA-512", hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
            _ => return None,
        };
        Some(Self::Scram(Scram { mechanism, hash, stretching, user: user.to_owned(), password: password.to_owned() }))
    }

    pub fn bearer(token: &str, extensions: &BTreeMap<String, String>) -> Self {
        let extensions: String = extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
        Self::Simple { mechanism: "OAUTHBEARER", message: format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01") }
    }

    pub fn mechanism(&self) -> &'static str {
        let (Self::Simple { mechanism, .. } | Self::Scram(Scram { mechanism, .. })) = self;
        mechanism
    }

    pub fn run(&self, exchange: Exchange<'_>) -> io::Result<()> {
        match self {
            // A token is refused with a challenge, and not with an error code.
            Self::Simple { message, .. } if exchange(message)?.is_empty() => Ok(()),
            Self::Simple { .. } => Err(invalid("the broker refuses the login")),
            Self::Scram(scram) => {
                let mut nonce = [0; 24];
                SystemRandom::new().fill(&mut nonce).map_err(|_| io::Error::other("no random numbers"))?;
                scram.run_with(&BASE64.encode(nonce), exchange)
            }
        }
    }
}

impl Scram {
    fn run_with(&self, nonce: &str, exchange: Exchange<'_>) -> io::Result<()> {
        let Self { hash, stretching, .. } = *self;
        let hello = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let challenge = exchange(&format!("n,,{hello}"))?;
        let field = |name: &str| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let parts = || {
            let iterations = field("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
            let joint = field("r=").filter(|joint| joint.starts_with(nonce))?;
            Some((joint, BASE64.decode(field("s=")?).ok()?, NonZeroU32::new(iterations)?))
        };
        let (joint, salt, iterations) = parts().ok_or_else(|| invalid("the broker's challenge is unsound"))?;

        let mut salted = vec![0; hash.digest_algorithm().output_len()];
        pbkdf2::derive(stretching, iterations, &salt, self.password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hash, key), text.as_bytes());
        let reply = format!("c=biws,r={joint}");
        let client_key = sign(&salted, "Client Key");
        let transcript = format!("{hello},{challenge},{reply}");
        let signature = sign(digest::digest(hash.digest_algorithm(), client_key.as_ref()).as_ref(), &transcript);
        let proof: Vec<u8> = client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let verdict = exchange(&format!("{reply},p={}", BASE64.encode(proof)))?;

        let claimed = verdict.strip_prefix("v=").and_then(|text| BASE64.decode(text).ok()).unwrap_or_default();
        hmac::verify(&hmac::Key::new(hash, sign(&salted, "Server Key").as_ref()), transcript.as_bytes(), &claimed)
            .map_err(|_| invalid("the broker does not know the password"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_cannot_prove_the_password_or_asks_for_a_weak_proof_is_refused() {
        let Some(Login::Scram(login)) = Login::new("SCRAM-SHA-256", "a,b=", "secret") else { panic!() };
        for (challenge, messages, refusal) in [
            ("r=oursmore,s=AAAA,i=4096", 2, "does not know the password"),
            ("r=oursmore,s=AAAA,i=1", 1, "unsound"),
            ("r=theirs,s=AAAA,i=4096", 1, "unsound"),
        ] {
            let mut heard = Vec::new();
            let result = login.run_with("ours", &mut |message| {
                heard.push(message.to_owned());
                Ok(if heard.len() == 1 { challenge } else { "v=AAAA" }.to_owned())
            });
            assert!(result.unwrap_err().to_string().contains(refusal));
            assert_eq!((heard.len(), heard[0].as_str()), (messages, "n,,n=a=2Cb=3D,r=ours"));
        }
    }
}

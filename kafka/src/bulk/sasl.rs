//! Logging in with PLAIN (RFC 4616) or SCRAM (RFC 5802).

use std::{io, num::NonZeroU32};

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ring::{
    digest, hmac, pbkdf2,
    rand::{SecureRandom, SystemRandom},
};

use super::errors::invalid;

/// What Kafka allows. Fewer would make a proof easy to crack, and more would stall the reader.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4_096..=16_384;

pub(super) struct Login {
    pub mechanism: String,
    scram: Option<(hmac::Algorithm, pbkdf2::Algorithm)>,
    user: String,
    password: String,
}

/// Sends a message, and gives the broker's answer.
pub(super) type Exchange<'a> = &'a mut dyn FnMut(&str) -> io::Result<String>;

impl Login {
    pub fn new(mechanism: &str, user: &str, password: &str) -> Option<Self> {
        let scram = match mechanism {
            "PLAIN" => None,
            "SCRAM-SHA-256" => Some((hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256)),
            "SCRAM-SHA-512" => Some((hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512)),
            _ => return None,
        };
        Some(Self { mechanism: mechanism.to_owned(), scram, user: user.to_owned(), password: password.to_owned() })
    }

    pub fn run(&self, exchange: Exchange<'_>) -> io::Result<()> {
        let mut nonce = [0; 24];
        SystemRandom::new().fill(&mut nonce).map_err(|_| io::Error::other("no random numbers"))?;
        self.run_with(&BASE64.encode(nonce), exchange)
    }

    fn run_with(&self, nonce: &str, exchange: Exchange<'_>) -> io::Result<()> {
        let Some((hash, stretching)) = self.scram else {
            return exchange(&format!("\0{}\0{}", self.user, self.password)).map(drop);
        };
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
        let login = Login::new("SCRAM-SHA-256", "a,b=", "secret").unwrap();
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

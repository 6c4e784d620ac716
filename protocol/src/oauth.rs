//! Asks a server for a bearer token (RFC 6749).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::RequestBuilder;
use serde_json::Value;

use crate::{Error, Millis, Result, Timestamp, chain, http};

/// For a token that does not say.
pub const ASSUMED_LIFETIME: Millis = Millis::seconds(300);
const LONGEST_LIFETIME_S: f64 = 86_400.0;
const LARGEST_ANSWER_MIB: usize = 1;

#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub text: String,
    pub expires: Timestamp,
    /// When to get another.
    pub renew_at: Timestamp,
}

/// `secret` is what the request holds, and an error must not.
pub async fn request_token(request: RequestBuilder, secret: &str) -> Result<Token> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| Error::refused(chain(&error.without_url())))?;
    let server = request.url().origin().ascii_serialization();
    let failure = |cause: String| Error::unavailable(format!("the token server at {server}: {cause}"));
    let asked_at = Timestamp::now();
    let mut response = client.execute(request).await.map_err(|error| failure(http::failure(error).to_string()))?;
    let body = http::read_body(&mut response, LARGEST_ANSWER_MIB).await.map_err(|error| failure(error.to_string()))?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let Some(text) = answer["access_token"].as_str().filter(|_| response.status().is_success()) else {
        // Only the code is shown. A description may repeat the request, and differs from try to try.
        let code =
            answer["error"].as_str().filter(|code| code.len() <= 80 && (secret.is_empty() || !code.contains(secret)));
        return Err(failure(format!("it answered {}, {}", response.status(), code.unwrap_or("without a token"))));
    };
    let lifetime = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    let stated = lifetime.map(|seconds| asked_at + Millis((seconds.clamp(0.0, LONGEST_LIFETIME_S) * 1e3) as i64));
    let expires = stated.into_iter().chain(claimed_expiry(text)).min().unwrap_or(asked_at + ASSUMED_LIFETIME);
    Ok(Token { text: text.to_owned(), expires, renew_at: Timestamp(asked_at.0.midpoint(expires.0)) })
}

/// Of a token that is a JWT.
pub fn claimed_expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Some(Timestamp((seconds.clamp(0.0, 1e11) * 1e3) as i64))
}

//! Tokens from a file, or from a server for client credentials (RFC 6749).

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::{Client, RequestBuilder, redirect::Policy};
use serde_json::Value;
use weir_crds::OAuth;
use weir_protocol::{Error, Millis, Result, Timestamp, chain, unavailable};

use super::{Token, read_secret};

/// For a token that does not say.
const ASSUMED_LIFETIME: Millis = Millis::seconds(300);
const LONGEST_LIFETIME_S: f64 = 86_400.0;
const LARGEST_ANSWER: usize = 1 << 20;

pub(super) async fn token(settings: Arc<OAuth>) -> Result<Token> {
    if let Some(file) = &settings.token_file {
        let text = read_secret(file)?.trim().to_owned();
        let now = Timestamp::now();
        return Ok(Token { expires: claimed_expiry(&text).unwrap_or(now + ASSUMED_LIFETIME), renew_at: now, text });
    }
    let secret = match &settings.client_secret_file {
        Some(file) => read_secret(file)?,
        None => settings.client_secret.clone().unwrap_or_default(),
    };
    let scope = settings.scope.as_deref().map(|scope| ("scope", scope));
    let form: Vec<_> = [("grant_type", "client_credentials")].into_iter().chain(scope).collect();
    let request = client()?.post(settings.token_url.as_deref().unwrap_or_default()).form(&form);
    request_token(request.basic_auth(settings.client_id.as_deref().unwrap_or_default(), Some(&secret)), &secret).await
}

/// It follows no redirect, which could hand credentials to another server.
pub(super) fn client() -> Result<Client> {
    Client::builder().user_agent("weir").redirect(Policy::none()).build().map_err(|error| Error::local(chain(&error)))
}

/// `secret` is what the request holds, and an error must not.
pub(super) async fn request_token(request: RequestBuilder, secret: &str) -> Result<Token> {
    let (client, request) = request.build_split();
    let request = request.map_err(|error| Error::refused(chain(&error.without_url())))?;
    let server = request.url().origin().ascii_serialization();
    let failure = |cause: String| unavailable!("the token server at {server}: {cause}");
    let asked_at = Timestamp::now();
    let mut response = client.execute(request).await.map_err(|error| failure(chain(&error.without_url())))?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| failure(chain(&error.without_url())))?
        && body.len() < LARGEST_ANSWER
    {
        body.extend_from_slice(&chunk);
    }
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
fn claimed_expiry(token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Some(Timestamp((seconds.clamp(0.0, 1e11) * 1e3) as i64))
}

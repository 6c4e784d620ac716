//! Tokens from a file, or from a server for client credentials.

use std::sync::Arc;

use weir_crds::OAuth;
use weir_protocol::{
    Result, Timestamp,
    http::client,
    oauth::{ASSUMED_LIFETIME, Token, claimed_expiry, request_token},
};

use super::read_secret;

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

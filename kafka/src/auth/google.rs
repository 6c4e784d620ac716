//! The token of Google's Managed Service for Apache Kafka: a JWT in form, with an access token in place of a signature.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use google_cloud_auth::credentials::{AccessTokenCredentials, Builder};
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use weir_crds::GoogleAuth;
use weir_protocol::{Millis, Result, Timestamp, chain, http, oauth, refused, unavailable};

use super::{Token, read_secret};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Google's library does not say when a token expires, and renews it over three minutes before that.
const LEAST_LIFETIME: Millis = Millis::seconds(180);
const RENEW_AFTER: Millis = Millis::seconds(30);

pub(super) struct Account {
    principal: Option<String>,
    credentials: OnceCell<AccessTokenCredentials>,
}

impl Account {
    pub fn new(settings: &GoogleAuth) -> Self {
        Self { principal: settings.principal.clone(), credentials: OnceCell::new() }
    }

    async fn by_library(&self) -> Result<Token> {
        // Google's client panics unless there is a default.
        let _ = weir_protocol::tls_provider().install_default();
        let failure = |cause| unavailable!("Google gives no token: {cause}");
        let build = async || Builder::default().with_scopes([SCOPE]).build_access_token_credentials();
        let credentials = self.credentials.get_or_try_init(build).await.map_err(|error| failure(chain(&error)))?;
        let text = credentials.access_token().await.map_err(|error| failure(chain(&error)))?.token;
        let now = Timestamp::now();
        Ok(Token { text, expires: now + LEAST_LIFETIME, renew_at: now + RENEW_AFTER })
    }
}

pub(super) async fn token(account: Arc<Account>) -> Result<Token> {
    let file = std::env::var("GOOGLE_APPLICATION_CREDENTIALS").ok().map(|file| read_secret(&file)).transpose()?;
    let file: Option<Value> = file.map(|text| serde_json::from_str(&text).unwrap_or_default());
    let principal = match (&account.principal, &file) {
        (Some(principal), _) => principal.clone(),
        (None, Some(file)) => {
            named_in(file).ok_or_else(|| refused!("the credentials name no account; set auth.google.principal"))?
        }
        (None, None) => pods_account().await?,
    };
    let access = match file.filter(|file| file["type"] == "service_account") {
        Some(key) => by_key(&key).await?,
        None => account.by_library().await?,
    };
    let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
    let (issued, expires) = (Timestamp::now().0 / 1_000, access.expires.0 / 1_000);
    let claims = json!({"exp": expires, "iat": issued, "iss": "Google", "scope": "kafka", "sub": principal});
    let text = [header.to_string(), claims.to_string(), access.text].map(|part| BASE64.encode(part)).join(".");
    Ok(Token { text, ..access })
}

fn named_in(file: &Value) -> Option<String> {
    let impersonated = || file["service_account_impersonation_url"].as_str()?.rsplit('/').next()?.split(':').next();
    file["client_email"].as_str().or_else(impersonated).map(str::to_owned)
}

async fn pods_account() -> Result<String> {
    let host = std::env::var("GCE_METADATA_HOST").unwrap_or_else(|_| "metadata.google.internal".to_owned());
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/email");
    let request = http::client()?.get(url).header("Metadata-Flavor", "Google");
    let email = async { request.send().await?.error_for_status()?.text().await };
    email.await.map_err(|error| {
        unavailable!(
            "GOOGLE_APPLICATION_CREDENTIALS is not set, and the metadata service names no account: {}",
            chain(&error)
        )
    })
}

/// RFC 7523. Google's library would sign a token itself, where the broker asks for one that Google has issued.
async fn by_key(file: &Value) -> Result<Token> {
    let unusable = || refused!("GOOGLE_APPLICATION_CREDENTIALS has no usable private_key and token_uri");
    let (pem, url) = file["private_key"].as_str().zip(file["token_uri"].as_str()).ok_or_else(unusable)?;
    let key = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| unusable())?;
    let key = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).map_err(|_| unusable())?;
    let now = Timestamp::now().0 / 1_000;
    let header = json!({"typ": "JWT", "alg": "RS256", "kid": file["private_key_id"]});
    let claims = json!({"iss": file["client_email"], "scope": SCOPE, "aud": url, "iat": now, "exp": now + 3_600});
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).map_err(|_| unusable())?;
    let assertion = format!("{signed}.{}", BASE64.encode(signature));
    let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
    oauth::request_token(http::client()?.post(url).form(&form), &assertion).await
}

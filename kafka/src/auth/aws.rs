//! Amazon MSK's token: a URL for the action `kafka-cluster:Connect`, presigned with Signature Version 4.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{DateTime, Utc};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};
use tokio::sync::OnceCell;
use weir_checkpoint::store::{AwsCredential, AwsCredentialProvider, aws_credentials};
use weir_crds::AwsMskIam;
use weir_protocol::{Millis, Result, Timestamp, chain, unavailable};

use super::Token;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const LIFETIME_S: i64 = 900;
/// Temporary credentials may have only minutes left, and a token ends with them.
const RENEW_AFTER: Millis = Millis::seconds(60);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Signer {
    settings: AwsMskIam,
    provider: OnceCell<AwsCredentialProvider>,
}

impl Signer {
    pub fn new(settings: &AwsMskIam) -> Self {
        Self { settings: settings.clone(), provider: OnceCell::new() }
    }
}

pub(super) async fn token(signer: Arc<Signer>) -> Result<Token> {
    let AwsMskIam { region, ambient_credentials } = &signer.settings;
    let provider = signer.provider.get_or_try_init(async || aws_credentials(region, *ambient_credentials)).await;
    let credential = provider.map_err(|error| error.within("auth.awsMskIam"))?.get_credential().await;
    let credential =
        credential.map_err(|error| unavailable!("AWS gives no credentials: {}", without_queries(&chain(&error))))?;
    let now = Utc::now();
    let url = presign(&credential, region, now) + concat!("&User-Agent=weir%2F", env!("CARGO_PKG_VERSION"));
    let now = Timestamp(now.timestamp_millis());
    let expires = now + Millis::seconds(LIFETIME_S);
    Ok(Token { text: BASE64_URL_SAFE_NO_PAD.encode(url), expires, renew_at: now + RENEW_AFTER })
}

/// A request to STS has the pod's own token in its URL.
fn without_queries(message: &str) -> String {
    let words = message.split_whitespace().map(|word| word.split_once('?').map_or(word, |(url, _)| url));
    words.collect::<Vec<_>>().join(" ")
}

fn presign(credential: &AwsCredential, region: &str, now: DateTime<Utc>) -> String {
    let host = format!("kafka.{region}.amazonaws.com");
    let time = now.format("%Y%m%dT%H%M%SZ").to_string();
    let scope = [&time[..8], region, "kafka-cluster", "aws4_request"];
    // They are signed in the order of their names.
    let parameters = [
        ("Action", Some("kafka-cluster:Connect".to_owned())),
        ("X-Amz-Algorithm", Some(ALGORITHM.to_owned())),
        ("X-Amz-Credential", Some(format!("{}/{}", credential.key_id, scope.join("/")))),
        ("X-Amz-Date", Some(time.clone())),
        ("X-Amz-Expires", Some(LIFETIME_S.to_string())),
        ("X-Amz-Security-Token", credential.token.clone()),
        ("X-Amz-SignedHeaders", Some("host".to_owned())),
    ];
    let pairs = parameters
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", utf8_percent_encode(&value?, RESERVED))));
    let query = pairs.collect::<Vec<_>>().join("&");

    let hash = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", hash(""));
    let signed = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), hash(&request));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let key = scope.into_iter().fold(format!("AWS4{}", credential.secret_key).into_bytes(), sign);
    format!("https://{host}/?{query}&X-Amz-Signature={}", hex(&sign(key, &signed)))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

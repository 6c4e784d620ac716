//! Makes the client of an object store from a job's options and the environment.
//!
//! `object_store` asks the node's metadata service whenever no other credentials are complete. Here that takes an option.

use std::{collections::BTreeMap, ffi::OsString, str::FromStr, sync::Arc, time::Duration};

use async_trait::async_trait;
use google_cloud_auth::credentials::{AccessTokenCredentials, external_account};
use object_store::{
    BackoffConfig, ClientOptions, CredentialProvider, HeaderMap, HeaderValue, ObjectStore, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as S3, AwsCredentialProvider},
    azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder},
    gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Gcs},
};
use serde_json::Value;
use tokio::sync::OnceCell;
use weir_crds::{Faults, Scalar};
use weir_protocol::{Error, Result, refused};

/// The option that lets a client ask the node's metadata service for credentials.
const AMBIENT: &str = "ambient_credentials";

/// The ways to give credentials. The first key of each shows that it is meant, and it needs all of the others.
const S3_CREDENTIALS: [&[S3]; 6] = [
    &[S3::AccessKeyId, S3::SecretAccessKey],
    &[S3::SecretAccessKey, S3::AccessKeyId],
    &[S3::WebIdentityTokenFile, S3::RoleArn],
    &[S3::ContainerCredentialsRelativeUri],
    &[S3::ContainerCredentialsFullUri, S3::ContainerAuthorizationTokenFile],
    &[S3::SkipSignature],
];
const GCS_CREDENTIALS: [&[Gcs]; 4] =
    [&[Gcs::ServiceAccount], &[Gcs::ServiceAccountKey], &[Gcs::ApplicationCredentials], &[Gcs::SkipSignature]];
const AZURE_CREDENTIALS: [&[Azure]; 7] = [
    &[Azure::AccessKey],
    &[Azure::SasKey],
    &[Azure::Token],
    &[Azure::ClientSecret, Azure::ClientId, Azure::AuthorityId],
    &[Azure::FederatedTokenFile, Azure::ClientId, Azure::AuthorityId],
    &[Azure::SkipSignature],
    &[Azure::UseEmulator],
];

/// Names the options that the location's kind of store does not have. `path` is the field that holds `options`.
pub fn check_options(location: &str, options: &BTreeMap<String, Scalar>, path: &str, faults: &mut Faults) {
    for key in options.keys() {
        if let Err(error) = check_option(location, key) {
            faults.add(format!("{path}.options.{key}"), error.to_string());
        }
    }
}

fn check_option(location: &str, key: &str) -> Result<()> {
    let known = match location.split_once("://") {
        _ if key == AMBIENT => true,
        Some(("s3", _)) => key.parse::<S3>().is_ok(),
        Some(("gs", _)) => key.parse::<Gcs>().is_ok(),
        Some(("az", _)) => key.parse::<Azure>().is_ok(),
        // A reference can still expand to any of them.
        _ if location.contains("${") => true,
        _ => return Err(refused!("a directory takes no options; remove it")),
    };
    if known { Ok(()) } else { Err(refused!("unknown option; use object_store's names, such as endpoint or region")) }
}

/// Connects to nothing yet.
pub(super) fn open(
    scheme: &str,
    bucket: &str,
    options: &BTreeMap<String, Scalar>,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Arc<dyn ObjectStore>> {
    let way_out = format!("give them in `options` or the environment, or set the option `{AMBIENT}: true`");
    let unless_given = Some(&*way_out).filter(|_| options.get(AMBIENT).is_none_or(|ambient| ambient.0 != "true"));
    match scheme {
        "s3" => Ok(Arc::new(s3(bucket, Settings::new("aws_", options, environment), unless_given)?)),
        "gs" => {
            let settings = Settings::new("google_", options, environment);
            settings.check_credentials(&GCS_CREDENTIALS, unless_given)?;
            gcs(bucket, settings)
        }
        "az" => {
            let settings = Settings::new("azure_", options, environment);
            settings.check_credentials(&AZURE_CREDENTIALS, unless_given)?;
            let builder = MicrosoftAzureBuilder::new().with_container_name(bucket).with_retry(retries());
            let builder = settings.0.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
            Ok(Arc::new(builder.build().map_err(Error::refused)?))
        }
        _ => Err(refused!("use a directory, or an s3://, gs:// or az:// URL")),
    }
}

/// Those of the environment, for another of Amazon's services. With `is_ambient`, the node's will do.
pub fn aws_credentials(region: &str, is_ambient: bool) -> Result<AwsCredentialProvider> {
    let mut settings = Settings::new("aws_", &BTreeMap::new(), std::env::vars_os());
    settings.0.retain(|(key, _)| *key != S3::SkipSignature);
    settings.0.push((S3::Region, region.to_owned()));
    let unless_given = (!is_ambient).then_some("give them in AWS_* variables, or set ambientCredentials: true");
    Ok(s3("unused", settings, unless_given)?.credentials().clone())
}

fn s3(bucket: &str, settings: Settings<S3>, unless_given: Option<&str>) -> Result<AmazonS3> {
    settings.check_credentials(&S3_CREDENTIALS, unless_given)?;
    let builder = AmazonS3Builder::new().with_bucket_name(bucket).with_retry(retries());
    let builder = settings.0.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    builder.build().map_err(Error::refused)
}

fn gcs(bucket: &str, settings: Settings<Gcs>) -> Result<Arc<dyn ObjectStore>> {
    // Without it, an object with `Content-Encoding: gzip` is unpacked on its way, and cannot be read by range.
    let mut headers = HeaderMap::new();
    headers.insert("accept-encoding", HeaderValue::from_static("gzip"));
    let mut builder = GoogleCloudStorageBuilder::new()
        .with_bucket_name(bucket)
        .with_retry(retries())
        .with_client_options(ClientOptions::new().with_default_headers(headers));
    let has_key = settings.get(&Gcs::ServiceAccount).or(settings.get(&Gcs::ServiceAccountKey)).is_some();
    let file = settings.get(&Gcs::ApplicationCredentials).filter(|_| !has_key);
    if let Some(account) = file.and_then(|file| serde_json::from_slice::<Value>(&std::fs::read(file).ok()?).ok())
        && account["type"] == "external_account"
    {
        builder = builder.with_credentials(Arc::new(Federated { account, credentials: OnceCell::new() }));
    }
    let builder = settings.0.into_iter().fold(builder, |builder, (key, value)| builder.with_config(key, value));
    Ok(Arc::new(builder.build().map_err(Error::refused)?))
}

/// Defaults, then the provider's environment variables, then the job's options; a later one wins.
struct Settings<K>(Vec<(K, String)>);

impl<K: FromStr + PartialEq + AsRef<str>> Settings<K> {
    fn new(
        prefix: &str,
        options: &BTreeMap<String, Scalar>,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Self {
        let environment = environment
            .filter_map(|(name, value)| Some((name.into_string().ok()?.to_lowercase(), value.into_string().ok()?)))
            .filter(|(name, _)| name.starts_with(prefix));
        let mut settings: Vec<(String, String)> =
            environment.chain(options.iter().map(|(key, value)| (key.clone(), value.0.clone()))).collect();
        // Whoever spells out an http:// endpoint means it.
        if settings.iter().any(|(_, value)| value.starts_with("http://")) {
            settings.insert(0, ("allow_http".to_owned(), "true".to_owned()));
        }
        Self(settings.into_iter().filter_map(|(key, value)| Some((key.parse().ok()?, value))).collect())
    }

    /// `None` for a switch that is off.
    fn get(&self, key: &K) -> Option<&str> {
        let value = self.0.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str());
        value.filter(|value| !["false", "0", "off", "no", "n"].contains(&value.to_lowercase().as_str()))
    }

    /// `unless_given` is the way out if there are none. Without it, the node's may be used.
    fn check_credentials(&self, ways: &[&[K]], unless_given: Option<&str>) -> Result<()> {
        let meant = ways.iter().filter(|way| self.get(&way[0]).is_some());
        let lacking = meant.map(|way| Some((&way[0], way.iter().find(|key| self.get(key).is_none())?)));
        match (lacking.collect::<Option<Vec<_>>>().as_deref(), unless_given) {
            (None, _) | (Some([]), None) => Ok(()),
            (Some([]), Some(way_out)) => Err(refused!("it has no credentials; {way_out} to use the node's")),
            (Some([(given, lacking), ..]), _) => {
                Err(refused!("its credentials have {}, and lack {}; add that", given.as_ref(), lacking.as_ref()))
            }
        }
    }
}

/// weir retries by itself, and says so; the client's own three minutes of retries would hide an outage.
fn retries() -> RetryConfig {
    RetryConfig { backoff: BackoffConfig::default(), max_retries: 1, retry_timeout: Duration::from_secs(5) }
}

/// Google's workload identity federation, which `object_store` does not know.
struct Federated {
    account: Value,
    /// They renew themselves in a task, so they are made where there is a runtime.
    credentials: OnceCell<AccessTokenCredentials>,
}

impl std::fmt::Debug for Federated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Federated")
    }
}

#[async_trait]
impl CredentialProvider for Federated {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        // Google's client panics unless there is a default.
        let _ = weir_protocol::tls_provider().install_default();
        let failure = |source| object_store::Error::Generic { store: "GCS", source };
        let build = async || external_account::Builder::new(self.account.clone()).build_access_token_credentials();
        let credentials = self.credentials.get_or_try_init(build).await.map_err(|error| failure(error.into()))?;
        let token = credentials.access_token().await.map_err(|error| failure(error.into()))?;
        Ok(Arc::new(GcpCredential { bearer: token.token }))
    }
}

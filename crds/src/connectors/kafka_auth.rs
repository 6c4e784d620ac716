//! How a job logs in to Kafka, where a fixed password will not do.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Faults, Scalar, fields};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KafkaAuth {
    /// OAUTHBEARER, with tokens from a server or a file.
    Oauth(OAuth),
    /// Amazon MSK's IAM, with the credentials of the AWS_* environment variables.
    AwsMskIam(AwsMskIam),
    /// Google's Managed Service for Apache Kafka, with the application default credentials.
    Google(GoogleAuth),
    /// A file that holds sasl.password. It is read at each login, so a mounted Secret can rotate it.
    PasswordFile(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OAuth {
    /// The endpoint that gives tokens for client credentials.
    pub token_url: Option<String>,
    /// The client's id.
    pub client_id: Option<String>,
    /// The client's secret, as in ${SECRET}.
    pub client_secret: Option<String>,
    /// In place of clientSecret: a file that holds it, which a mounted Secret can rotate.
    pub client_secret_file: Option<String>,
    /// The scopes to ask for, with spaces between them.
    pub scope: Option<String>,
    /// In place of all those: a file that holds a token, and that something else renews.
    pub token_file: Option<String>,
    /// SASL extensions to send with the token, such as Confluent Cloud's logicalCluster and identityPoolId.
    #[serde(default)]
    pub extensions: BTreeMap<String, Scalar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsMskIam {
    /// The cluster's region, such as eu-west-1.
    pub region: String,
    /// Whether the node's metadata service may be asked for credentials. Default: false.
    #[serde(default)]
    pub ambient_credentials: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct GoogleAuth {
    /// The e-mail address of the account. Default: the one that the credentials name.
    pub principal: Option<String>,
}

impl KafkaAuth {
    /// `path` is as in `spec.sources[0].kafka.auth`.
    pub(super) fn check(&self, path: &str, faults: &mut Faults) {
        match self {
            Self::Oauth(oauth) => oauth.check(&format!("{path}.oauth"), faults),
            Self::AwsMskIam(AwsMskIam { region, .. }) => {
                let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
                if fields::is_known(region) && (region.is_empty() || !region.chars().all(is_allowed)) {
                    faults.add(format!("{path}.awsMskIam.region"), "must be a region such as eu-west-1");
                }
            }
            Self::PasswordFile(file) if file.is_empty() => {
                faults.add(format!("{path}.passwordFile"), "is empty; name a file");
            }
            Self::Google(_) | Self::PasswordFile(_) => {}
        }
    }
}

impl OAuth {
    fn check(&self, path: &str, faults: &mut Faults) {
        for (name, value) in &self.extensions {
            let path = format!("{path}.extensions.{name}");
            if name.is_empty() || name == "auth" || !name.chars().all(|c| c.is_ascii_alphabetic()) {
                faults.add(path, "is not an extension's name; use letters alone");
            } else if !value.0.chars().all(|c| c == ' ' || c.is_ascii_graphic()) {
                faults.add(path, "must be printable ASCII");
            }
        }
        let of_client = [
            ("tokenUrl", &self.token_url),
            ("clientId", &self.client_id),
            ("clientSecret", &self.client_secret),
            ("clientSecretFile", &self.client_secret_file),
            ("scope", &self.scope),
        ];
        if self.token_file.is_some() {
            for (field, _) in of_client.iter().filter(|(_, value)| value.is_some()) {
                faults.add(format!("{path}.{field}"), "has no effect beside tokenFile; keep one");
            }
            return;
        }
        match &self.token_url {
            None => return faults.add(path, "needs tokenUrl, clientId and clientSecret, or else tokenFile"),
            Some(url) if !fields::is_url(url, &["http", "https"]) => {
                faults.add(format!("{path}.tokenUrl"), "must be an http:// or https:// URL");
            }
            Some(_) => {}
        }
        if self.client_id.is_none() {
            faults.add(format!("{path}.clientId"), "is required with tokenUrl; add it");
        }
        if self.client_secret.is_some() == self.client_secret_file.is_some() {
            faults.add(format!("{path}.clientSecret"), "set either this or clientSecretFile");
        }
    }
}

//! A client of Iceberg's REST catalog, for one table.

use percent_encoding::utf8_percent_encode;
use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use weir_crds::{IcebergSink, Scalar};
use weir_protocol::{
    Error, Result, Timestamp, http,
    oauth::{self, Token},
    refused, unavailable,
};

use super::properties::{self, CREDENTIAL, OAUTH_PARAMETERS, PREFIX, Properties, TOKEN, TOKEN_URL, WAREHOUSE};
use crate::lakehouse::partitions::ESCAPED;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);
const LARGEST_ANSWER_MIB: usize = 128;
const LONGEST_MESSAGE: usize = 400;

pub(super) struct Catalog {
    client: Client,
    /// Up to and with `/v1`.
    url: String,
    namespace: Vec<String>,
    name: String,
    /// The manifest's.
    pub properties: Properties,
    /// Those between the catalog's defaults and its overrides.
    configured: OnceCell<Properties>,
    token: Mutex<Option<Token>>,
}

struct Answer {
    status: StatusCode,
    body: Value,
}

impl Answer {
    /// `way_out` is for a request that is wrong in itself.
    fn error(&self, way_out: &str) -> Error {
        let message: String =
            self.body["error"]["message"].as_str().unwrap_or_default().chars().take(LONGEST_MESSAGE).collect();
        let cause = format!("the catalog answered {} {message}", self.status);
        let cause = cause.trim_end();
        match self.status.as_u16() {
            408 | 429 | 500.. => Error::unavailable(cause),
            401 | 403 | 419 => refused!("{cause}; check the token or the credential in properties, and its rights"),
            _ => refused!("{cause}; {way_out}"),
        }
    }

    /// Unless it is a success, or one of these.
    fn expect(self, others: &[StatusCode]) -> Result<Self> {
        if self.status.is_success() || others.contains(&self.status) {
            return Ok(self);
        }
        Err(self.error("check catalog, table and the property warehouse"))
    }
}

/// The strings of a JSON object.
pub(super) fn texts(object: &Value) -> impl Iterator<Item = (String, Scalar)> {
    let entries = object.as_object().into_iter().flatten();
    entries.filter_map(|(name, value)| Some((name.clone(), Scalar(value.as_str()?.to_owned()))))
}

fn escape(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

impl Catalog {
    /// Connects to nothing yet.
    pub fn new(settings: &IcebergSink) -> Result<Self> {
        let mut namespace: Vec<String> = settings.table.split('.').map(str::to_owned).collect();
        let name = namespace.pop().unwrap_or_default();
        Ok(Self {
            client: http::client()?,
            url: format!("{}/v1", settings.catalog.trim_end_matches('/').trim_end_matches("/v1")),
            namespace,
            name,
            properties: settings.properties.clone(),
            configured: OnceCell::new(),
            token: Mutex::new(None),
        })
    }

    fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(|value| value.0.trim())
    }

    async fn bearer(&self) -> Result<Option<String>> {
        let Some(credential) = self.property(CREDENTIAL) else { return Ok(self.property(TOKEN).map(str::to_owned)) };
        let mut token = self.token.lock().await;
        if token.as_ref().is_none_or(|token| token.renew_at <= Timestamp::now()) {
            let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
            let mut form = vec![("grant_type", "client_credentials"), ("client_secret", secret)];
            form.extend(id.map(|id| ("client_id", id)));
            let parameter = |name| Some((name, self.property(name).or((name == "scope").then_some("catalog"))?));
            form.extend(OAUTH_PARAMETERS.into_iter().filter_map(parameter));
            let url = self.property(TOKEN_URL).map_or_else(|| format!("{}/oauth/tokens", self.url), str::to_owned);
            *token = Some(oauth::request_token(self.client.post(url).timeout(TIMEOUT).form(&form), secret).await?);
        }
        Ok(token.as_ref().map(|token| token.text.clone()))
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer> {
        let answer = self.send_once(method.clone(), path, body).await?;
        // A token may be revoked before its time.
        if matches!(answer.status.as_u16(), 401 | 419) && self.token.lock().await.take().is_some() {
            return self.send_once(method, path, body).await;
        }
        Ok(answer)
    }

    async fn send_once(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer> {
        let url = format!("{}/{path}", self.url);
        let mut request =
            self.client.request(method, url).timeout(TIMEOUT).headers(properties::headers(&self.properties)?);
        if let Some(token) = self.bearer().await? {
            request = request.bearer_auth(token);
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        let exchange = async {
            let mut response = request.send().await.map_err(http::failure)?;
            let body = http::read_body(&mut response, LARGEST_ANSWER_MIB).await?;
            Ok(Answer { status: response.status(), body: serde_json::from_slice(&body).unwrap_or_default() })
        };
        exchange.await.map_err(|error: Error| error.within("the catalog is unreachable"))
    }

    pub async fn configuration(&self) -> Result<&Properties> {
        let ask = || async {
            let query = self.property(WAREHOUSE).map(|name| format!("?warehouse={}", escape(name))).unwrap_or_default();
            let Answer { body, .. } = self.send(Method::GET, &format!("config{query}"), None).await?.expect(&[])?;
            if !body.is_object() {
                return Err(refused!("the answer at catalog is not a REST catalog's; check that URL"));
            }
            Ok(texts(&body["defaults"]).chain(self.properties.clone()).chain(texts(&body["overrides"])).collect())
        };
        self.configured.get_or_try_init(ask).await
    }

    /// The paths of all namespaces, of the table's, and of the table.
    async fn paths(&self) -> Result<[String; 3]> {
        let configuration = self.configuration().await?;
        let setting =
            |name: &str| configuration.get(name).map(|value| value.0.as_str()).filter(|value| !value.is_empty());
        let all = setting(PREFIX)
            .map_or("namespaces".to_owned(), |prefix| format!("{}/namespaces", prefix.trim_matches('/')));
        let levels: Vec<String> = self.namespace.iter().map(|level| escape(level)).collect();
        let namespace = format!("{all}/{}", levels.join(setting("namespace-separator").unwrap_or("%1F")));
        let table = format!("{namespace}/tables/{}", escape(&self.name));
        Ok([all, namespace, table])
    }

    /// The table's metadata, with the configuration that goes with it.
    pub async fn load(&self) -> Result<Option<Value>> {
        let [_, _, table] = self.paths().await?;
        let answer = self.send(Method::GET, &table, None).await?;
        // A proxy in front of a catalog that is down may answer 404 too.
        match answer.status {
            StatusCode::NOT_FOUND if answer.body["error"].is_object() => Ok(None),
            StatusCode::NOT_FOUND => Err(unavailable!("something other than the catalog answered 404")),
            _ => Some(answer.expect(&[])?.body)
                .filter(|body| body["metadata"].is_object())
                .map(Some)
                .ok_or_else(|| unavailable!("the catalog's answer has no metadata")),
        }
    }

    /// Creates the namespace too. That either exists is no error.
    pub async fn create(&self, mut table: Value) -> Result<()> {
        let [all, namespace, _] = self.paths().await?;
        if self.send(Method::GET, &namespace, None).await?.status == StatusCode::NOT_FOUND {
            for depth in 1..=self.namespace.len() {
                let level = json!({"namespace": self.namespace[..depth], "properties": {}});
                let answer = self.send(Method::POST, &all, Some(&level)).await?;
                // There may be no right to create a parent that exists.
                if depth == self.namespace.len() {
                    answer.expect(&[StatusCode::CONFLICT])?;
                }
            }
        }
        table["name"] = json!(self.name);
        self.send(Method::POST, &format!("{namespace}/tables"), Some(&table))
            .await?
            .expect(&[StatusCode::CONFLICT])
            .map(drop)
    }

    /// That a requirement fails, or the table has gone, is no error.
    pub async fn update(&self, requirements: Vec<Value>, updates: Vec<Value>) -> Result<()> {
        let [_, _, table] = self.paths().await?;
        let identifier = json!({"namespace": self.namespace, "name": self.name});
        let request = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        let answer = self.send(Method::POST, &table, Some(&request)).await?;
        if answer.status == StatusCode::BAD_REQUEST {
            return Err(answer.error("change the stream or the table"));
        }
        answer.expect(&[StatusCode::CONFLICT, StatusCode::NOT_FOUND]).map(drop)
    }
}

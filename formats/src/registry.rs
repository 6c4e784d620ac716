//! A schema registry with Confluent's API, and its framing of messages.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use reqwest::{Client, StatusCode, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use weir_protocol::{Error, Result, Trouble, Troubles, bad_row, chain, http, refused, unavailable};

const MOST_SCHEMAS: usize = 1_000;
const MOST_REFERENCES: usize = 1_000;
const LARGEST_ANSWER_MIB: usize = 4;

/// The registry's names for the kinds of schema.
pub(crate) const AVRO: &str = "AVRO";
pub(crate) const JSON: &str = "JSON";
pub(crate) const PROTOBUF: &str = "PROTOBUF";

/// Its calls wait out a registry that is down.
#[derive(Debug)]
pub(crate) struct Registry {
    url: Url,
    client: Client,
    /// The kind of schema that the job expects.
    kind: &'static str,
}

#[derive(Debug, Default)]
pub(crate) struct Document {
    pub text: String,
    /// All that it depends on, each after the name by which it is imported.
    pub references: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    #[serde(default)]
    id: u32,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    #[serde(default)]
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Identified {
    id: u32,
}

enum Answer<T> {
    Found(T),
    /// The registry itself says so. A wrong URL must not make records bad.
    Absent,
    /// It will not take a schema, for this reason.
    Refusal(String),
}

impl Registry {
    /// Connects to nothing yet.
    pub fn new(url: &str, kind: &'static str) -> Result<Self> {
        let client = Client::builder().user_agent("weir").timeout(Duration::from_secs(10)).build();
        let url = url.parse().map_err(|error| refused!("the registry's URL is not valid: {error}"))?;
        Ok(Self { url, client: client.map_err(|error| Error::local(chain(&error)))?, kind })
    }

    /// The error makes a bad record of each message with this id.
    async fn by_id(&self, id: u32, trouble: &mut Trouble) -> Result<Document> {
        let found = self.get(&["schemas", "ids", &id.to_string()], None, trouble).await;
        let found = found.ok_or_else(|| bad_row!("the registry has no schema {id}"))?;
        self.complete(found, trouble).await.map_err(|cause| bad_row!("its schema {id} {cause}"))
    }

    /// With its kind. It fails at once if the registry is down.
    pub async fn any_by_id(url: &str, id: u32) -> Result<(&'static str, Document)> {
        let registry = Self::new(url, AVRO)?;
        let Answer::<Registered>::Found(found) =
            registry.call(&["schemas", "ids", &id.to_string()], None, None).await?
        else {
            return Err(refused!("the registry has no schema {id}; is it the one that the producers use?"));
        };
        let kind = [PROTOBUF, JSON].into_iter().find(|kind| found.schema_type.as_deref() == Some(kind)).unwrap_or(AVRO);
        let mut trouble = Troubles::default().about("the registry");
        let document = Self { kind, ..registry }.complete(found, &mut trouble).await;
        Ok((kind, document.map_err(|cause| refused!("the schema {id} {cause}"))?))
    }

    /// With its id. `None` for a subject that has no schema.
    pub async fn latest(&self, subject: &str, trouble: &mut Trouble) -> Result<Option<(u32, Document)>> {
        let Some(found) = self.get(&["subjects", subject, "versions", "latest"], None, trouble).await else {
            return Ok(None);
        };
        let id = found.id;
        Ok(Some((id, self.complete(found, trouble).await.map_err(|cause| refused!("its latest schema {cause}"))?)))
    }

    /// Returns its id. It is looked up first, which takes no right to write.
    pub async fn register(&self, subject: &str, text: &str, trouble: &mut Trouble) -> Result<u32> {
        let body = json!({"schema": text, "schemaType": self.kind});
        for path in [&["subjects", subject][..], &["subjects", subject, "versions"]] {
            match trouble.persist(|| self.call(path, None, Some(&body))).await {
                Answer::Found(Identified { id }) => return Ok(id),
                Answer::Absent => {}
                Answer::Refusal(reason) => return Err(refused!("the registry refuses the schema: {reason}")),
            }
        }
        Err(refused!("the registry does not know the subject"))
    }

    /// The error goes on from "the schema".
    async fn complete(&self, found: Registered, trouble: &mut Trouble) -> Result<Document, String> {
        let kind = found.schema_type.as_deref().unwrap_or(AVRO);
        if kind != self.kind {
            return Err(format!("is {kind}, not {}; correct format", self.kind));
        }
        let mut wanted = found.references.unwrap_or_default();
        let mut references = Vec::new();
        while references.len() < MOST_REFERENCES
            && let Some(Reference { name, subject, version }) = wanted.get(references.len()).cloned()
        {
            let path = ["subjects", &subject, "versions", &version.to_string()];
            let mut part = self.get(&path, None, trouble).await;
            // A schema goes on using a version that has been soft-deleted, which the registry shows only when asked.
            if part.is_none() {
                part = self.get(&path, Some("deleted=true"), trouble).await;
            }
            let part =
                part.ok_or_else(|| format!("refers to version {version} of {subject}, which the registry lacks"))?;
            let new = part.references.into_iter().flatten().filter(|reference| !wanted.contains(reference));
            wanted.extend(new.collect::<Vec<_>>());
            references.push((name, part.schema));
        }
        Ok(Document { text: found.schema, references })
    }

    async fn get(&self, path: &[&str], query: Option<&str>, trouble: &mut Trouble) -> Option<Registered> {
        match trouble.persist(|| self.call(path, query, None)).await {
            Answer::Found(found) => Some(found),
            Answer::Absent | Answer::Refusal(_) => None,
        }
    }

    /// With a `body` it is a POST.
    async fn call<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<&str>,
        body: Option<&Value>,
    ) -> Result<Answer<T>> {
        let failure =
            |cause: String| unavailable!("the registry at {}: {cause}", self.url.origin().ascii_serialization());
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| failure("its URL has no path".to_owned()))?.pop_if_empty().extend(path);
        if query.is_some() {
            url.set_query(query);
        }
        let request = match body {
            Some(body) => {
                self.client.post(url).header("content-type", "application/vnd.schemaregistry.v1+json").json(body)
            }
            None => self.client.get(url),
        };
        let mut response = request.send().await.map_err(|error| failure(chain(&error.without_url())))?;
        let answer =
            http::read_body(&mut response, LARGEST_ANSWER_MIB).await.map_err(|error| failure(error.to_string()))?;
        let error = || serde_json::from_slice::<Value>(&answer).unwrap_or_default();
        match response.status() {
            StatusCode::OK => serde_json::from_slice(&answer)
                .map(Answer::Found)
                .map_err(|_| failure("its answer is not a schema".to_owned())),
            StatusCode::NOT_FOUND if matches!(error()["error_code"].as_u64(), Some(40_401..=40_404 | 40_406)) => {
                Ok(Answer::Absent)
            }
            status @ (StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY) if body.is_some() => {
                let reason = error()["message"].as_str().map(|message| message.chars().take(600).collect());
                Ok(Answer::Refusal(reason.unwrap_or_else(|| status.to_string())))
            }
            status => Err(failure(format!("it answered {status} for /{}", path.join("/")))),
        }
    }
}

/// A registry, and what a decoder has made of the schemas that it has met there.
#[derive(Debug)]
pub(crate) struct Catalog<T> {
    registry: Registry,
    /// An id that is unknown is not kept, since it may yet be registered.
    known: Mutex<HashMap<u32, Arc<T>>>,
}

/// The schemas of one block's messages, by id, or why there is none.
pub(crate) struct ById<T>(BTreeMap<u32, Result<Arc<T>>>);

impl<T> Catalog<T> {
    pub fn new(url: &str, kind: &'static str) -> Result<Self> {
        Ok(Self { registry: Registry::new(url, kind)?, known: Mutex::default() })
    }

    pub async fn look_up(
        &self,
        messages: impl Iterator<Item = &[u8]>,
        trouble: &mut Trouble,
        parse: impl Fn(&Document) -> Result<T>,
    ) -> ById<T> {
        let mut found = BTreeMap::new();
        for (id, _) in messages.filter_map(unframe) {
            let Entry::Vacant(entry) = found.entry(id) else { continue };
            let mut known = self.known.lock().await;
            if let Some(parsed) = known.get(&id) {
                entry.insert(Ok(parsed.clone()));
                continue;
            }
            let parsed = self.registry.by_id(id, trouble).await.and_then(|document| parse(&document).map(Arc::new));
            if known.len() >= MOST_SCHEMAS {
                known.clear();
            }
            known.extend(entry.insert(parsed).iter().map(|parsed| (id, parsed.clone())));
        }
        ById(found)
    }
}

impl<T> ById<T> {
    /// The message's schema, and what follows its id.
    #[inline]
    pub fn of<'a>(&self, message: &'a [u8]) -> Result<(&T, &'a [u8])> {
        let unframed = || bad_row!("it does not begin with a zero byte and a schema id, as Confluent's framing does");
        let (id, rest) = unframe(message).ok_or_else(unframed)?;
        match self.0.get(&id) {
            Some(Ok(schema)) => Ok((schema, rest)),
            Some(Err(error)) => Err(error.clone()),
            None => Err(bad_row!("its schema was not looked up")),
        }
    }
}

/// The schema id and the rest of a message with Confluent's framing.
#[inline]
pub(crate) fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}

/// Confluent's JSON Schema serializer frames its messages too. No JSON begins with a zero byte.
#[inline]
pub(crate) fn unframe_json(message: &[u8]) -> &[u8] {
    unframe(message).map(|(_, json)| json).filter(|json| json.starts_with(b"{")).unwrap_or(message)
}

pub(crate) fn frame(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes()].concat()
}

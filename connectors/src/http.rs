//! POSTs rows to a URL. A request is tried until it is accepted or its records are refused for good.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::{Array, BinaryArray},
        datatypes::Schema,
    },
    execution::SendableRecordBatchStream,
};
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use reqwest::{
    Client, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
};
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{Faults, HttpBody, HttpSink, SinkFormat};
use weir_formats::encode;
use weir_protocol::{Backoff, Error, Result, chain, refused, unavailable};

use crate::{
    kind::SinkKind,
    sink::{Sink, SinkContext, SinkReceipt, WritePosition},
};

/// The longest that a server's `Retry-After` is obeyed for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const LARGEST_ANSWER: usize = 16 << 20;
/// Of an answer that refuses a record.
const SHOWN_CHARACTERS: usize = 2_000;

impl SinkKind for HttpSink {
    fn reach<'a>(&'a self, _: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            // Any request could be taken for data, so only the connection is tried, unless a proxy would make it.
            let url: Url = self.url.parse().map_err(|error| refused!("the URL is not valid: {error}"))?;
            let proxies = [format!("{}_proxy", url.scheme()), "all_proxy".to_owned()];
            if std::env::vars_os().any(|(name, _)| proxies.iter().any(|proxy| name.eq_ignore_ascii_case(proxy))) {
                return Ok(());
            }
            let address =
                format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(80));
            let connected = tokio::net::TcpStream::connect(address).await;
            connected.map(drop).map_err(|error| unavailable!("{}: {error}", url.origin().ascii_serialization()))
        })
    }

    fn open(&self, sink: &weir_crds::Sink, context: SinkContext, _: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Http::new(context, self, sink.format.unwrap_or_default())?))
    }

    fn key(&self) -> &[String] {
        &[]
    }

    fn roll_policy(&self, _: &weir_crds::Sink) -> Option<RollPolicy> {
        None
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        for (name, value) in &self.headers {
            if let Err(error) = header(name, &value.0) {
                faults.add(format!("{path}.headers.{name}"), error.to_string());
            }
        }
    }
}

fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue)> {
    let name =
        HeaderName::try_from(name).map_err(|_| refused!("is not a header's name; use letters, digits and dashes"))?;
    if ["content-length", "transfer-encoding"].contains(&name.as_str()) {
        return Err(refused!("is set by weir; remove it"));
    }
    let mut value =
        HeaderValue::try_from(value).map_err(|_| refused!("holds a line break or a control character; remove it"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

struct Http {
    context: SinkContext,
    settings: HttpSink,
    format: SinkFormat,
    client: Client,
    url: Url,
    /// Shared by the partitions that this reader writes.
    in_flight: Semaphore,
    /// The earliest time for the next request, under `maxRequestsPerSecond`.
    next_request: Mutex<Instant>,
}

enum Answer {
    Accepted,
    /// The records themselves are at fault.
    Refused(String),
    Retry {
        cause: String,
        after: Option<Duration>,
    },
}

impl Http {
    pub fn new(context: SinkContext, settings: &HttpSink, format: SinkFormat) -> Result<Self> {
        let content_type = match (format, settings.body) {
            (SinkFormat::Text, _) => "text/plain; charset=utf-8",
            (_, HttpBody::Lines) => "application/x-ndjson",
            _ => "application/json",
        };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
        for (name, value) in &settings.headers {
            let (name, value) = header(name, &value.0).map_err(|problem| refused!("the header {name} {problem}"))?;
            headers.insert(name, value);
        }
        // A redirect would turn the POST into a GET, and its answer would pass for delivery.
        let client = Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = client.user_agent("weir").default_headers(headers).timeout(settings.timeout.0).build();
        Ok(Self {
            client: client.map_err(|error| Error::refused(chain(&error)))?,
            url: settings.url.parse().map_err(|error| refused!("the URL is not valid: {error}"))?,
            in_flight: Semaphore::new(settings.concurrency as usize),
            next_request: Mutex::new(Instant::now()),
            settings: settings.clone(),
            context,
            format,
        })
    }

    /// The rest of a URL may hold a secret.
    fn server(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Delivers the records, and returns how many were refused. Halving a refused request finds those to blame.
    async fn deliver(&self, records: BinaryArray, readers: usize) -> Result<u64> {
        let mut pending = vec![records];
        let mut rejected = 0;
        while let Some(records) = pending.pop() {
            let Some(answer) = self.post_until_answered(&records, readers).await else { continue };
            if let half @ 1.. = records.len() / 2 {
                pending.extend([records.slice(half, records.len() - half), records.slice(0, half)]);
            } else {
                let reason = format!("{} answered {answer}", self.server());
                self.context.reject(None, records.value(0), &reason)?;
                rejected += 1;
            }
        }
        Ok(rejected)
    }

    /// Returns the answer with which the records were refused, if they were.
    async fn post_until_answered(&self, records: &BinaryArray, readers: usize) -> Option<String> {
        let body = bytes::Bytes::from(body(records, self.settings.body));
        let _permit = self.in_flight.acquire().await;
        let mut trouble = self.context.trouble();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            self.pace(readers).await;
            let refusal = match trouble.watch(self.post(body.clone())).await {
                Answer::Accepted => None,
                Answer::Refused(answer) => Some(answer),
                Answer::Retry { cause, after } => {
                    trouble.raise(format_args!("{}: {cause}", self.server()));
                    tokio::time::sleep(backoff.delay().max(after.unwrap_or_default())).await;
                    continue;
                }
            };
            trouble.clear();
            return refusal;
        }
    }

    async fn pace(&self, readers: usize) {
        let Some(rate) = self.settings.max_requests_per_second else { return };
        let position = {
            let mut next = self.next_request.lock();
            let position = (*next).max(Instant::now());
            *next = position + Duration::from_secs_f64(readers as f64 / rate);
            position
        };
        tokio::time::sleep_until(position).await;
    }

    async fn post(&self, body: bytes::Bytes) -> Answer {
        let mut response = match self.client.post(self.url.clone()).body(body).send().await {
            Ok(response) => response,
            Err(error) => return Answer::Retry { cause: chain(&error.without_url()), after: None },
        };
        // A connection goes back to the pool only once its answer has been read.
        let mut answer = Vec::new();
        while let Ok(Some(chunk)) = response.chunk().await {
            answer.extend(chunk.iter().take(LARGEST_ANSWER - answer.len()));
        }
        let refused = |status| {
            let text = String::from_utf8_lossy(&answer);
            let text = self.context.secrets.redact(text.trim());
            let shown: String =
                text.chars().take(SHOWN_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }).collect();
            Answer::Refused(if shown.is_empty() { format!("{status}") } else { format!("{status}: {shown}") })
        };
        match response.status() {
            status if status.is_success() => {
                match self.settings.error_field.as_deref().map(|field| has_errors(&answer, field)) {
                    None | Some(Some(false)) => Answer::Accepted,
                    Some(Some(true)) => refused(status),
                    Some(None) => Answer::Retry {
                        cause: format!("it answered {status}, with no JSON to find errorField in"),
                        after: None,
                    },
                }
            }
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => {
                refused(status)
            }
            // A wrong URL or password is not the records' fault, so skipping them would lose good data.
            status => {
                let after = response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
                Answer::Retry { cause: format!("it answered {status}"), after }
            }
        }
    }
}

#[async_trait]
impl Sink for Http {
    async fn write(&self, rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let size = if self.settings.body == HttpBody::Object { 1 } else { self.settings.max_records as usize };
        let mut unprintable = 0;
        let rows = rows
            .map_err(Error::from)
            .and_then(|batch| std::future::ready(self.context.printable(batch, &mut unprintable)));
        let requests = rows.and_then(|batch| {
            let split = move |records: BinaryArray| {
                let starts = (0..records.len()).step_by(size);
                stream::iter(starts).map(move |start| Ok(records.slice(start, size.min(records.len() - start))))
            };
            std::future::ready(
                encode::records(self.format, &batch).map(split).map_err(|error| self.context.error(error)),
            )
        });
        let deliveries = requests.try_flatten().map_ok(|records: BinaryArray| async move {
            Ok::<_, Error>((records.len() as u64, self.deliver(records, position.readers).await?))
        });
        let mut deliveries = deliveries.try_buffer_unordered(self.settings.concurrency as usize).boxed();
        let mut receipt = SinkReceipt::default();
        while let Some((records, rejected)) = deliveries.try_next().await? {
            receipt.written += records - rejected;
            receipt.rejected += rejected;
        }
        drop(deliveries);
        receipt.rejected += unprintable;
        Ok(receipt)
    }
}

fn body(records: &BinaryArray, shape: HttpBody) -> Vec<u8> {
    match shape {
        HttpBody::Lines => encode::lines(records),
        HttpBody::Object => records.value(0).to_vec(),
        HttpBody::Array => [&b"["[..], &records.iter().flatten().collect::<Vec<_>>().join(&b','), b"]"].concat(),
    }
}

/// `None` for an answer that does not tell.
fn has_errors(answer: &[u8], field: &str) -> Option<bool> {
    if answer.trim_ascii().is_empty() {
        return Some(false);
    }
    Some(match serde_json::from_slice::<Value>(answer).ok()?.pointer(field).unwrap_or_default() {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(count) => count.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    })
}

/// Seconds, or an HTTP date.
fn retry_after(value: &str) -> Option<Duration> {
    let until_date = || (chrono::DateTime::parse_from_rfc2822(value).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(until_date).map(|wait| wait.min(LONGEST_RETRY_AFTER))
}

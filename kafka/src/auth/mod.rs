//! Tokens for the mechanism OAUTHBEARER. A process has one cache for each way to get them, which all clients share.

mod aws;
mod google;
mod librdkafka;
mod oauth;

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use weir_crds::KafkaAuth;
use weir_protocol::{Error, Millis, Result, Timestamp, oauth::Token, refused, unavailable};

pub(crate) use self::librdkafka::supply_tokens;

const PATIENCE: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Millis = Millis::seconds(1);
/// A broker that refuses every token must not have the token server flooded.
const BETWEEN_DOUBTS: Millis = Millis::seconds(10);

/// Both clients ask from threads that may block, and some credentials renew themselves in a task.
static RUNTIME: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build());

type Fetch = Box<dyn Fn() -> Pin<Box<dyn Future<Output = Result<Token>> + Send>> + Send + Sync>;

pub(crate) struct Tokens {
    pub extensions: BTreeMap<String, String>,
    fetch: Fetch,
    /// Locked during a fetch, so that there is only one.
    cache: Mutex<Cache>,
    /// Why there is no token.
    failure: Mutex<Option<String>>,
    is_doubted: AtomicBool,
}

impl Tokens {
    /// `None` for a way to log in that has no tokens.
    pub fn shared(auth: &KafkaAuth) -> Option<Arc<Self>> {
        static ALL: Mutex<Vec<(KafkaAuth, Arc<Tokens>)>> = Mutex::new(Vec::new());
        let mut all = ALL.lock();
        if let Some((_, tokens)) = all.iter().find(|(known, _)| known == auth) {
            return Some(tokens.clone());
        }
        let mut extensions = BTreeMap::new();
        let fetch = match auth {
            KafkaAuth::Oauth(settings) => {
                extensions.extend(settings.extensions.iter().map(|(name, value)| (name.clone(), value.0.clone())));
                fetching(settings.clone(), oauth::token)
            }
            KafkaAuth::AwsMskIam(settings) => fetching(aws::Signer::new(settings), aws::token),
            KafkaAuth::Google(settings) => fetching(google::Account::new(settings), google::token),
            KafkaAuth::PasswordFile(_) => return None,
        };
        let (cache, failure, is_doubted) = Default::default();
        let tokens = Arc::new(Self { extensions, fetch, cache, failure, is_doubted });
        all.push((auth.clone(), tokens.clone()));
        Some(tokens)
    }

    /// It blocks while it fetches.
    pub fn get(&self) -> Result<Token> {
        let mut cache = self.cache.lock();
        let is_doubted = self.is_doubted.swap(false, Ordering::Relaxed);
        let token = cache.get(Timestamp::now, is_doubted, || self.fetch_now());
        *self.failure.lock() = token.as_ref().err().map(Error::to_string);
        token
    }

    /// A broker has refused a login, perhaps since the token was revoked.
    pub fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    fn fetch_now(&self) -> Result<Token> {
        let runtime = RUNTIME.as_ref().map_err(Error::local)?;
        let (sender, answer) = mpsc::channel();
        let fetch = (self.fetch)();
        let task = runtime.spawn(async move { sender.send(fetch.await).ok() });
        let token = answer.recv_timeout(PATIENCE).inspect_err(|_| task.abort());
        let token = token.map_err(|_| unavailable!("no token has come in {} s", PATIENCE.as_secs()))??;
        // RFC 6750's syntax, which also keeps a token from ending the message that carries it.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        if token.text.is_empty() || !token.text.bytes().all(is_allowed) {
            return Err(unavailable!("the token is empty, or has characters that no bearer token may have"));
        }
        Ok(token)
    }
}

fn fetching<S: Send + Sync + 'static, F: Future<Output = Result<Token>> + Send + 'static>(
    source: S,
    token: fn(Arc<S>) -> F,
) -> Fetch {
    let source = Arc::new(source);
    Box::new(move || Box::pin(token(source.clone())))
}

#[derive(Default)]
struct Cache {
    token: Option<Token>,
    /// When the last fetch ended, and why it failed.
    last_try: Option<(Timestamp, Option<Error>)>,
}

impl Cache {
    /// A token that cannot be renewed serves until it expires.
    fn get(
        &mut self,
        clock: impl Fn() -> Timestamp,
        is_doubted: bool,
        fetch: impl FnOnce() -> Result<Token>,
    ) -> Result<Token> {
        let now = clock();
        let has_waited = |pause| self.last_try.as_ref().is_none_or(|(at, _)| !(*at..*at + pause).contains(&now));
        let is_due = self.token.as_ref().is_none_or(|token| now >= token.renew_at);
        if is_due && has_waited(BETWEEN_TRIES) || is_doubted && has_waited(BETWEEN_DOUBTS) {
            let failure = fetch().map(|token| self.token = Some(token)).err();
            self.last_try = Some((clock(), failure));
        }
        let failure = || self.last_try.as_ref().and_then(|(_, failure)| failure.clone());
        let token = self.token.clone().filter(|token| clock() < token.expires);
        token.ok_or_else(|| {
            failure().unwrap_or_else(|| unavailable!("the token has expired; renew it, or check the clock"))
        })
    }
}

/// Without the line break that a Secret which was made from a file ends in.
pub(crate) fn read_secret(file: &str) -> Result<String> {
    let text = std::fs::read_to_string(file).map_err(|error| refused!("cannot read {file}: {error}"))?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(text: &str, issued_s: i64) -> Result<Token> {
        let at = |seconds: i64| Timestamp((issued_s + seconds) * 1_000);
        Ok(Token { text: text.to_owned(), expires: at(100), renew_at: at(50) })
    }

    #[test]
    fn a_token_is_renewed_early_and_outlasts_its_server() {
        let mut cache = Cache::default();
        let down = || Err(unavailable!("down"));
        for (now_s, is_doubted, fetched, expected) in [
            (0, false, down(), Err("down")),
            (0, false, token("too soon", 0), Err("down")),
            (1, false, token("a", 1), Ok("a")),
            (5, true, token("too soon", 5), Ok("a")),
            (50, false, token("too soon", 50), Ok("a")),
            (51, false, down(), Ok("a")),
            (101, false, down(), Err("down")),
            (102, false, token("b", 102), Ok("b")),
            (112, true, token("c", 112), Ok("c")),
        ] {
            let got = cache.get(|| Timestamp(now_s * 1_000), is_doubted, || fetched);
            let got = got.map(|token| token.text).map_err(|error| error.to_string());
            assert_eq!(got.as_deref().map_err(String::as_str), expected, "at {now_s} s");
        }
    }
}

//! What must not be shown of a job. Messages do not quote secrets, but a server or a program may echo one.

use std::{borrow::Cow, cmp::Reverse, fmt};

use serde_json::Value;

use crate::fields::url_of_each_host;

/// Replacing a shorter text would garble messages, and show where it matched.
const SHORTEST: usize = 6;
/// The value of a property, option or header is a secret if its name holds one of these.
const TELLTALES: [&str; 7] = ["password", "secret", "token", "authorization", "_key", "-key", "key.pem"];
const HIDDEN: &str = "<hidden>";

/// Each secret with what stands for it, longest first.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

impl Secrets {
    pub(crate) fn add(&mut self, secret: &str, stand_in: &str) {
        // A Secret that was made from a file ends in a line break, which an echo may lack.
        let secret = secret.trim();
        if secret.len() < SHORTEST || secret.starts_with("${") {
            return;
        }
        let quoted = Value::from(secret).to_string();
        for form in [secret, &quoted[1..quoted.len() - 1]] {
            if self.0.iter().all(|(known, _)| known != form) {
                self.0.push((form.to_owned(), stand_in.to_owned()));
            }
        }
        self.0.sort_by_key(|(secret, _)| Reverse(secret.len()));
    }

    /// Adds the passwords of URLs, and the values of settings whose names give them away.
    pub(crate) fn find_in(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                if let Some(password) =
                    url::Url::parse(&url_of_each_host(text)[0]).ok().as_ref().and_then(url::Url::password)
                {
                    self.add(password, HIDDEN);
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.find_in(item)),
            Value::Object(fields) => {
                let settings =
                    ["properties", "options", "headers"].iter().filter_map(|map| fields.get(*map)?.as_object());
                for (name, setting) in settings.flatten() {
                    if TELLTALES.iter().any(|telltale| name.to_lowercase().contains(telltale)) {
                        let text = setting.as_str().unwrap_or_default();
                        let secret = match text.split_once(' ') {
                            Some((_, token)) if name.eq_ignore_ascii_case("authorization") => token,
                            _ => text,
                        };
                        self.add(secret, HIDDEN);
                    }
                    // Iceberg's is a secret, perhaps after a client's id.
                    if let ("credential", Some(text)) = (name.as_str(), setting.as_str()) {
                        self.add(text.split_once(':').map_or(text, |(_, secret)| secret), HIDDEN);
                    }
                }
                self.add(fields.get("clientSecret").and_then(Value::as_str).unwrap_or_default(), HIDDEN);
                fields.values().for_each(|field| self.find_in(field));
            }
            _ => {}
        }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(Cow::Borrowed(text), |text, (secret, stand_in)| match text.contains(secret) {
            true => Cow::Owned(text.replace(secret, stand_in)),
            false => text,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_replaced_as_they_stand_and_as_json_quotes_them() {
        let mut secrets = Secrets::default();
        secrets.add("pass\"word\n", "${A}");
        secrets.add("9092", "${PORT}");
        secrets.find_in(&json!([
            {"url": "postgres://me:hunter22@host/db", "key": "column"},
            {"url": "postgres://me:hunter33@a:1,b:2/db", "oauth": {"clientSecret": "mnopqr"}},
            {"headers": {"Authorization": "Bearer abcdef", "X-Api-Key": "ghijkl", "Accept": "text/plain"}},
        ]));
        assert_eq!(
            secrets.redact(r#"pass"word pass\"word 9092 hunter22 column abcdef ghijkl text/plain hunter33 mnopqr"#),
            "${A} ${A} 9092 <hidden> column <hidden> <hidden> text/plain <hidden> <hidden>"
        );
    }
}

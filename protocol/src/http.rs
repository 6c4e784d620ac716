//! What the clients of registries, catalogs and token servers share.

use reqwest::{Client, Response, redirect::Policy};

use crate::{Error, Result, chain};

/// It follows no redirect, which could hand credentials to another server.
pub fn client() -> Result<Client> {
    Client::builder().user_agent("weir").redirect(Policy::none()).build().map_err(|error| Error::local(chain(&error)))
}

/// Without the URL, which may hold a secret.
pub fn failure(error: reqwest::Error) -> Error {
    Error::unavailable(chain(&error.without_url()))
}

pub async fn read_body(response: &mut Response, most_mebibytes: usize) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        body.extend_from_slice(&chunk);
        if body.len() > most_mebibytes << 20 {
            return Err(Error::unavailable(format!("the answer is larger than {most_mebibytes} MiB")));
        }
    }
    Ok(body)
}

//! Looks things up in Pub/Sub's REST interface, for which the subscriber's client has no calls.

use std::time::Duration;

use google_cloud_auth::credentials::{CacheableResource, Credentials};
use reqwest::{Client, Response, Url};
use weir_protocol::{Error, Result, chain, refused};

pub(super) struct Rest {
    endpoint: Url,
    client: Client,
}

impl Rest {
    pub fn new(endpoint: &str) -> Result<Self> {
        let client = Client::builder().user_agent("weir").timeout(Duration::from_secs(10)).build();
        Ok(Self {
            endpoint: endpoint.parse().map_err(|error| refused!("the endpoint is not valid: {error}"))?,
            client: client.map_err(|error| Error::local(chain(&error)))?,
        })
    }

    /// `name` is as in `projects/a/schemas/b`.
    pub async fn get(&self, name: &str, query: &[(&str, &str)], credentials: &Credentials) -> Result<Response> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .map_err(|()| refused!("the endpoint has no path"))?
            .pop_if_empty()
            .push("v1")
            .extend(name.split('/'));
        let mut request = self.client.get(url).query(query);
        let headers =
            credentials.headers(Default::default()).await.map_err(|error| Error::unavailable(chain(&error)))?;
        if let CacheableResource::New { data, .. } = headers {
            request = request.headers(data);
        }
        request.send().await.map_err(failure)
    }
}

pub(super) fn failure(error: reqwest::Error) -> Error {
    Error::unavailable(chain(&error.without_url()))
}

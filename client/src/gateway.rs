//! One gateway: its address, and what its answers and failures mean.

use std::{fmt, net::IpAddr, sync::Arc};

use hexhail_protocol::Problem;
use reqwest::{RequestBuilder, Response, StatusCode, Url, header::HeaderMap};
use serde::de::DeserializeOwned;

use crate::{
    Error,
    error::{bad_token, root_cause},
    quic::Route,
};

/// The largest answer that is read. Settings, with their areas and roads, are the largest.
pub(crate) const ANSWER_BYTES_MAX: usize = hexhail_protocol::codec::FRAME_BYTES_MAX;

pub(crate) struct Gateway {
    /// Its place among the client's gateways.
    pub index: usize,
    url: Url,
    pub route: tokio::sync::Mutex<Option<Arc<Route>>>,
}

impl Gateway {
    pub fn new(index: usize, text: &str) -> Result<Self, Error> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            Error::Setup(format!("a gateway's URL looks like http://127.0.0.1:8080, not {text:?}"))
        })?;
        Ok(Self { index, url, route: Default::default() })
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        let local = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
        self.host().rsplit('.').next() == Some("localhost") || self.host().parse().is_ok_and(local)
    }

    /// `path` below the gateway's URL, which may have a path of its own behind a proxy.
    pub fn url_of(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        url
    }

    pub fn name(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    pub fn unreachable(&self, cause: impl fmt::Display) -> Error {
        Error::Unreachable { gateway: self.name(), cause: cause.to_string() }
    }

    pub fn unexpected(&self, cause: impl fmt::Display) -> Error {
        Error::Unexpected { gateway: self.name(), cause: cause.to_string() }
    }

    /// The head of an answer with a status of success.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let mut response = request.send().await.map_err(|error| self.failed(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(self.refusal(response.status(), &self.read(&mut response).await?))
    }

    /// The whole of an answer with a status of success.
    pub async fn fetch(&self, request: RequestBuilder) -> Result<Answer<'_>, Error> {
        let mut response = self.send(request).await?;
        let body = self.read(&mut response).await?;
        Ok(Answer { from: self, headers: std::mem::take(response.headers_mut()), body })
    }

    async fn read(&self, response: &mut Response) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.failed(&error))? {
            if body.len() + chunk.len() > ANSWER_BYTES_MAX {
                return Err(self.unexpected(format!("it sent over {ANSWER_BYTES_MAX} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    fn failed(&self, error: &reqwest::Error) -> Error {
        if error.is_builder() { bad_token() } else { self.unreachable(root_cause(error)) }
    }

    /// What an answer with a status of failure means.
    pub fn refusal(&self, status: StatusCode, body: &[u8]) -> Error {
        match serde_json::from_slice::<Problem>(body) {
            Ok(problem) => problem.into(),
            // As a load balancer answers when it has no gateway behind it.
            Err(_) if matches!(status.as_u16(), 502..=504) => self.unreachable(status),
            Err(_) => self.unexpected(status),
        }
    }
}

/// An answer with a status of success.
pub(crate) struct Answer<'a> {
    pub from: &'a Gateway,
    pub headers: HeaderMap,
    body: Vec<u8>,
}

impl Answer<'_> {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| self.from.unexpected(error))
    }
}

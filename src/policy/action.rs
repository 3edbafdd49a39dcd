//! What a verdict is given on.

use http::{HeaderMap, Method, request::Parts};

#[derive(Debug, Clone, Copy)]
pub enum Action<'a> {
    /// Bytes that standin does not read.
    Tunnel,
    Request(Request<'a>),
}

impl<'a> Action<'a> {
    pub fn request(head: &'a Parts, tls: bool, websocket: bool) -> Self {
        let (path, query) = (head.uri.path(), head.uri.query());
        Self::Request(Request {
            tls,
            method: &head.method,
            path,
            query,
            headers: &head.headers,
            websocket,
        })
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Request<'a> {
    pub tls: bool,
    pub method: &'a Method,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    pub websocket: bool,
}

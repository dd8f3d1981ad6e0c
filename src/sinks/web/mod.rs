//! What the sinks that speak HTTP share.

mod body;
mod client;
mod options;
mod reply;

pub use body::{Body, Compression};
pub use client::Client;
pub use options::{AuthOptions, Connection, ProxyOptions, RequestOptions, TlsOptions, api_url, parse_url};
pub use reply::Reply;

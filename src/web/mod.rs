//! The HTTP client that sinks and sources share, with its `auth`, `tls`, `proxy` and `request` options.
//!
//! A [`Client`] talks to one server. It adds headers and credentials to a [`Body`], and sends it on a connection from
//! `pool.rs`. `connector.rs` opens those connections, through the proxy that `proxy.rs` has chosen. `reply.rs` reads
//! the response and maps its status, or the lack of one, to a kind of failure. Retries are left to the caller.
//!
//! - Redirects are never followed.
//! - Secrets are read for each request, so that they can be rotated.
//! - Messages show only a URL's scheme, host and port, and secrets that a server echoes are masked
//!   (`url_secrets.rs`).
//! - HTTPS uses HTTP/2 where the server offers it. A connection on which a request got no response is not reused.

mod body;
mod client;
mod connector;
mod options;
mod pool;
mod proxy;
mod reply;
mod url_secrets;

pub use body::{Body, Compression};
pub use client::Client;
pub use options::{ConnectionOptions, WithConnection, api_url, parse_url};
pub use reply::Reply;

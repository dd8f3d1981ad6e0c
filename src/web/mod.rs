//! What the components that speak HTTP share.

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

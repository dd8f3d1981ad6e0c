//! Answers probes and scrapes. No answer waits for the pipeline, which a sink that is down may hold up.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{MetricsSnapshot, TelemetryOptions, metrics};

/// Limit: Open connections to the telemetry port. The oldest is closed.
///
/// Idle connections therefore cannot shut a probe out.
const MAX_CONNECTIONS: usize = 64;
/// Limit: Time that a connection to the telemetry port stays open. It is then closed.
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);
const TEXT: &str = "text/plain; charset=utf-8";

/// Binds the address, and returns a future that serves requests for ever.
pub async fn listen(
    options: TelemetryOptions,
    read: impl Fn() -> MetricsSnapshot + Send + Sync + 'static,
) -> anyhow::Result<impl Future<Output = ()>> {
    let address = options.address;
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("telemetry: cannot listen on {address}"))?;
    tracing::info!("telemetry is at http://{}/metrics", listener.local_addr()?);
    let (read, mut connections, mut oldest_first) =
        (Arc::new(read), JoinSet::new(), std::collections::VecDeque::new());
    Ok(async move {
        loop {
            let (stream, client) = crate::net::accept(&listener, drop).await;
            let read = Arc::clone(&read);
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(answer(&request, may_see_incidents(options, client), &*read))
            });
            let serving = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            oldest_first.push_back(connections.spawn(tokio::time::timeout(LONGEST_CONNECTION, serving)));
            while connections.try_join_next().is_some() {}
            oldest_first.retain(|connection| !connection.is_finished());
            if oldest_first.len() > MAX_CONNECTIONS {
                oldest_first.pop_front().inspect(|connection| connection.abort());
            }
        }
    })
}

fn may_see_incidents(options: TelemetryOptions, client: IpAddr) -> bool {
    options.remote_incidents || client.to_canonical().is_loopback()
}

fn answer<B>(
    request: &Request<B>,
    shows_incidents: bool,
    read: &impl Fn() -> MetricsSnapshot,
) -> Result<Response<String>, Infallible> {
    let (status, content_type, body) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".to_owned())
        }
        "/healthz" => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        "/readyz" if read().is_stopping => (StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n".to_owned()),
        "/readyz" => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        "/metrics" => {
            (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics::exposition(read().samples))
        }
        "/incidents" if !shows_incidents => {
            (StatusCode::FORBIDDEN, TEXT, "ask on loopback, or set `telemetry.remote_incidents`\n".to_owned())
        }
        "/incidents" => {
            (StatusCode::OK, "application/json", format!("[{}]\n", read().open_incidents.join(",")))
        }
        _ => {
            (StatusCode::NOT_FOUND, TEXT, "there are /metrics, /incidents, /healthz and /readyz\n".to_owned())
        }
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, hyper::header::HeaderValue::from_static(content_type));
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_sees_incidents_unless_that_is_changed() {
        for (remote_incidents, client, path, status) in [
            (false, "127.0.0.1", "/incidents", 200),
            (false, "::ffff:127.0.0.1", "/incidents", 200),
            (false, "192.0.2.1", "/incidents", 403),
            (false, "192.0.2.1", "/metrics", 200),
            (true, "192.0.2.1", "/incidents", 200),
        ] {
            let options = TelemetryOptions { address: ([0; 4], 9598).into(), remote_incidents };
            let shows = may_see_incidents(options, client.parse().unwrap());
            let response = answer(&Request::get(path).body(()).unwrap(), shows, &MetricsSnapshot::default);
            assert_eq!(response.unwrap().status(), status, "{client} {path}");
        }
    }
}

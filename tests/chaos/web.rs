//! An HTTP collector, the Loki double or a real Loki, behind a relay that fails on demand.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::ledger::Ledger;
use crate::loki::Reader;
use crate::loki_double::{Limits, Loki};
use crate::receiver::Receiver;
use crate::trial::Destination;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Connections are closed at once.
    Outage,
    TooManyRequests,
    /// The request is stored, and the connection is reset in place of the answer.
    Reset,
    /// The request is neither stored nor answered.
    Hang,
}

enum Backend {
    Http(Receiver),
    LokiDouble(Loki),
    RealLoki(Reader),
}

pub struct Web {
    backend: Backend,
    url: String,
    fault: Arc<watch::Sender<Option<Fault>>>,
    faults: usize,
    _runtime: Runtime,
}

impl Web {
    pub fn http() -> Self {
        let receiver = Receiver::accepting();
        Self::before(receiver.url.clone(), Backend::Http(receiver))
    }

    pub fn loki_double() -> Self {
        let loki = Loki::start(Limits::default());
        Self::before(loki.receiver.url.clone(), Backend::LokiDouble(loki))
    }

    pub fn real_loki() -> Self {
        let url = std::env::var("LOKI_URL").expect("LOKI_URL is not set").trim_end_matches('/').to_owned();
        Self::before(url.clone(), Backend::RealLoki(Reader::new(url)))
    }

    fn before(backend_url: String, backend: Backend) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, fault) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::new(watch::Sender::new(None)));
        let faults = Arc::clone(&fault);
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (mut faults, address) = (faults.subscribe(), backend_url.replace("http://", ""));
                let fault = *faults.borrow_and_update();
                // A change cuts the connection, wherever it is in an exchange.
                tokio::spawn(async move {
                    tokio::select! {
                        _ = relay(client, address, fault) => {}
                        _ = faults.changed() => {}
                    }
                });
            }
        });
        Self { backend, url, fault, faults: 0, _runtime: runtime }
    }
}

async fn relay(mut client: TcpStream, backend: String, fault: Option<Fault>) -> std::io::Result<()> {
    match fault {
        None => _ = copy_bidirectional(&mut client, &mut TcpStream::connect(backend).await?).await?,
        Some(Fault::Outage) => {}
        Some(Fault::TooManyRequests) => {
            _ = tokio::time::timeout(Duration::from_millis(50), copy(&mut client, &mut sink())).await;
            let answer = "HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
            client.write_all(answer.as_bytes()).await?;
            copy(&mut client, &mut sink()).await?;
        }
        Some(Fault::Reset) => {
            let (answers, mut requests) = TcpStream::connect(backend).await?.into_split();
            tokio::select! {
                _ = copy(&mut client, &mut requests) => {}
                _ = answers.readable() => {}
            }
            client.set_zero_linger()?;
        }
        Some(Fault::Hang) => _ = copy(&mut client, &mut sink()).await?,
    }
    Ok(())
}

impl Destination for Web {
    fn sink(&self) -> Value {
        match &self.backend {
            Backend::Http(_) => json!({"type": "http", "uri": self.url}),
            // Loki takes no times from the next century.
            Backend::LokiDouble(_) => json!({"type": "loki", "endpoint": self.url, "timestamp": "now"}),
            Backend::RealLoki(reader) => {
                json!({"type": "loki", "endpoint": self.url, "timestamp": "now", "labels": {"trial": reader.trial}})
            }
        }
    }

    /// The pushes of one Loki stream may overlap.
    fn keeps_order(&self) -> bool {
        matches!(self.backend, Backend::Http(_))
    }

    fn fail(&mut self) {
        let kinds = [Fault::Outage, Fault::TooManyRequests, Fault::Reset, Fault::Hang];
        self.fault.send_replace(Some(kinds[self.faults % kinds.len()]));
        self.faults += 1;
    }

    fn heal(&mut self) {
        self.fault.send_if_modified(|fault| fault.take().is_some());
    }

    fn collect(&mut self, ledger: &mut Ledger, all: bool) -> bool {
        match &mut self.backend {
            Backend::Http(receiver) => {
                for request in receiver.take_accepted() {
                    str::from_utf8(&request.body).unwrap().lines().for_each(|record| ledger.add(record));
                }
            }
            Backend::LokiDouble(loki) => loki.take_entries().iter().for_each(|entry| ledger.add(&entry.line)),
            Backend::RealLoki(reader) => {
                reader.take_lines(all).iter().for_each(|record| ledger.add(record));
                return all;
            }
        }
        true
    }
}

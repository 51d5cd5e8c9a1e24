//! `GET /metrics`, and health checks.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use super::scrapes::Scrapes;

const CONNECTIONS: usize = 64;
/// From connecting to the end of the one answer.
const CONNECTION_TIME: Duration = Duration::from_secs(30);

pub struct MetricsServer {
    runtime: Runtime,
    listener: TcpListener,
}

/// A path, and what is wrong if anything is. It must not wait.
pub type Check = (&'static str, Box<dyn Fn() -> Option<String> + Send + Sync>);

struct Metrics {
    checks: Vec<Check>,
    scrapes: Arc<Scrapes>,
}

impl MetricsServer {
    pub fn bind(address: SocketAddr) -> io::Result<MetricsServer> {
        let mut builder = Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(1).build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        Ok(MetricsServer { runtime, listener })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// For ever.
    pub fn serve(self, scrapes: Arc<Scrapes>, checks: Vec<Check>) {
        let metrics = Arc::new(Metrics { checks, scrapes });
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        self.runtime.block_on(async {
            while let Ok(place) = places.clone().acquire_owned().await {
                let Ok((stream, _)) = self.listener.accept().await else {
                    // As when there is no descriptor left.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let metrics = metrics.clone();
                let service = hyper::service::service_fn(move |it| answer(it, metrics.clone()));
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .max_buf_size(16 << 10)
                    .serve_connection(TokioIo::new(stream), service);
                tokio::spawn(async move {
                    let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
                    drop(place);
                });
            }
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    metrics: Arc<Metrics>,
) -> Result<Response<String>, Infallible> {
    let path = request.uri().path();
    let check = metrics.checks.iter().find(|(own, _)| *own == path);
    let (status, text) = match (request.method(), path, check) {
        (&Method::GET | &Method::HEAD, _, Some((_, problem))) => match problem() {
            None => (StatusCode::OK, "ok\n".into()),
            Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        },
        (&Method::GET | &Method::HEAD, "/metrics", _) => {
            match tokio::task::spawn_blocking(move || metrics.scrapes.clone().current()).await {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            }
        }
        _ => (StatusCode::NOT_FOUND, "try GET /metrics\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, kind);
    Ok(response)
}

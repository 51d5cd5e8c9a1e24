//! `GET /metrics`.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

/// Taking the metrics asks the API server, so no client can make it happen more often than this.
const REUSED_FOR: Duration = Duration::from_secs(10);
const CONNECTIONS: usize = 64;
/// From connecting to the end of the one answer.
const CONNECTION_TIME: Duration = Duration::from_secs(30);

pub struct MetricsServer {
    runtime: Runtime,
    listener: TcpListener,
}

struct Metrics {
    take: Box<dyn Fn() -> String + Send + Sync>,
    last: Mutex<Option<(Instant, String)>>,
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

    /// Serves what `take` gives, for ever.
    pub fn serve(self, take: impl Fn() -> String + Send + Sync + 'static) {
        let metrics = Arc::new(Metrics {
            take: Box::new(take),
            last: Mutex::default(),
        });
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
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            match tokio::task::spawn_blocking(move || metrics.current()).await {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
            }
        }
        _ => (
            StatusCode::NOT_FOUND,
            "only GET /metrics is served\n".into(),
        ),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, kind);
    Ok(response)
}

impl Metrics {
    fn current(&self) -> String {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.take_if(|(at, _)| at.elapsed() >= REUSED_FOR);
        let (_, text) = last.get_or_insert_with(|| {
            let text = (self.take)();
            (Instant::now(), text)
        });
        text.clone()
    }
}

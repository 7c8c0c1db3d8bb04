//! Reloads a container, through the API that Docker and Podman share.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::{AfterReload, SURVIVAL};
use crate::model::Problem;
use crate::model::text::{one_line, span};

/// The description of a container has some ten kilobytes.
const BODY_LIMIT: usize = 4 << 20;

pub struct Container<'a> {
    /// Safe as a part of a URL.
    name: &'a str,
    socket: Option<&'a Path>,
    timeout: Duration,
}

impl<'a> Container<'a> {
    pub fn new(name: &'a str, socket: Option<&'a Path>, timeout: Duration) -> Self {
        Self {
            name,
            socket,
            timeout,
        }
    }

    pub async fn is_running(&self) -> Result<bool, Problem> {
        Ok(self.description_if_running().await?.is_some())
    }

    pub async fn description_if_running(&self) -> Result<Option<Value>, Problem> {
        let description = self.ask(Method::GET, "json").await?;
        let is_running = description["State"]["Running"]
            .as_bool()
            .ok_or_else(|| Problem::new("the socket's answer is not that of Docker or Podman"))?;
        Ok(is_running.then_some(description))
    }

    /// Without a signal, it is restarted. Both would be wrong for a stopped container, so ask
    /// `is_running` first.
    pub async fn reload(&self, signal: Option<&str>) -> Result<AfterReload, Problem> {
        let action = match signal {
            Some(signal) => format!("kill?signal={signal}"),
            None => "restart".to_owned(),
        };
        self.ask(Method::POST, &action).await?;

        sleep(SURVIVAL).await;
        Ok(AfterReload::of(self.is_running().await?))
    }

    async fn ask(&self, method: Method, action: &str) -> Result<Value, Problem> {
        let Ok(response) = timeout(self.timeout, self.exchange(method, action)).await else {
            let time = span(self.timeout);
            return Err(Problem::new(format!(
                "the container engine gave no answer in {time}"
            )));
        };
        let response = response?;

        let status = response.status();
        if status == StatusCode::NOT_FOUND {
            let problem = Problem::new(format!("there is no container named {}", self.name));
            return Err(problem.with_fix("check `container`"));
        }
        if !status.is_success() {
            let message = one_line(response.body()["message"].as_str().unwrap_or(""), 300);
            return Err(Problem::new(format!(
                "the container engine answered {status}: {message}"
            )));
        }
        Ok(response.into_body())
    }

    async fn exchange(&self, method: Method, action: &str) -> Result<Response<Value>, Problem> {
        let stream = TokioIo::new(self.connect().await?);
        let (sender, connection) = http1::handshake(stream).await.map_err(engine_failed)?;
        let request = Request::builder()
            .method(method)
            .uri(format!("/containers/{}/{action}", self.name))
            .header("host", "localhost")
            .body(Empty::new())
            .map_err(Problem::new)?;

        // The connection does the I/O, and ends when the sender is dropped.
        let (response, _) = tokio::join!(send(sender, request), connection);
        response
    }

    async fn connect(&self) -> Result<UnixStream, Problem> {
        let sockets = match self.socket {
            Some(socket) => vec![socket.to_owned()],
            None => usual_sockets(),
        };

        let mut errors = Vec::new();
        for socket in sockets {
            match UnixStream::connect(&socket).await {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(format!("{}: {}", socket.display(), error.kind())),
            }
        }
        let problem = Problem::new(format!(
            "cannot reach Docker or Podman ({})",
            errors.join(", ")
        ));
        Err(problem.with_fix("set `socket`, and let certkeeper's user open it"))
    }
}

/// A body that is not JSON counts as `null`: a restart is answered with none.
async fn send(
    mut sender: SendRequest<Empty<Bytes>>,
    request: Request<Empty<Bytes>>,
) -> Result<Response<Value>, Problem> {
    let response = sender.send_request(request).await.map_err(engine_failed)?;
    let (head, body) = response.into_parts();
    let body = Limited::new(body, BODY_LIMIT)
        .collect()
        .await
        .map_err(Problem::new)?;
    let json = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    Ok(Response::from_parts(head, json))
}

fn engine_failed(error: hyper::Error) -> Problem {
    Problem::new(error).context("the container engine failed")
}

fn usual_sockets() -> Vec<PathBuf> {
    for variable in ["DOCKER_HOST", "CONTAINER_HOST"] {
        if let Ok(host) = env::var(variable)
            && let Some(socket) = host.strip_prefix("unix://")
        {
            return vec![socket.into()];
        }
    }

    let mut sockets = vec![
        "/var/run/docker.sock".into(),
        "/run/podman/podman.sock".into(),
    ];
    if let Some(folder) = env::var_os("XDG_RUNTIME_DIR") {
        sockets.push(Path::new(&folder).join("podman/podman.sock"));
    }
    sockets
}

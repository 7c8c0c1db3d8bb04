//! A container, through the API that Docker and Podman share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::UnixStream;

use super::{Outcome, SURVIVAL};
use crate::model::Problem;
use crate::model::text::{one_line, span};

const BODY_LIMIT: usize = 4 << 20;

pub struct Container<'a> {
    /// Safe as a part of a URL.
    pub name: &'a str,
    pub socket: Option<&'a Path>,
    pub timeout: Duration,
}

impl Container<'_> {
    pub async fn is_running(&self) -> Result<bool, Problem> {
        let running = self.ask(Method::GET, "json").await?["State"]["Running"].as_bool();
        running.ok_or_else(|| "the socket's answer is not that of Docker or Podman".into())
    }

    /// Without a signal, it is restarted. Both would be wrong for a stopped one, so ask `is_running` first.
    pub async fn reload(&self, signal: Option<&str>) -> Result<Outcome, Problem> {
        self.ask(
            Method::POST,
            &signal.map_or("restart".into(), |signal| format!("kill?signal={signal}")),
        )
        .await?;
        tokio::time::sleep(SURVIVAL).await;
        Ok(if self.is_running().await? {
            Outcome::Running
        } else {
            Outcome::Ended
        })
    }

    async fn ask(&self, method: Method, action: &str) -> Result<Value, Problem> {
        let exchange = async {
            let (stream, failed) = (self.connect().await?, |error: hyper::Error| {
                format!("the container engine failed: {error}")
            });
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream))
                    .await
                    .map_err(failed)?;
            let request = Request::builder()
                .method(method)
                .uri(format!("/containers/{}/{action}", self.name));
            let request = request
                .header("host", "localhost")
                .body(Empty::<Bytes>::new())
                .map_err(|error| error.to_string())?;
            let talk = async move {
                let (parts, body) = sender
                    .send_request(request)
                    .await
                    .map_err(failed)?
                    .into_parts();
                let body = Limited::new(body, BODY_LIMIT)
                    .collect()
                    .await
                    .map_err(|error| error.to_string())?
                    .to_bytes();
                Ok::<_, String>((
                    parts.status,
                    serde_json::from_slice::<Value>(&body).unwrap_or_default(),
                ))
            };
            tokio::join!(talk, connection).0
        };
        let late = |_| {
            format!(
                "the container engine gave no answer in {}",
                span(self.timeout)
            )
        };
        match tokio::time::timeout(self.timeout, exchange)
            .await
            .map_err(late)??
        {
            (status, body) if status.is_success() => Ok(body),
            (StatusCode::NOT_FOUND, _) => Err(Problem::from(format!(
                "there is no container named {}; check `container`",
                self.name
            ))),
            (status, body) => Err(Problem::from(format!(
                "the container engine answered {status}: {}",
                one_line(body["message"].as_str().unwrap_or(""), 300)
            ))),
        }
    }

    async fn connect(&self) -> Result<UnixStream, Problem> {
        let mut errors = Vec::new();
        for socket in self
            .socket
            .map_or_else(usual_sockets, |socket| vec![socket.into()])
        {
            match UnixStream::connect(&socket).await {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(format!("{}: {}", socket.display(), error.kind())),
            }
        }
        Err(Problem::from(format!(
            "cannot reach Docker or Podman ({}); set `socket`, and let certkeeper's user open it",
            errors.join(", ")
        )))
    }
}

fn usual_sockets() -> Vec<PathBuf> {
    let named = ["DOCKER_HOST", "CONTAINER_HOST"]
        .iter()
        .find_map(|name| Some(std::env::var(name).ok()?.strip_prefix("unix://")?.into()));
    let own = std::env::var_os("XDG_RUNTIME_DIR")
        .map(|folder| Path::new(&folder).join("podman/podman.sock"));
    named.map_or_else(
        || {
            ["/var/run/docker.sock", "/run/podman/podman.sock"]
                .map(PathBuf::from)
                .into_iter()
                .chain(own)
                .collect()
        },
        |it| vec![it],
    )
}

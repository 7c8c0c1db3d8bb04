//! The seam to the clock, chance, threads, commands and servers. The simulation has its own.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;

use crate::config::{Service, VerifyTarget};
use crate::delivery::reload::{Batch, Reloaded};
use crate::delivery::verify::{Presented, ProbeError, ProbeErrorKind};
use crate::delivery::{hook, reload, verify};
use crate::model::{Command, Identifier, Problem, Request, Timestamp};
use crate::os::process;
use crate::os::process::Job;
use crate::pki::Leaf;

#[async_trait]
pub trait Effects: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Drawn evenly from 0 to 1.
    fn jitter(&self) -> f64;

    async fn sleep(&self, span: Duration);

    /// Runs blocking work to its end.
    async fn offload(&self, work: Box<dyn FnOnce() + Send>) -> Result<(), Problem>;

    async fn run(&self, command: &Command, timeout: Duration) -> Result<(), Problem>;

    /// Like `run`, with more variables.
    async fn run_with(
        &self,
        command: &Command,
        _env: &[(String, OsString)],
        timeout: Duration,
    ) -> Result<(), Problem> {
        self.run(command, timeout).await
    }

    async fn hook(
        &self,
        command: &Command,
        lineage: &Path,
        names: &[Identifier],
        timeout: Duration,
    ) -> Result<(), Problem>;

    async fn reload(&self, service: &Service, batch: Batch<'_>) -> Result<Reloaded, Problem>;

    async fn is_stopped(&self, service: &Service) -> bool;

    /// The digests in a name's `3 1 1` TLSA records, each with its TTL.
    async fn tlsa(
        &self,
        resolvers: &[std::net::SocketAddr],
        name: &str,
    ) -> Result<Vec<(String, Duration)>, Problem> {
        crate::net::dns::Resolver::new(resolvers)
            .await
            .tlsa(name)
            .await
            .map_err(|error| error.to_string())
            .map_err(Problem::from)
    }

    /// The leaf that the address serves for the certificate that was made for `request`.
    async fn served(
        &self,
        target: &VerifyTarget,
        request: &Request,
        timeout: Duration,
    ) -> Result<Leaf, Problem>;

    /// Like `served`, with the chain and a typed error.
    async fn presented(
        &self,
        target: &VerifyTarget,
        request: &Request,
        timeout: Duration,
    ) -> Result<Presented, ProbeError> {
        match self.served(target, request, timeout).await {
            Ok(leaf) => Ok(Presented {
                leaf,
                issuers: None,
            }),
            Err(error) => Err(ProbeError {
                kind: ProbeErrorKind::Other,
                message: format!("{target}: {error}"),
            }),
        }
    }
}

pub struct RealEffects;

#[async_trait]
impl Effects for RealEffects {
    fn now(&self) -> Timestamp {
        crate::os::now()
    }

    fn jitter(&self) -> f64 {
        // Hosts cloned from one image must not draw alike, so this comes from the kernel.
        let mut bytes = [0; 4];
        let _ = aws_lc_rs::rand::fill(&mut bytes);
        f64::from(u32::from_le_bytes(bytes)) / f64::from(u32::MAX)
    }

    async fn sleep(&self, span: Duration) {
        tokio::time::sleep(span).await;
    }

    async fn offload(&self, work: Box<dyn FnOnce() + Send>) -> Result<(), Problem> {
        tokio::task::spawn_blocking(work)
            .await
            .map_err(|error| format!("an internal error occurred: {error}"))
            .map_err(Problem::from)
    }

    async fn run(&self, command: &Command, timeout: Duration) -> Result<(), Problem> {
        self.run_with(command, &[], timeout).await
    }

    async fn run_with(
        &self,
        command: &Command,
        env: &[(String, OsString)],
        timeout: Duration,
    ) -> Result<(), Problem> {
        process::run(
            command,
            Job {
                env,
                timeout,
                ..Job::default()
            },
        )
        .await
        .map(drop)
    }

    async fn hook(
        &self,
        command: &Command,
        lineage: &Path,
        names: &[Identifier],
        timeout: Duration,
    ) -> Result<(), Problem> {
        hook::run(command, lineage, names, timeout).await
    }

    async fn reload(&self, service: &Service, batch: Batch<'_>) -> Result<Reloaded, Problem> {
        reload::reload(service, batch).await
    }

    async fn is_stopped(&self, service: &Service) -> bool {
        reload::is_stopped(service).await
    }

    async fn served(
        &self,
        target: &VerifyTarget,
        request: &Request,
        timeout: Duration,
    ) -> Result<Leaf, Problem> {
        verify::served(target, &request.names, request.key_type, timeout).await
    }

    async fn presented(
        &self,
        target: &VerifyTarget,
        request: &Request,
        timeout: Duration,
    ) -> Result<Presented, ProbeError> {
        verify::presented(target, &request.names, request.key_type, timeout).await
    }
}

//! etcd's v3 API over gRPC. No other module knows etcd or tonic.

mod connect;
mod messages;

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{Stream, StreamExt, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use self::messages::*;
use super::backend::{Backend, Change, Connector, LeaseId, Version, Watch, Write};
use super::seal::Secrets;
use crate::config;
use crate::model::{Problem, text};
use crate::os::secret;
use crate::os::sync::{blocking, locked};

/// etcd itself gives a request 7 seconds, but an election takes only one or two.
const DEADLINE: Duration = Duration::from_secs(5);
/// Keys in one answer: about 2 MiB.
const PAGE: i64 = 500;
/// A watch that is catching up sends a thousand transactions at once.
const MESSAGE_LIMIT: usize = 128 << 20;

pub struct EtcdConnector;

struct Etcd {
    channel: Channel,
    login: Option<Authenticate>,
    token: Mutex<Option<AsciiMetadataValue>>,
}

#[async_trait]
impl Connector for EtcdConnector {
    async fn secrets(&self, settings: &config::Fleet) -> Result<Secrets, Problem> {
        let settings = settings.clone();
        in_time(blocking(move || Secrets::read(&settings))).await
    }

    async fn connect(
        &self,
        settings: &config::Fleet,
        member: &str,
    ) -> Result<Arc<dyn Backend>, Problem> {
        let login = settings.login.clone();
        let read = |(name, password)| {
            Ok(Authenticate {
                name,
                password: secret::read(&password)?,
            })
        };
        let login = in_time(blocking(move || login.map(read).transpose())).await?;
        let etcd = Etcd {
            channel: in_time(connect::channel(settings, member)).await?,
            login,
            token: Mutex::default(),
        };
        in_time(async { etcd.log_in().await.map_err(explain).map_err(Problem::new) }).await?;
        Ok(Arc::new(etcd))
    }
}

impl Etcd {
    async fn log_in(&self) -> Result<(), Status> {
        if let Some(login) = &self.login {
            locked(&self.token).take();
            let answer: AuthenticateResponse = self
                .ask("/etcdserverpb.Auth/Authenticate", login.clone())
                .await?;
            secret::remember(&answer.token);
            *locked(&self.token) = answer.token.parse().ok();
        }
        Ok(())
    }

    /// Logs in again if the token has expired.
    async fn call<Q: Message + Clone + 'static, A: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Q,
    ) -> Result<Result<A, Status>, Problem> {
        let call = async {
            match self.ask(path, request.clone()).await {
                Err(status) if status.code() == Code::Unauthenticated && self.login.is_some() => {
                    self.log_in().await?;
                    self.ask(path, request).await
                }
                answer => answer,
            }
        };
        in_time(async { Ok(call.await) }).await
    }

    async fn ask<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Q,
    ) -> Result<A, Status> {
        let answer = self
            .open(path, stream::iter([request]))
            .await?
            .message()
            .await?;
        answer.ok_or_else(|| Status::unavailable("it sent no answer"))
    }

    async fn open<Q: Message + 'static, A: Message + Default + 'static>(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Q> + Send + 'static,
    ) -> Result<Streaming<A>, Status> {
        let mut request = Request::new(requests);
        // A member that is cut off from the others then refuses, and ends its watches, rather than fall silent.
        request
            .metadata_mut()
            .insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(token) = locked(&self.token).clone() {
            request.metadata_mut().insert("token", token);
        }
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(MESSAGE_LIMIT);
        grpc.ready()
            .await
            .map_err(|error| Status::unavailable(connect::root_cause(&error)))?;
        Ok(grpc
            .streaming(
                request,
                PathAndQuery::from_static(path),
                ProstCodec::default(),
            )
            .await?
            .into_inner())
    }
}

#[async_trait]
impl Backend for Etcd {
    async fn list(&self, prefix: &str) -> Result<(Version, Vec<Change>), Problem> {
        let mut range = Range {
            key: prefix.into(),
            range_end: end_of(prefix),
            limit: PAGE,
            revision: 0,
        };
        let mut found = Vec::new();
        loop {
            let page: RangeResponse = self
                .call("/etcdserverpb.KV/Range", range.clone())
                .await?
                .map_err(explain)?;
            if range.revision == 0 {
                range.revision = page.header.revision;
            }
            let next = page
                .kvs
                .last()
                .filter(|_| page.more)
                .map(|last| [&last.key[..], &[0]].concat());
            found.extend(page.kvs.into_iter().map(|kv| change(kv, false)));
            let Some(next) = next else {
                return Ok((range.revision, found));
            };
            range.key = next;
        }
    }

    async fn watch(
        &self,
        prefix: &str,
        version: Version,
        pulse: Duration,
    ) -> Result<Watch, Problem> {
        let create = WatchCreate {
            key: prefix.into(),
            range_end: end_of(prefix),
            start_revision: version + 1,
        };
        let pulses = stream::repeat(()).then(move |()| async move {
            tokio::time::sleep(pulse).await;
            WatchRequest {
                create: None,
                progress: Some(Empty {}),
            }
        });
        let requests = stream::iter([WatchRequest {
            create: Some(create),
            progress: None,
        }])
        .chain(pulses);
        let answers = in_time(async {
            self.open("/etcdserverpb.Watch/Watch", requests)
                .await
                .map_err(explain)
                .map_err(Problem::new)
        })
        .await?;
        let changes = answers.map(|answer| match answer.map_err(explain)? {
            WatchResponse {
                compact_revision: 1..,
                ..
            } => Err("it has compacted changes that were not seen here".into()),
            WatchResponse {
                canceled: true,
                cancel_reason,
                ..
            } => Err(format!(
                "it has ended the watch: {}",
                text::one_line(&cancel_reason, 300)
            )),
            WatchResponse { events, .. } => Ok(events
                .into_iter()
                .map(|it| change(it.kv, it.kind == EVENT_DELETE))
                .collect()),
        });
        Ok(changes
            .map(|changes: Result<_, String>| changes.map_err(Problem::new))
            .boxed())
    }

    async fn commit(
        &self,
        expected: Vec<(String, Version)>,
        writes: Vec<Write>,
    ) -> Result<Option<Version>, Problem> {
        let only = |key: String| {
            Some(Range {
                key: key.into(),
                ..Range::default()
            })
        };
        let operation = |write| match write {
            Write::Put { key, value, lease } => Operation {
                put: Some(Put { key, value, lease }),
                ..Operation::default()
            },
            Write::Delete(key) => Operation {
                delete: only(key),
                ..Operation::default()
            },
        };
        let mut success: Vec<_> = writes.into_iter().map(operation).collect();
        // A member answers a transaction with no operation by itself, from what may be old.
        if let (true, Some((key, _))) = (success.is_empty(), expected.first()) {
            success.push(Operation {
                range: only(key.clone()),
                ..Operation::default()
            });
        }
        let compare = expected.into_iter().map(|(key, mod_revision)| Compare {
            target: TARGET_MOD,
            key,
            mod_revision,
        });
        let txn = Txn {
            compare: compare.collect(),
            success,
        };
        let answer: TxnResponse = self
            .call("/etcdserverpb.KV/Txn", txn)
            .await?
            .map_err(explain)?;
        Ok(answer.succeeded.then_some(answer.header.revision))
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Problem> {
        let request = LeaseRequest {
            number: ttl.as_secs().try_into().unwrap_or(i64::MAX),
        };
        let answer: LeaseResponse = self
            .call("/etcdserverpb.Lease/LeaseGrant", request)
            .await?
            .map_err(explain)?;
        Ok(answer.id)
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<bool, Problem> {
        let answer = self
            .call(
                "/etcdserverpb.Lease/LeaseKeepAlive",
                LeaseRequest { number: lease },
            )
            .await?;
        answer
            .map(|answer: LeaseResponse| answer.ttl > 0)
            .map_err(explain)
            .map_err(Problem::from)
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Problem> {
        match self
            .call::<_, Empty>(
                "/etcdserverpb.Lease/LeaseRevoke",
                LeaseRequest { number: lease },
            )
            .await?
        {
            Err(status) if status.code() != Code::NotFound => Err(Problem::from(explain(status))),
            _ => Ok(()),
        }
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
    let answer = tokio::time::timeout(DEADLINE, call).await;
    answer.unwrap_or_else(|_| {
        Err(Problem::from(format!(
            "there was no answer in {}",
            text::span(DEADLINE)
        )))
    })
}

fn explain(status: Status) -> String {
    let fix = match status.code() {
        Code::InvalidArgument | Code::Unauthenticated | Code::FailedPrecondition => {
            "; check `username` and `password_file`"
        }
        Code::PermissionDenied => {
            "; give this host's etcd user `readwrite` on the prefix /certkeeper/"
        }
        Code::ResourceExhausted => {
            "; if its quota is full, compact and defragment it, then run `etcdctl alarm disarm`"
        }
        _ => "",
    };
    let cause = status
        .source()
        .map_or_else(|| status.message().to_owned(), connect::root_cause);
    format!("{}{fix}", text::one_line(&cause, 300))
}

fn change(
    KeyValue {
        key,
        mod_revision,
        value,
        lease,
    }: KeyValue,
    is_deleted: bool,
) -> Change {
    let key = String::from_utf8_lossy(&key).into_owned();
    Change {
        key,
        value: (!is_deleted).then_some(value),
        version: mod_revision,
        lease,
    }
}

/// The first key after all that begin with a prefix, which ends in a slash.
fn end_of(prefix: &str) -> Vec<u8> {
    format!("{}0", prefix.trim_end_matches('/')).into()
}

//! gRPC calls to one member of etcd, each with a deadline and the login's token.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::{Stream, stream};
use http::uri::PathAndQuery;
use prost::Message;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::error::{EtcdError, TimedOut, root_cause};
use super::messages::{Authenticate, AuthenticateResponse};
use crate::os::secret;
use crate::os::sync::locked;

/// etcd itself gives a request 7 seconds, but an election takes only one or two.
const DEADLINE: Duration = Duration::from_secs(5);
/// A watch that is catching up sends a thousand transactions at once.
const MESSAGE_LIMIT: usize = 128 << 20;

pub(super) struct Client {
    channel: Channel,
    login: Option<Authenticate>,
    token: Mutex<Option<AsciiMetadataValue>>,
}

impl Client {
    pub async fn logged_in(
        channel: Channel,
        login: Option<Authenticate>,
    ) -> Result<Self, EtcdError> {
        let client = Self {
            channel,
            login,
            token: Mutex::default(),
        };
        in_time(client.log_in()).await?;
        Ok(client)
    }

    /// One request and its answer. It logs in again if the token has expired.
    pub async fn call<Question, Answer>(
        &self,
        path: &'static str,
        request: Question,
    ) -> Result<Answer, EtcdError>
    where
        Question: Message + Clone + 'static,
        Answer: Message + Default + 'static,
    {
        in_time(async {
            match self.ask(path, request.clone()).await {
                Err(EtcdError::Status(status))
                    if status.code() == Code::Unauthenticated && self.login.is_some() =>
                {
                    self.log_in().await?;
                    self.ask(path, request).await
                }
                answer => answer,
            }
        })
        .await
    }

    /// A stream of requests, and that of their answers. The caller sets the deadline.
    pub async fn open<Question, Answer>(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Question> + Send + 'static,
    ) -> Result<Streaming<Answer>, EtcdError>
    where
        Question: Message + 'static,
        Answer: Message + Default + 'static,
    {
        let mut request = Request::new(requests);
        let metadata = request.metadata_mut();
        // With this, a member that is cut off from the others refuses and ends its watches, rather
        // than fall silent.
        metadata.insert("hasleader", AsciiMetadataValue::from_static("true"));
        if let Some(token) = locked(&self.token).clone() {
            metadata.insert("token", token);
        }

        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(MESSAGE_LIMIT);
        if let Err(error) = grpc.ready().await {
            return Err(Status::unavailable(root_cause(&error)).into());
        }
        let path = PathAndQuery::from_static(path);
        let response = grpc.streaming(request, path, ProstCodec::default()).await?;
        Ok(response.into_inner())
    }

    async fn log_in(&self) -> Result<(), EtcdError> {
        let Some(login) = self.login.clone() else {
            return Ok(());
        };

        *locked(&self.token) = None;
        let answer: AuthenticateResponse =
            self.ask("/etcdserverpb.Auth/Authenticate", login).await?;
        secret::remember(&answer.token);
        *locked(&self.token) = answer.token.parse().ok();
        Ok(())
    }

    async fn ask<Question, Answer>(
        &self,
        path: &'static str,
        request: Question,
    ) -> Result<Answer, EtcdError>
    where
        Question: Message + 'static,
        Answer: Message + Default + 'static,
    {
        let mut answers = self.open(path, stream::iter([request])).await?;
        let answer = answers.message().await?;
        answer.ok_or_else(|| Status::unavailable("it sent no answer").into())
    }
}

pub(super) async fn in_time<T, E: From<TimedOut>>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    timeout(DEADLINE, call)
        .await
        .map_err(|_| TimedOut(DEADLINE))?
}

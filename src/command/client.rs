//! A command's end of the control socket.

use std::io;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::time::Duration;

use tokio::io::BufReader;
use tokio::net::UnixStream;

use super::wire::{HEARTBEAT, Hello, PROTOCOL, RELEASE, Reply};
use super::{Asked, Outcome, Progress, wire};
use crate::store::files::StateDir;

pub struct Connection {
    stream: BufReader<UnixStream>,
    hello: Hello,
}

#[derive(Debug)]
pub enum Unanswered {
    /// There is no owner, or it ended. The request may be sent to the next.
    Gone,
    /// The socket is not this user's to open.
    Denied,
    /// The owner is there, but silent.
    Stuck,
    Incompatible(String),
}

/// Whether a daemon, of any release, owns this state.
pub async fn is_daemon_running(state: &StateDir) -> bool {
    Connection::open(state)
        .await
        .is_ok_and(|owner| owner.is_daemon())
}

impl Connection {
    pub async fn open(state: &StateDir) -> Result<Self, Unanswered> {
        let connect = |path: &Path| {
            let socket = socket2::Socket::new(
                socket2::Domain::UNIX,
                socket2::Type::STREAM.nonblocking(),
                None,
            )?;
            socket.connect(&socket2::SockAddr::unix(path)?)?;
            UnixStream::from_std(socket.into())
        };
        let mut stream =
            BufReader::new(wire::with_short_path(&state.socket(), connect).map_err(unanswered)?);
        let hello: Hello = wire::receive(&mut stream, HEARTBEAT * 10)
            .await
            .map_err(unanswered)?;
        if hello.protocol != PROTOCOL {
            return Err(incompatible(&hello));
        }
        Ok(Self { stream, hello })
    }

    pub fn is_daemon(&self) -> bool {
        self.hello.daemon
    }

    /// Whether this process is a hook that the owner is waiting for.
    pub fn is_from_hook(&self) -> bool {
        self.hello.from_hook
    }

    /// The owner's main config file.
    pub fn config(&self) -> &Path {
        &self.hello.config
    }

    pub async fn ask(
        &mut self,
        asked: &Asked,
        mut show: impl FnMut(Progress),
    ) -> Result<Outcome, Unanswered> {
        let patience = if asked.request.only_reads() {
            HEARTBEAT * 10
        } else {
            Duration::from_secs(300)
        };
        tokio::time::timeout(patience, wire::send(&mut self.stream, asked))
            .await
            .map_err(|_| Unanswered::Stuck)?
            .map_err(unanswered)?;
        loop {
            match wire::receive(&mut self.stream, patience).await {
                Ok(Reply::Progress(progress)) => show(progress),
                Ok(Reply::Outcome(outcome)) => return Ok(outcome.with_old_fields()),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Err(incompatible(&self.hello));
                }
                Err(error) => return Err(unanswered(error)),
            }
        }
    }

    /// After `Request::Export`: says whether the same owner still has the state.
    pub fn end_standstill(self) -> bool {
        let exchange = |mut stream: std::os::unix::net::UnixStream| {
            stream.set_nonblocking(false)?;
            stream.set_read_timeout(Some(HEARTBEAT * 10))?;
            stream.write_all(&[1])?;
            stream.read_exact(&mut [0])
        };
        self.stream
            .into_inner()
            .into_std()
            .and_then(exchange)
            .is_ok()
    }
}

fn unanswered(error: io::Error) -> Unanswered {
    match error.kind() {
        ErrorKind::PermissionDenied => Unanswered::Denied,
        ErrorKind::TimedOut => Unanswered::Stuck,
        ErrorKind::InvalidData => incompatible(&Hello {
            release: "unknown".into(),
            ..Hello::default()
        }),
        _ => Unanswered::Gone,
    }
}

fn incompatible(hello: &Hello) -> Unanswered {
    let running = crate::model::text::one_line(&hello.release, 40);
    Unanswered::Incompatible(format!(
        "this command is release {RELEASE}, and cannot talk to the running certkeeper, release {running}; restart that one, \
         as with `systemctl restart certkeeper`"
    ))
}

//! HTTP-01 answers as files under another web server's root.

mod answer_file;

use std::collections::{HashMap, HashSet};
use std::io;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::answer_file::Found;
use super::token;
use crate::config::own_webroot;
use crate::model::{ChallengeResponse, Problem};
use crate::os::crash;
use crate::os::file::{At, FileError};
use crate::os::safe_path::{Dir, is_dead_end};
use crate::os::sync::{KeyedMutex, blocking, locked};
use crate::store::files::StateDir;

/// The folders between a webroot and its answers, outermost first.
const LEVELS: [&str; 2] = [".well-known", "acme-challenge"];
/// A webroot may be on a network file system that has stopped answering.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Another ACME client may remove the empty folders between two of our steps.
const TRIES: usize = 3;

#[derive(Default)]
pub struct Webroots {
    turns: KeyedMutex<PathBuf>,
    in_use: Arc<InUse>,
}

impl Webroots {
    pub async fn locate(
        &self,
        webroot: &Path,
        token: &str,
        key_authorization: &str,
    ) -> Result<ChallengeResponse, Problem> {
        let answer = Answer {
            webroot: webroot.into(),
            token: token.into(),
            text: key_authorization.into(),
            listed: [false; 2],
        };
        let path = answer.path();
        let folders = self.in_turn(answer, Answer::folders_to_own).await?;
        let folders = folders.ok_or_else(|| no_webroot(webroot))?;
        Ok(ChallengeResponse::Webroot {
            path,
            key_authorization: key_authorization.into(),
            folders,
        })
    }

    pub async fn publish(
        &self,
        path: &Path,
        key_authorization: &str,
        folders: &[PathBuf],
    ) -> Result<(), Problem> {
        let answer = Answer::at(path, key_authorization, folders)?;
        let missing = no_webroot(&answer.webroot);
        self.in_turn(answer, Answer::publish)
            .await?
            .ok_or(Problem::from(missing))
    }

    pub async fn withdraw(
        &self,
        path: &Path,
        key_authorization: &str,
        folders: &[PathBuf],
    ) -> Result<(), Problem> {
        let answer = Answer::at(path, key_authorization, folders)?;
        match self.try_in_turn(answer, Answer::withdraw).await? {
            Err(error) if !is_dead_end(&error) => Err(Problem::from(error.to_string())),
            _ => Ok(()),
        }
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        answer: Answer,
        work: Work<T>,
    ) -> Result<Option<T>, Problem> {
        self.try_in_turn(answer, work)
            .await?
            .map_err(|error| error.to_string())
            .map_err(Problem::from)
    }

    /// `None` means that there is no such webroot.
    async fn try_in_turn<T: Send + 'static>(
        &self,
        answer: Answer,
        work: Work<T>,
    ) -> Result<Result<Option<T>, FileError>, Problem> {
        let (webroot, in_use) = (answer.webroot.clone(), self.in_use.clone());
        let done = async {
            let turn = self.turns.lock(webroot.clone()).await;
            // The thread keeps the turn, so a withdrawal cannot overtake a publish whose caller has gone.
            blocking(move || {
                let _turn = turn;
                Ok(in_use.run(&answer, work))
            })
            .await
        };
        match tokio::time::timeout(TIMEOUT, done).await {
            Ok(done) => done,
            Err(_) => Err(Problem::from(format!(
                "the file system of {} did not answer within {} seconds",
                webroot.display(),
                TIMEOUT.as_secs()
            ))),
        }
    }
}

type Work<T> = fn(&Answer, &Dir, &mut Usage) -> Result<T, FileError>;

/// Two paths may lead to one webroot.
#[derive(Default)]
struct InUse(Mutex<HashMap<Identity, Arc<Mutex<Usage>>>>);

/// Device and inode.
type Identity = (u64, u64);

#[derive(Default)]
struct Usage {
    tokens: HashSet<String>,
    /// Which of `LEVELS` were made for these answers, and go with the last of them.
    ours: [bool; 2],
}

impl InUse {
    fn run<T>(&self, answer: &Answer, work: Work<T>) -> Result<Option<T>, FileError> {
        let root = match Dir::open(&answer.webroot) {
            Err(error) if error.kind() == ErrorKind::NotFound && is_own(&answer.webroot) => {
                Dir::make(&answer.webroot)?
            }
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            root => root?,
        };
        let identity = root.identity();
        let usage = locked(&self.0).entry(identity).or_default().clone();
        let result = work(answer, &root, &mut locked(&usage));
        let mut all = locked(&self.0);
        let only_here_and_in_the_map = Arc::strong_count(&usage) == 2;
        if only_here_and_in_the_map && locked(&usage).tokens.is_empty() {
            all.remove(&identity);
        }
        drop(usage);
        result.map(Some)
    }
}

struct Answer {
    webroot: PathBuf,
    token: String,
    text: String,
    /// Which of `LEVELS` its placement lists as ours.
    listed: [bool; 2],
}

impl Answer {
    fn at(path: &Path, text: &str, folders: &[PathBuf]) -> Result<Self, Problem> {
        let token = path
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|name| token::is_well_formed(name));
        let answer = token
            .zip(path.ancestors().nth(3))
            .map(|(token, webroot)| Self {
                listed: levels(webroot).map(|level| folders.contains(&level)),
                webroot: webroot.into(),
                token: token.into(),
                text: text.into(),
            });
        (answer
            .filter(|answer| answer.path() == path)
            .ok_or_else(|| {
                format!(
                    "{} is not a valid path for an HTTP-01 answer",
                    path.display()
                )
            }))
        .map_err(Problem::from)
    }

    fn path(&self) -> PathBuf {
        let [_, inner] = levels(&self.webroot);
        inner.join(&self.token)
    }

    fn folders_to_own(&self, root: &Dir, usage: &mut Usage) -> Result<Vec<PathBuf>, FileError> {
        let mut folders = Vec::new();
        for ((below_root, path), ours) in levels(Path::new(""))
            .into_iter()
            .zip(levels(&self.webroot))
            .zip(usage.ours)
        {
            let missing = match root.enter(below_root) {
                Err(error) if error.kind() == ErrorKind::NotFound => true,
                entered => entered.map(|_| false)?,
            };
            if missing || ours {
                folders.push(path);
            }
        }
        Ok(folders)
    }

    fn publish(&self, root: &Dir, usage: &mut Usage) -> Result<(), FileError> {
        usage.tokens.insert(self.token.clone());
        self.claim_listed(usage);
        for _ in 1..TRIES {
            match self.write(root, usage) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                written => return written,
            }
        }
        self.write(root, usage)
    }

    fn write(&self, root: &Dir, usage: &mut Usage) -> Result<(), FileError> {
        let ([outer_path, inner_path], [outer_is_ours, inner_is_ours]) =
            (levels(&self.webroot), &mut usage.ours);
        let outer = provide(root, LEVELS[0], outer_is_ours, &outer_path)?;
        let inner = provide(&outer, LEVELS[1], inner_is_ours, &inner_path)?;
        let path = self.path();
        match answer_file::compare(&inner, &self.token, &self.text).at("read", &path)? {
            Found::Answer => return Ok(()),
            Found::Nothing => {}
            Found::Unfinished => {
                inner.remove_file(&self.token).at("replace", &path)?;
                crash::point();
            }
            Found::Foreign => {
                let reason =
                    "something that certkeeper did not write is in its place; move that away";
                return Err(io::Error::new(ErrorKind::AlreadyExists, reason)).at("create", &path);
            }
        }
        answer_file::create(&inner, &self.token, &self.text).at("write", &path)?;
        crash::point();
        Ok(())
    }

    fn withdraw(&self, root: &Dir, usage: &mut Usage) -> Result<(), FileError> {
        usage.tokens.remove(&self.token);
        self.claim_listed(usage);
        let ([outer_path, inner_path], [outer_is_ours, inner_is_ours]) =
            (levels(&self.webroot), &mut usage.ours);
        let outer = root.enter(LEVELS[0])?;
        match outer.enter(LEVELS[1]) {
            Err(error) if is_dead_end(&error) => {}
            inner => {
                let (inner, path) = (inner?, self.path());
                if let Found::Answer | Found::Unfinished =
                    answer_file::compare(&inner, &self.token, &self.text).at("read", &path)?
                {
                    inner.remove_file(&self.token).at("delete", &path)?;
                    crash::point();
                }
                release(&outer, LEVELS[1], inner_is_ours).at("delete the folder", &inner_path)?;
            }
        }
        release(root, LEVELS[0], outer_is_ours).at("delete the folder", &outer_path)
    }

    /// After a restart only the placements know whose the folders are.
    fn claim_listed(&self, usage: &mut Usage) {
        for (ours, listed) in usage.ours.iter_mut().zip(self.listed) {
            *ours |= listed;
        }
    }
}

/// Whether it is the webroot of a state directory in use. A restored state lacks it.
fn is_own(webroot: &Path) -> bool {
    let state = webroot
        .parent()
        .filter(|state| own_webroot(state) == webroot)
        .map(StateDir::new);
    state.is_some_and(|state| state.exists() && state.lock_holder().is_some())
}

fn levels(webroot: &Path) -> [PathBuf; 2] {
    let outer = webroot.join(LEVELS[0]);
    let inner = outer.join(LEVELS[1]);
    [outer, inner]
}

fn provide(parent: &Dir, name: &str, ours: &mut bool, path: &Path) -> Result<Dir, FileError> {
    if parent.make_folder(name).at("create the folder", path)? {
        *ours = true;
        crash::point();
    }
    if *ours {
        parent.make_public(name).at("set the mode of", path)?;
    }
    parent.enter(name)
}

fn release(parent: &Dir, name: &str, ours: &mut bool) -> io::Result<()> {
    if *ours && parent.remove_folder(name)? {
        *ours = false;
        crash::point();
    }
    Ok(())
}

fn no_webroot(webroot: &Path) -> String {
    format!(
        "the webroot {} does not exist; set `webroot` to the folder that the web server serves for this name",
        webroot.display()
    )
}

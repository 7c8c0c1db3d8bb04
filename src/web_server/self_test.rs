//! Whether a reloaded server has taken the edit. A reload that exits 0 says little: nginx and Apache
//! read their config only afterwards.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::editor::CHALLENGE_PATH;
use super::plan::{Refusal, Refusals};
use super::proof::{self, Endpoint, Question, as_host};
use super::running::Generation;
use super::sites::Layout;
use super::wanted::Wanted;
use crate::config::{WebServer, own_webroot};
use crate::model::{CertificateName, Problem, text};

/// A file that stays in our webroot. It holds its own name.
pub const TEST_TOKEN: &str = "certkeeper-route-test";
/// How long a server may take to read a small config.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Where the server's processes cannot be seen: for so long, old workers may take connections.
const SETTLING: Duration = Duration::from_millis(300);
const CONCURRENT_REQUESTS: usize = 8;

/// The places where our test token must be served. The default asks for nothing.
#[derive(Default)]
pub(super) struct Routes(Vec<Route>);

struct Route {
    owner: CertificateName,
    question: Question,
    site_file: PathBuf,
}

pub fn test_token_path(state_dir: &Path) -> PathBuf {
    own_webroot(state_dir)
        .join(CHALLENGE_PATH.trim_matches('/'))
        .join(TEST_TOKEN)
}

/// Waits until the workers of `generation` have given way to new ones.
pub(super) async fn wait_until_loaded(
    server: WebServer,
    generation: Option<&Generation>,
    patience: Duration,
) -> Result<(), Problem> {
    let Some(generation) = generation else {
        sleep(SETTLING).await;
        return Ok(());
    };

    let began = Instant::now();
    while !generation.is_replaced() {
        if began.elapsed() > patience {
            let what = format!("{server} was reloaded, but did not load the edited config");
            return Err(Problem::new(what).with_fix("see its error log"));
        }
        sleep(POLL_INTERVAL.max(began.elapsed() / 20)).await;
    }
    Ok(())
}

impl Routes {
    /// Wherever a challenge of these certificates may arrive.
    pub fn of(layout: &Layout, certificates: &[Wanted]) -> Self {
        let mut routes = Vec::new();
        for wanted in certificates {
            for (name, serving) in wanted.needs(layout).unwrap_or_default().routed {
                let source = &layout.files.sources[layout.sites[serving.site].node.file];
                routes.push(Route {
                    owner: wanted.name.clone(),
                    question: Question {
                        endpoint: Endpoint::of(&serving.group.listen),
                        name: as_host(&name),
                        path: format!("{CHALLENGE_PATH}{TEST_TOKEN}"),
                    },
                    site_file: source.path.clone(),
                });
            }
        }
        Self(routes)
    }

    pub async fn are_served(&self) -> bool {
        let asked = stream::iter(&self.0).map(Route::ask);
        let answers = asked.buffer_unordered(CONCURRENT_REQUESTS);
        answers.try_collect::<()>().await.is_ok()
    }

    pub async fn wait_until_served(
        &self,
        server: WebServer,
        patience: Duration,
    ) -> Result<(), Refusals> {
        let deadline = Instant::now() + patience;
        let asked = stream::iter(&self.0).map(async |route| {
            loop {
                let error = route.ask().await.err()?;
                if Instant::now() >= deadline {
                    return Some(route.refusal(server, &error));
                }
                sleep(RETRY_INTERVAL).await;
            }
        });

        let failures: Vec<_> = asked.buffered(CONCURRENT_REQUESTS).collect().await;
        Refusals::unless_empty(failures.into_iter().flatten().collect())
    }
}

impl Route {
    async fn ask(&self) -> Result<(), Problem> {
        proof::serves(&self.question, TEST_TOKEN).await
    }

    fn refusal(&self, server: WebServer, error: &Problem) -> Refusal {
        let Question { name, endpoint, .. } = &self.question;
        let port = endpoint.port;
        let what =
            format!("{server} does not answer challenges for {name} on port {port}: {error}");
        let fix = format!(
            "see its error log, and the site in {}. Its workers must be able to enter certkeeper's \
             state directory",
            text::path(&self.site_file)
        );
        Refusal::of(&self.owner, Problem::new(what).with_fix(fix))
    }
}

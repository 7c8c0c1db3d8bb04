//! Takes one seed after another from its config to `detach`, with one CA for all.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::case::{Case, NEIGHBOUR_PAIR, OLD_PAIR, SHOP};
use super::client::{Answers, Client, Target};
use super::intent::Intent;
use super::{apache, nginx};
use crate::harness::{
    Host, Output, Pebble, Process, command, files_under, loopback, served_and_trusted, wait_for,
};
use crate::web_servers::scene::write_pair;
use crate::web_servers::stock::{Server, Stock, Tree};

const CERTIFICATE: &str = "web";
/// A copy of the server's folder, from which each seed starts.
const PRISTINE: &str = "/run/pristine";
const FOLDERS: [&str; 6] = ["shop", "www", "blog", "before", "after", "backend"];
/// How long old workers may still answer after a reload, on a busy machine.
const SETTLING: Duration = Duration::from_secs(5);

pub struct Runner<'a> {
    stock: &'a Stock,
    pristine: Tree,
    ca: Pebble,
    root: String,
    client: Client,
}

/// A reason is one line.
pub enum Outcome {
    Accepted,
    Refused(String),
    Failed(String),
}

impl<'a> Runner<'a> {
    pub fn new(stock: &'a Stock) -> Self {
        write_pages(stock);
        write_pair(NEIGHBOUR_PAIR, &["before.test", "after.test"]);
        match stock.server {
            Server::Nginx => nginx::prepare(stock),
            Server::Apache => apache::prepare(stock),
        }
        Process::run(command("cp").arg("-a").arg(stock.path(".")).arg(PRISTINE)).expect_success();

        let ca = stock.pebble();
        Self {
            stock,
            pristine: stock.tree(),
            root: ca.root(),
            ca,
            client: Client::accepting_any_certificate(),
        }
    }

    /// If the seed fails, it prints the config, the edits and certkeeper's output.
    pub fn run(&self, seed: u64) -> Outcome {
        let mut log = String::new();
        let checked = catch_unwind(AssertUnwindSafe(|| self.check(seed, &mut log)));
        let stopped = catch_unwind(AssertUnwindSafe(|| self.stock.stop()));
        self.reset_config();

        match (checked, stopped) {
            (Ok(outcome), Ok(())) => outcome,
            (Err(panic), _) | (_, Err(panic)) => {
                println!("======== seed {seed}\n{log}");
                Outcome::Failed(first_line_of_panic(&*panic))
            }
        }
    }

    fn check(&self, seed: u64, log: &mut String) -> Outcome {
        let stock = self.stock;
        let case = match stock.server {
            Server::Nginx => nginx::generate(stock, seed),
            Server::Apache => apache::generate(stock, seed),
        };
        write_pair(OLD_PAIR, case.names.matched);
        let tree = stock.tree();
        *log += &describe_changes("config", &self.pristine, &tree);

        stock.start();
        let before = self.client.ask_all(&case);
        assert_site_answers(&case, &before);

        let host = Host::new();
        host.configure(&self.ca, "");
        host.write("conf.d/notes.toml", "# The operator's own file.\n");
        let declared = declarations(&host);

        let added = run_logged(&host, &add_arguments(stock, &case), log);
        *log += &describe_changes("after add", &tree, &stock.tree());
        if added.status.success() {
            self.assert_as_intended(&case, &host, &before);
            let detached = run_logged(&host, &["detach", CERTIFICATE], log);
            assert!(detached.status.success(), "detach failed");
            stock.assert_tree(&tree);
            return Outcome::Accepted;
        }

        let reason = reason_of(&added);
        let is_refusal = matches!(added.status.code(), Some(1 | 2));
        assert!(is_refusal, "add ended with {}: {reason}", added.status);
        stock.assert_tree(&tree);
        assert_eq!(declarations(&host), declared, "conf.d has changed");
        assert_none_remain(|| self.differences(&case, &before));
        let may_refuse = case.is_hostile || case.is_beyond_a_copy();
        assert!(may_refuse, "an ordinary site was refused: {reason}");
        Outcome::Refused(reason)
    }

    fn assert_as_intended(&self, case: &Case, host: &Host, before: &Answers) {
        let intent = Intent {
            case,
            before,
            old_leaf: read_leaf(format!("{OLD_PAIR}.pem")),
            new_leaf: read_leaf(host.file(CERTIFICATE, "cert.pem")),
        };
        assert_none_remain(|| intent.violations(&self.client));

        for name in case.names.certified {
            served_and_trusted(443, name, &self.root).expect("a browser must accept the chain");
        }
    }

    fn differences(&self, case: &Case, before: &Answers) -> Vec<String> {
        let mut differences = Vec::new();
        for (target, now) in self.client.ask_all(case) {
            let was = &before[&target];
            if now != *was {
                differences.push(format!(
                    "{target} must answer as before the refusal\n  was {was:?}\n  is  {now:?}"
                ));
            }
        }
        differences
    }

    fn reset_config(&self) {
        let script = r#"find "$1" -mindepth 1 -delete && cp -a "$2/." "$1""#;
        let mut shell = command("sh");
        shell.args(["-c", script, "sh"]);
        Process::run(shell.arg(self.stock.path("")).arg(PRISTINE)).expect_success();
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted => write!(f, "accepted"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
        }
    }
}

fn write_pages(stock: &Stock) {
    for folder in FOLDERS {
        let write = |file: &str, text: &str| stock.write(format!("/var/www/{folder}/{file}"), text);
        for file in ["index.html", "page.txt", "docs/index.html"] {
            write(file, &format!("{file} of {folder}"));
        }
        write("http.html", "the public page");
        write("https.html", "a report for the staff");
        write("locked/.htaccess", "Require all denied\n");
    }
    stock.write("/run/users", "");
}

/// Guards the generator: a site that nobody reaches would pass every comparison.
fn assert_site_answers(case: &Case, before: &Answers) {
    let port = if case.has_tls { 443 } else { 80 };
    let home = Target::new(loopback(port).ip(), port, SHOP, "/");
    let status = before[&home].as_ref().map(|page| page.status);
    assert_eq!(status, Some(case.home_status()), "{home} before add");
}

fn add_arguments(stock: &Stock, case: &Case) -> Vec<&'static str> {
    let mut arguments = vec!["add", CERTIFICATE];
    arguments.extend_from_slice(case.names.certified);
    arguments.push(match stock.server {
        Server::Nginx => "--nginx",
        Server::Apache => "--apache",
    });
    if case.wants_redirect {
        arguments.push("--redirect");
    }
    arguments
}

/// [`Host::run`] would print the output of the seeds that pass, too.
fn run_logged(host: &Host, arguments: &[&str], log: &mut String) -> Output {
    *log += &format!("---- certkeeper {}\n", arguments.join(" "));
    let output = host.spawn(arguments).wait();
    *log += &format!("{}({})\n", output.text(), output.status);
    output
}

fn assert_none_remain(find_faults: impl Fn() -> Vec<String>) {
    let deadline = Instant::now() + SETTLING;
    let faults = wait_for("the answers have settled", || {
        let is_last_try = Instant::now() > deadline;
        let faults = find_faults();
        (faults.is_empty() || is_last_try).then_some(faults)
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// certkeeper's main config, and all of `conf.d`.
fn declarations(host: &Host) -> Vec<(PathBuf, String)> {
    let mut files = files_under(&host.path("conf.d"));
    files.push(host.path("config.toml"));
    files
        .iter()
        .map(|file| (file.clone(), host.read(file)))
        .collect()
}

fn read_leaf(path: impl AsRef<Path>) -> CertificateDer<'static> {
    CertificateDer::from_pem_slice(&fs::read(path).unwrap()).unwrap()
}

/// Each file that differs, in full. A link is shown as its target.
fn describe_changes(title: &str, old: &Tree, new: &Tree) -> String {
    let mut text = String::new();
    for (path, entry) in new {
        if old.get(path) != Some(entry) {
            let (.., contents) = entry;
            text += &format!("---- {title}: {}\n{contents}\n", path.display());
        }
    }
    for path in old.keys().filter(|path| !new.contains_key(*path)) {
        text += &format!("---- {title}: {} is removed\n", path.display());
    }
    text
}

/// The first error, since progress is printed before it.
fn reason_of(output: &Output) -> String {
    let text = output.text();
    let is_reason = |line: &&str| line.starts_with("error") || line.contains("answers differently");
    let reason = text.lines().find(is_reason);
    let first = output.stderr.lines().next();
    reason.or(first).unwrap_or_default().to_owned()
}

fn first_line_of_panic(panic: &(dyn Any + Send)) -> String {
    let message = match panic.downcast_ref::<String>() {
        Some(message) => message.as_str(),
        None => panic.downcast_ref::<&str>().copied().unwrap_or_default(),
    };
    message.lines().next().unwrap_or_default().to_owned()
}

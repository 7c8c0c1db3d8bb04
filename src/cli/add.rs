//! `certkeeper add`.

mod declaration;
mod issuer;
mod server_lines;
mod web_server;

use std::path::PathBuf;

use self::declaration::Declaration;
use super::{CliError, Exit, Invocation, output, renew};
use crate::cli::import::{misuse, saving};
use crate::command::{Connection, Outcome, Renew, Request};
use crate::config::draft::Base;
use crate::config::{Certificate, Config};
use crate::health::Health;
use crate::model::{CertificateName, Identifier, NameError};
use crate::store::files::StateDir;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("server").args(["nginx", "apache"])))]
pub struct Args {
    /// The certificate's name, for its files and for commands. A domain alone is both the name and the only domain
    #[arg(value_parser = first_word)]
    name: FirstWord,
    /// The DNS names, wildcards and IP addresses that it is for
    #[arg(value_name = "DOMAIN")]
    domains: Vec<Identifier>,
    /// Get the certificate through nginx, and edit nginx's config to use it
    #[arg(long)]
    nginx: bool,
    /// Get the certificate through Apache, and edit Apache's config to use it
    #[arg(long)]
    apache: bool,
    /// With --nginx or --apache: also redirect the site from HTTP to HTTPS
    #[arg(long)]
    redirect: bool,
    /// A declared issuer, a well-known one, or a directory's URL [default: the only one declared, else letsencrypt]
    #[arg(long)]
    issuer: Option<String>,
    /// Agree to the terms of service of an issuer that is not declared yet
    #[arg(long)]
    accept_terms: bool,
    /// The mail address for such an issuer's account
    #[arg(long, value_name = "ADDRESS", visible_alias = "email")]
    contact: Option<String>,
    /// The roots that such an issuer's TLS is checked against
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Answer challenges in this folder, which a web server serves the domains from
    #[arg(long, value_name = "DIR")]
    webroot: Option<PathBuf>,
    /// Answer challenges through this declared [dns.NAME] section; with --webroot, only those of wildcards
    #[arg(long, value_name = "NAME")]
    dns: Option<String>,
    /// Reload this service after each renewal, such as nginx; may be repeated
    #[arg(long = "service", value_name = "NAME")]
    services: Vec<String>,
    /// Check that this address serves each new certificate; may be repeated
    #[arg(long, value_name = "ADDRESS")]
    verify: Vec<String>,
    /// Take all other settings from this declared [template.NAME] section
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// Replace what an earlier `add` declared under this name
    #[arg(long)]
    replace: bool,
    /// Also get the certificate, and print the lines for the server's config
    #[arg(long)]
    wait: bool,
}

/// People type a domain here as often as a name.
#[derive(Clone)]
struct FirstWord {
    name: CertificateName,
    /// The word as a domain, if it looks like one.
    domain: Option<Identifier>,
    /// False for a wildcard or a Unicode domain, from which `name` is derived.
    is_name: bool,
}

fn first_word(word: &str) -> Result<FirstWord, NameError> {
    let domain = word
        .parse::<Identifier>()
        .ok()
        .filter(|domain| domain.to_string().contains(['.', ':']));
    match (word.parse(), domain) {
        (Ok(name), domain) => Ok(FirstWord {
            name,
            domain,
            is_name: true,
        }),
        (Err(_), Some(domain)) => {
            let name = domain
                .to_string()
                .replace('*', "wildcard")
                .replace(':', "_")
                .parse()?;
            Ok(FirstWord {
                name,
                domain: Some(domain),
                is_name: false,
            })
        }
        (Err(error), None) => Err(error),
    }
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CliError> {
    let base = Base::load(&invocation.config)?;
    let declaration = Declaration::new(&args, &base)?;
    let (name, certificate) = (&args.name.name, &declaration.certificate);
    if args.redirect && certificate.web_server.is_none() {
        return Err(misuse("--redirect needs --nginx or --apache".into()));
    }
    describe(&args, certificate);
    if let Some(server) = certificate.web_server {
        return web_server::run(server, &declaration, args.redirect, &base, invocation).await;
    }

    declaration.register(&base, invocation).await?;
    declaration.write(&base, invocation).await?;
    if args.wait {
        return issue_and_advise(name, &base, invocation).await;
    }
    if Connection::open(&StateDir::new(&base.config.state_dir))
        .await
        .is_ok_and(|owner| owner.is_daemon())
    {
        saving::reload(invocation).await?;
        say(&format!(
            "The daemon gets the certificate now; see `certkeeper status {name}`."
        ));
    } else {
        say(&format!(
            "No daemon is running: start it, or get the certificate with `certkeeper renew {name}`."
        ));
    }
    Ok(Exit::Success)
}

/// Says what will be ordered and from whom, since both are easy to get wrong.
fn describe(args: &Args, certificate: &Certificate) {
    let (name, names) = (&certificate.name, &certificate.request.names);
    let listed = |separator| {
        names
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(separator)
    };
    let issuers: Vec<_> = certificate
        .issuers
        .iter()
        .map(|issuer| issuer.name.as_str())
        .collect();
    say(&format!(
        "Certificate {name}: for {}, from the issuer {}",
        listed(", "),
        issuers.join(" or ")
    ));
    if let Some(domain) = args
        .name
        .domain
        .as_ref()
        .filter(|it| !crate::pki::covers(names, it) && !args.domains.is_empty())
    {
        let domains = listed(" ");
        output::warning(&output::printable(&format!(
            "{domain} is only the certificate's name, and the certificate is not valid for it. To include it, run this \
             with the same options: certkeeper add {name} {domain} {domains} --replace"
        )));
    }
    if certificate.issuers.iter().any(|issuer| issuer.is_staging()) {
        output::warning("this is a staging CA, so browsers will not trust the certificate");
    }
}

async fn issue_and_advise(
    name: &CertificateName,
    base: &Base,
    invocation: &Invocation,
) -> Result<Exit, CliError> {
    let outcome = issue(name, invocation).await?;
    let config = invocation.load()?;
    let exit = conclude(name, outcome, &config);

    let Some(certificate) = config.certificates.get(name) else {
        return Ok(exit);
    };
    // Even after a failure: a server that does not use the certificate yet cannot be seen serving it.
    if StateDir::new(&config.state_dir)
        .folder(name)
        .path()
        .join("fullchain.pem")
        .exists()
    {
        server_lines::print(certificate, base, invocation).await;
    } else if exit != Exit::Success {
        let file = certificate.file.display();
        say(&format!(
            "{name} stays declared in {file}. To find the cause, run: certkeeper doctor {name}"
        ));
        say(&format!("To try again, run: certkeeper renew {name}"));
        say("To correct an option, run `certkeeper add` again with --replace.");
    }
    Ok(exit)
}

async fn issue(name: &CertificateName, invocation: &Invocation) -> Result<Outcome, CliError> {
    invocation
        .ask(Request::Renew(Renew {
            names: vec![name.clone()],
            ..Renew::default()
        }))
        .await
}

fn health_of<'a>(name: &CertificateName, outcome: &'a Outcome) -> Option<&'a Health> {
    outcome
        .report
        .iter()
        .flat_map(|report| &report.certificates)
        .find(|health| health.name == *name)
}

fn conclude(name: &CertificateName, mut outcome: Outcome, config: &Config) -> Exit {
    let healthy = health_of(name, &outcome).filter(|health| health.state.is_healthy());
    let line = healthy
        .map(|health| renew::describe(health, outcome.renewed.contains(name), &config.state_dir));
    outcome.lines.extend(line);
    output::conclude(&outcome)
}

fn say(line: &str) {
    output::print_lines([output::printable(line)]);
}

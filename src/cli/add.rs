//! `certkeeper add`.

mod server_lines;

use std::path::PathBuf;

use super::import::{misuse, saving, webroot};
use super::{Exit, Failure, Invocation, output, renew};
use crate::config::{Config, Problem, well_known};
use crate::control::{Connection, Renew, Request};
use crate::import::draft::{Base, Draft, NewFile};
use crate::import::issuers::{self, NewIssuer};
use crate::import::toml_text::{self, TomlText};
use crate::model::text::some_of;
use crate::model::{CertificateName, Identifier};
use crate::state::StateDir;

/// For a host that has declared no issuer: it is free, and needs no account made beforehand.
const FIRST_ISSUER: &str = "letsencrypt";

#[derive(clap::Args)]
pub struct Args {
    /// The certificate's name, which its files and commands go by
    name: CertificateName,
    /// The DNS names, wildcards and IP addresses that it is for
    #[arg(value_name = "DOMAIN", required = true)]
    domains: Vec<Identifier>,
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
    /// Also get the certificate, and print the lines for the server's config
    #[arg(long)]
    wait: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, Failure> {
    let base = Base::load(&invocation.config)?;
    let draft = draft(&args, &base)?;
    let (name, file) = (&args.name, base.file_for(args.name.as_str()));
    if draft.files.is_empty() {
        say(format!("{} already declares {name} like this", file.display()));
    } else {
        let register = Request::Register { add: draft.owners(), drop: Vec::new() };
        saving::succeeded(&saving::begin(register, &base, invocation).await?)?;
        saving::write(&draft, &base, invocation).await?;
        draft.files.iter().for_each(|file| say(format!("Wrote {}", file.path.display())));
    }
    if args.wait {
        return issue(name, invocation).await;
    }
    if Connection::open(&StateDir::new(&base.config.state_dir)).await.is_ok_and(|owner| owner.is_daemon()) {
        saving::reload(invocation).await?;
        say(format!("The daemon takes it from here; see `certkeeper status {name}`."));
    } else {
        say(format!("No daemon is running: start it, or get the certificate with `certkeeper renew {name}`."));
    }
    Ok(Exit::Success)
}

/// The files to write, which are known to load. There are none if the certificate is declared like this already.
fn draft(args: &Args, base: &Base) -> Result<Draft, Failure> {
    let (name, file) = (&args.name, base.file_for(args.name.as_str()));
    let declared = base.config.certificates.get(name);
    let set_aside = base.config.set_aside.iter().find(|file| file.certificates.contains(name));
    let place = declared.map(|declared| &*declared.file).or(set_aside.map(|file| &*file.file));
    let taken = || match place {
        Some(place) => {
            misuse(format!("{name} is already declared in {}; edit it there, or choose another name", place.display()))
        }
        None => {
            misuse(format!("{} exists, and is left as it is; move it away, or choose another name", file.display()))
        }
    };
    let mut draft = Draft::default();
    let is_repeat = declared.is_some_and(|declared| *declared.file == file);
    if !is_repeat && (place.is_some() || !draft.is_free(&file)) {
        return Err(taken());
    }

    let earlier = declared.and_then(|declared| declared.issuers.first()).map(|issuer| issuer.name.as_str());
    let issuer = issuer(args, args.issuer.as_deref().or(earlier), base, &mut draft)?;
    draft.files.push(NewFile::config(file.clone(), text(args, &issuer)?, format!("certificate.{name}")));
    let trial = base.try_with(&draft.files);
    match is_repeat {
        true if trial.config.certificates.get(name) == declared => Ok(Draft::default()),
        true => Err(taken()),
        false if trial.problems.is_empty() => Ok(draft),
        false => Err(refusal(&trial.problems)),
    }
}

fn text(args: &Args, issuer: &str) -> Result<String, Failure> {
    let mut text = TomlText::default();
    text.section("certificate", args.name.as_str());
    text.set_list("names", &args.domains);
    text.set("issuer", issuer);
    if let Some(folder) = &args.webroot {
        text.set_some("challenge", args.dns.as_ref().map(|_| "http-01"));
        text.set("webroot", toml_text::path(&webroot(folder)?).map_err(misuse)?);
    }
    text.set_some("dns", args.dns.as_deref());
    text.set_list("services", &args.services);
    text.set_list("verify", &args.verify);
    Ok(text.finish())
}

/// The name of the issuer, which is added to the draft if it is not declared.
fn issuer(args: &Args, wanted: Option<&str>, base: &Base, draft: &mut Draft) -> Result<String, Failure> {
    let config = &base.config;
    let wanted = wanted.map_or_else(|| default_issuer(config), Ok)?;
    let directory = match well_known::by_name(wanted) {
        _ if config.issuers.contains_key(wanted) => return Ok(declared_issuer(args, wanted)),
        Some(known) => known.directory.into(),
        None if wanted.contains("://") => issuers::normal_directory(wanted).map_err(misuse)?,
        None => {
            let known =
                well_known::ISSUERS.iter().map(|known| known.name).filter(|name| !config.issuers.contains_key(*name));
            let names = some_of(config.issuers.keys().map(String::as_str).chain(known), 20);
            return Err(misuse(format!("there is no issuer \"{wanted}\"; give a directory's URL, or one of: {names}")));
        }
    };
    if let Some(issuer) = issuers::declared_at(config, &directory) {
        return Ok(declared_issuer(args, &issuer.name));
    }
    if let Some(known) = well_known::by_directory(&directory).filter(|known| known.needs_eab) {
        let name = known.name;
        return Err(misuse(format!(
            "{name} needs an external account binding; declare [issuer.{name}] with its `eab` first"
        )));
    }
    if !args.accept_terms {
        let place =
            if wanted.starts_with(FIRST_ISSUER) { "at https://letsencrypt.org/repository/" } else { "on its site" };
        return Err(misuse(format!(
            "the issuer {wanted} is not declared yet; read its terms of service {place}, then add --accept-terms"
        )));
    }
    let ca_file = args
        .ca_file
        .as_ref()
        .map(|path| path.canonicalize().map_err(|error| misuse(format!("cannot read {}: {error}", path.display()))));
    let issuer = NewIssuer {
        directory,
        comment: "The terms of service were accepted with `certkeeper add --accept-terms`.".into(),
        contact: args.contact.clone(),
        ca_file: ca_file.transpose()?,
        eab: None,
    };
    issuer.declare(base, draft).map_err(misuse)
}

fn default_issuer(config: &Config) -> Result<&str, Failure> {
    match (&config.default_issuer, config.set_aside.first()) {
        (Some(name), _) if config.issuers.contains_key(name) => Ok(name),
        _ if !config.issuers.is_empty() => {
            Err(misuse(format!("choose an issuer with --issuer, one of: {}", some_of(config.issuers.keys(), 20))))
        }
        (_, Some(bad)) => {
            let file = bad.file.display();
            Err(misuse(format!(
                "{file} has errors, and may declare the issuer; run `certkeeper check`, or give --issuer"
            )))
        }
        (_, None) => Ok(FIRST_ISSUER),
    }
}

fn declared_issuer(args: &Args, name: &str) -> String {
    if args.contact.is_some() || args.ca_file.is_some() {
        output::warning(&format!("[issuer.{name}] is declared already, so --contact and --ca-file change nothing"));
    }
    name.into()
}

/// Without the places, since those lie in files that are not written.
fn refusal(problems: &[Problem]) -> Failure {
    let lines = problems.iter().map(|problem| output::printable(&format!("{}; {}", problem.message, problem.fix)));
    Failure::misuse(lines.chain(["nothing was written".into()]).collect::<Vec<_>>().join("\n"))
}

async fn issue(name: &CertificateName, invocation: &Invocation) -> Result<Exit, Failure> {
    let mut outcome = invocation.ask(Request::Renew(Renew { names: vec![name.clone()], ..Renew::default() })).await?;
    let config = invocation.load()?;
    let health = outcome.report.iter().flat_map(|report| &report.certificates).find(|health| health.name == *name);
    let described = health.filter(|health| health.state.is_healthy());
    let described = described.map(|health| renew::describe(health, outcome.renewed.contains(name), &config.state_dir));
    outcome.lines.extend(described);
    let exit = output::conclude(&outcome);

    let Some(certificate) = config.certificates.get(name) else { return Ok(exit) };
    let folder = StateDir::new(&config.state_dir).folder(name);
    // Even after a failure: a server that does not use the certificate yet cannot be seen serving it.
    if folder.path().join("fullchain.pem").exists() {
        output::print_lines(["", server_lines::for_certificate(certificate, folder.path()).trim_end()]);
        output::print_lines([
            "",
            &format!("Once the server's config has them, reload it, as with `certkeeper deploy {name}`."),
        ]);
    } else if exit != Exit::Success {
        let file = certificate.file.display();
        say(format!(
            "{name} stays declared in {file}. `certkeeper doctor {name}` looks for the cause, and `certkeeper renew {name}` tries again."
        ));
    }
    Ok(exit)
}

fn say(line: String) {
    output::print_lines([output::printable(&line)]);
}

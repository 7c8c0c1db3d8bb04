//! Which issuer a new certificate gets.

use super::Args;
use crate::cli::import::misuse;
use crate::cli::{CliError, output};
use crate::config::draft::{Base, Draft};
use crate::config::{Certificate, Config, Issuer, well_known};
use crate::import::issuers;
use crate::import::issuers::NewIssuer;
use crate::model::text::some_of;

/// For a host that has declared no issuer: it is free, and needs no account made beforehand.
const FIRST_ISSUER: &str = "letsencrypt";

/// The issuer's name. One that is not declared is added to the draft. `earlier` is what has this name now.
pub(super) fn choose(
    args: &Args,
    earlier: Option<&Certificate>,
    base: &Base,
    draft: &mut Draft,
) -> Result<String, CliError> {
    let config = &base.config;
    let earlier = earlier
        .and_then(|earlier| earlier.issuers.first())
        .filter(|issuer| !is_staging(issuer, config));
    let wanted = args
        .issuer
        .as_deref()
        .or(earlier.map(|issuer| issuer.name.as_str()));
    let wanted = wanted.map_or_else(|| implied(config), Ok)?;
    let directory = match well_known::by_name(wanted) {
        _ if config.issuers.contains_key(wanted) => return Ok(declared_issuer(args, wanted)),
        Some(known) => known.directory.into(),
        None if wanted.contains("://") => issuers::normal_directory(wanted)
            .map_err(String::from)
            .map_err(misuse)?,
        None => {
            let known = well_known::ISSUERS
                .iter()
                .map(|known| known.name)
                .filter(|name| !config.issuers.contains_key(*name));
            let names = some_of(config.issuers.keys().map(String::as_str).chain(known), 20);
            return Err(misuse(format!(
                "there is no issuer \"{wanted}\"; give a directory's URL, or one of: {names}"
            )));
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
        let place = if wanted.starts_with(FIRST_ISSUER) {
            "at https://letsencrypt.org/repository/"
        } else {
            "on its site"
        };
        return Err(misuse(format!(
            "the issuer {wanted} is not declared yet; read its terms of service {place}, then add --accept-terms"
        )));
    }
    let ca_file = args.ca_file.as_ref().map(|path| {
        path.canonicalize()
            .map_err(|error| misuse(format!("cannot read {}: {error}", path.display())))
    });
    let issuer = NewIssuer {
        directory,
        comment: "The terms of service were accepted with `certkeeper add --accept-terms`.".into(),
        contact: args.contact.clone(),
        ca_file: ca_file.transpose()?,
        eab: None,
    };
    issuer
        .declare(base, draft)
        .map_err(String::from)
        .map_err(misuse)
}

/// Never a staging CA: its certificates look like real ones until a browser refuses them.
fn implied(config: &Config) -> Result<&str, CliError> {
    let default = config
        .default_issuer
        .as_ref()
        .and_then(|name| config.issuers.get(name));
    let others: Vec<_> = config
        .issuers
        .values()
        .filter(|issuer| !is_staging(issuer, config))
        .collect();
    match (default, &others[..], config.set_aside.first()) {
        (Some(default), ..) if !is_staging(default, config) => Ok(&default.name),
        (_, [only], _) if config.issuers.len() > 1 && only.acme().is_some() => Ok(&only.name),
        (_, [_, ..], _) => Err(misuse(format!(
            "choose an issuer with --issuer, one of: {}",
            some_of(config.issuers.keys(), 20)
        ))),
        (_, [], Some(bad)) => {
            let file = bad.file.display();
            Err(misuse(format!(
                "{file} has errors, and may declare the issuer; run `certkeeper check`, or give --issuer"
            )))
        }
        (_, [], None) => Ok(FIRST_ISSUER),
    }
}

fn is_staging(issuer: &Issuer, config: &Config) -> bool {
    let directory = issuer.directory();
    let production = config.issuers.values().filter_map(|other| other.acme());
    let mut production = production.filter(|other| other.endpoint.directory != directory);
    issuer.is_staging()
        || production.any(|other| other.staging_directory.as_ref() == Some(&directory))
}

fn declared_issuer(args: &Args, name: &str) -> String {
    if args.contact.is_some() || args.ca_file.is_some() {
        output::warning(&format!(
            "[issuer.{name}] is declared already, so --contact and --ca-file change nothing"
        ));
    }
    name.into()
}

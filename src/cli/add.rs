//! `certkeeper add`.

use std::path::PathBuf;

use super::values;
use crate::command::{CommandError, Exit};
use crate::config::WebServer;
use crate::daemon::owner::Invocation;
use crate::model::{Identifier, KeyType};
use crate::setup::{self, AddOptions, IfDeclared, NameOrDomain};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("server").args(["nginx", "apache"])))]
pub struct Args {
    /// The certificate's name, for its files and for commands. A domain alone is both the name and
    /// the only domain
    #[arg(required_unless_present = "all")]
    name: Option<NameOrDomain>,
    /// The DNS names, wildcards and IP addresses that it is for
    #[arg(value_name = "DOMAIN")]
    domains: Vec<Identifier>,
    /// Get the certificate through nginx, and edit nginx's config to use it
    #[arg(long)]
    nginx: bool,
    /// Get the certificate through Apache, and edit Apache's config to use it
    #[arg(long)]
    apache: bool,
    /// With --nginx or --apache: a certificate for each site that has no TLS
    #[arg(long, requires = "server", conflicts_with_all = ["name", "replace", "expand", "verify"])]
    all: bool,
    /// With --nginx or --apache: also redirect the site from HTTP to HTTPS
    #[arg(long)]
    redirect: bool,
    /// A declared issuer, a well-known one, or a directory's URL [default: the only one declared,
    /// else letsencrypt]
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
    /// Answer challenges through this declared [dns.NAME] section; with --webroot, only those of
    /// wildcards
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
    /// Add the domains to a certificate that `add` or `import` declared, and keep its other keys
    #[arg(long, requires = "domains", conflicts_with = "replace")]
    expand: bool,
    /// The type of its key [default: ecdsa-p256, or that of the site's certificate]
    #[arg(long, value_name = "TYPE", value_parser = values::key_type())]
    key_type: Option<KeyType>,
    /// Keep an edit after which a site answers differently
    #[arg(long)]
    force: bool,
    /// Print the declaration and the edits, run the checks, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also get the certificate, and print the lines for the server's config
    #[arg(long)]
    wait: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let web_server = if args.nginx {
        Some(WebServer::Nginx)
    } else if args.apache {
        Some(WebServer::Apache)
    } else {
        None
    };

    let if_declared = if args.replace {
        IfDeclared::Replace
    } else if args.expand {
        IfDeclared::Expand
    } else {
        IfDeclared::Refuse
    };

    let options = AddOptions {
        first_word: args.name,
        domains: args.domains,
        web_server,
        redirect: args.redirect,
        issuer: args.issuer,
        accept_terms: args.accept_terms,
        contact: args.contact,
        ca_file: args.ca_file,
        webroot: args.webroot,
        dns: args.dns,
        services: args.services,
        verify: args.verify,
        template: args.template,
        key_type: args.key_type,
        if_declared,
        force: args.force,
        dry_run: args.dry_run,
        wait: args.wait,
    };
    setup::add(invocation, &options).await
}

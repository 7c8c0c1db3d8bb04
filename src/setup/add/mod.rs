//! `add`: declares a certificate in a file of its own and, if asked to, gets it.

mod declaration;
mod first_order;
mod issuer;
mod options;
mod section;
mod server_lines;
mod with_web_server;

use self::declaration::NewDeclaration;
pub use self::options::{AddOptions, NameOrDomain};
use crate::command::{self, CommandError, Console, Exit, printable};
use crate::config::Certificate;
use crate::config::draft::BaseConfig;
use crate::daemon::owner::invocation::{Invocation, saving};
use crate::model::{CertificateName, Identifier, Problem};
use crate::pki;
use crate::store::files::StateDir;

pub async fn add(invocation: &Invocation, options: &AddOptions) -> Result<Exit, CommandError> {
    let console = invocation.console;
    let base = BaseConfig::load(&invocation.config).map_err(CommandError::bad_config)?;
    let declaration = NewDeclaration::draft(console, options, &base)?;
    let certificate = &declaration.certificate;
    if options.redirect && certificate.web_server.is_none() {
        let problem = Problem::new("--redirect needs --nginx or --apache");
        return Err(CommandError::misuse(problem));
    }

    invocation.check_release().await?;
    describe(console, options, certificate);
    if let Some(server) = certificate.web_server {
        let setup = with_web_server::Setup {
            invocation,
            base: &base,
            declaration: &declaration,
            server,
            redirect: options.redirect,
        };
        return setup.run().await;
    }

    declaration.register(invocation, &base).await?;
    declaration.write(invocation, &base).await?;
    if options.wait {
        return issue_and_advise(invocation, &base, options.name()).await;
    }
    leave_to_daemon(invocation, &base, options.name()).await?;
    Ok(Exit::Success)
}

/// Says what will be ordered and from whom, since both are easy to get wrong.
fn describe(console: &dyn Console, options: &AddOptions, certificate: &Certificate) {
    let name = &certificate.name;
    let names = &certificate.request.names;
    let domains: Vec<_> = names.iter().map(Identifier::to_string).collect();
    let issuers: Vec<_> = certificate
        .issuers
        .iter()
        .map(|issuer| issuer.name.as_str())
        .collect();
    console.say(format!(
        "Certificate {name}: for {}, from the issuer {}",
        domains.join(", "),
        issuers.join(" or ")
    ));

    if let NameOrDomain::Either(_, domain) = &options.first_word
        && !options.domains.is_empty()
        && !pki::covers(names, domain)
    {
        let domains = domains.join(" ");
        console.warning(&printable(format!(
            "{domain} is only the certificate's name, and the certificate is not valid for it. \
             To include it, run this with the same options: \
             certkeeper add {name} {domain} {domains} --replace"
        )));
    }

    if certificate.issuers.iter().any(|issuer| issuer.is_staging()) {
        console.warning("this is a staging CA, so browsers will not trust the certificate");
    }
}

async fn leave_to_daemon(
    invocation: &Invocation,
    base: &BaseConfig,
    name: &CertificateName,
) -> Result<(), CommandError> {
    let console = invocation.console;
    if !command::is_daemon_running(&StateDir::new(&base.config.state_dir)).await {
        console.say(format!(
            "No daemon is running: start it, or get the certificate with `certkeeper renew {name}`."
        ));
        return Ok(());
    }

    saving::reload(invocation).await?;
    console.say(format!(
        "The daemon gets the certificate now; see `certkeeper status {name}`."
    ));
    Ok(())
}

async fn issue_and_advise(
    invocation: &Invocation,
    base: &BaseConfig,
    name: &CertificateName,
) -> Result<Exit, CommandError> {
    let console = invocation.console;
    let outcome = first_order::renew(invocation, name).await?;
    let config = invocation.load()?;
    let exit = first_order::show(console, &config, name, outcome);

    let Some(certificate) = config.certificates.get(name) else {
        return Ok(exit);
    };
    let folder = StateDir::new(&config.state_dir).folder(name);
    if folder.path().join("fullchain.pem").exists() {
        // Even after a failure: a server that does not use it yet cannot be seen serving it.
        server_lines::print(invocation, base, certificate).await;
    } else if exit != Exit::Success {
        let file = certificate.file.display();
        console.say(format!(
            "{name} stays declared in {file}. To find the cause, run: certkeeper doctor {name}"
        ));
        console.say(format!("To try again, run: certkeeper renew {name}"));
        console.say("To correct an option, run `certkeeper add` again with --replace.");
    }
    Ok(exit)
}

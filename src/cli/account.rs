//! `certkeeper account`.

use super::output;
use crate::command::{AccountAction, CommandError, Exit, Listing, Request, printable};
use crate::daemon::owner::Invocation;
use crate::issuer::acme::AccountSummary;
use crate::model::{Identifier, Problem};

#[derive(clap::Args)]
pub struct Args {
    action: Action,
    issuer: String,
    /// For `record`: the name to validate; a wildcard also covers all names below it
    #[arg(required_if_eq("action", "record"))]
    domain: Option<Identifier>,
    /// Print what `show` finds as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Ask the CA about the account
    Show,
    /// Print the TXT record for dns-persist-01, as a line of a zone file
    Record,
    /// Give the account a new key
    RotateKey,
    /// Deactivate the account for good; the next order makes a new one
    Deactivate,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let request = request(args.action, args.issuer, args.domain).map_err(CommandError::misuse)?;
    let outcome = invocation.ask(request).await?;

    if let Some(Listing::Account(account)) = &outcome.listing {
        if args.json {
            output::print_json(account)?;
        } else {
            output::print_lines(lines(account));
        }
    }
    Ok(output::show(&outcome))
}

fn request(action: Action, issuer: String, domain: Option<Identifier>) -> Result<Request, Problem> {
    let action = match (action, domain) {
        (Action::Show, None) => AccountAction::Show,
        (Action::RotateKey, None) => AccountAction::RotateKey,
        (Action::Deactivate, None) => AccountAction::Deactivate,
        (Action::Record, Some(domain @ Identifier::Dns(_))) => {
            return Ok(Request::AccountRecord { issuer, domain });
        }
        _ => {
            return Err(Problem::new(
                "only `account record` takes a domain, and it takes no IP address",
            ));
        }
    };
    Ok(Request::Account { issuer, action })
}

fn lines(account: &AccountSummary) -> Vec<String> {
    let contact = if account.contact.is_empty() {
        "none".into()
    } else {
        account.contact.join(", ")
    };

    let line = |label: &str, value: &str| format!("{label:11} {}", printable(value));
    vec![
        line("directory", &account.directory),
        line("account", &account.url),
        line("status", &account.status),
        line("contact", &contact),
        line("thumbprint", &account.thumbprint),
        line("key", &account.key_file.to_string_lossy()),
    ]
}

//! The command line. Its doc comments are the `--help` text and the man page.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use super::log::LogOptions;
use super::{add, alert, backup, check, doctor, import, listing, manual, renew, status, wait};
use crate::model::CertificateName;
use crate::model::order::RevocationReason;

const EXIT_CODES: &str = "Exit codes:
  0  all that was asked for is in place
  1  something is not; everything else was still done
  2  bad usage, or a bad main config file; nothing was changed";

/// Gets certificates, reloads the services that use them, and proves that they are served
#[derive(Parser)]
#[command(name = "certkeeper", version, after_help = EXIT_CODES)]
pub struct Cli {
    /// The main config file; conf.d/*.toml beside it is read too
    #[arg(
        long,
        short,
        global = true,
        value_name = "FILE",
        env = "CERTKEEPER_CONFIG",
        default_value = "/etc/certkeeper/config.toml"
    )]
    pub config: PathBuf,
    #[command(flatten)]
    pub log: LogOptions,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the daemon; SIGHUP reads the config again, SIGTERM stops it
    Run,
    /// Issue what is missing or due, deliver it, verify it, and exit
    Renew(renew::Args),
    /// Show each certificate's state and, where it is not ok, why
    Status(status::Args),
    /// Validate the config, offline and without its secrets
    Check(check::Args),
    /// Declare a certificate in conf.d/NAME.toml
    Add(add::Args),
    /// Find what would make the next renewal fail, without placing an order
    Doctor(doctor::Args),
    /// Show a certificate's revisions, attempts, errors and reloads
    History(listing::HistoryArgs),
    /// Show the fleet's hosts, and who lags on what
    Fleet(super::fleet::Args),
    /// List the sites of nginx and Apache, and the certificate that each uses
    Sites(super::sites::Args),
    /// Edit the config of nginx or Apache, for the certificates that have `web_server`
    Attach(super::attach::AttachArgs),
    /// Take the edits of `attach` back
    Detach(super::attach::DetachArgs),
    /// Return once the certificates and their outputs are on disk
    Wait(wait::Args),
    /// Make the running daemon read its config again, and wait for the result
    Reload,
    /// Deliver certificates again, without ordering
    Deploy {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<CertificateName>,
    },
    /// Make the previous valid revision current again, and deliver it
    Rollback {
        name: CertificateName,
        /// Any revision that is kept, also a later one; `history` lists them
        #[arg(long, value_name = "REVISION")]
        to: Option<u64>,
    },
    /// Leave certificates, their outputs and their services alone, while you put files in by hand
    Pause {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<CertificateName>,
        /// Resume by itself after this long, such as 8h
        #[arg(long = "for", value_name = "TIME", value_parser = wait::duration)]
        span: Option<std::time::Duration>,
    },
    /// End a pause, and put the current revision back in place
    Resume {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<CertificateName>,
    },
    /// Print the TLSA records for the current key and the next
    Tlsa { name: CertificateName },
    #[command(hide = true, alias = "show", alias = "list")]
    Certificates {
        #[arg(allow_hyphen_values = true, hide = true)]
        rest: Vec<String>,
    },
    #[command(hide = true)]
    Delete {
        #[arg(allow_hyphen_values = true, hide = true)]
        rest: Vec<String>,
    },
    #[command(hide = true)]
    Certonly {
        #[arg(allow_hyphen_values = true, hide = true)]
        rest: Vec<String>,
    },
    /// Revoke the current revision; a certificate that is still declared is replaced, with a new key
    Revoke {
        name: CertificateName,
        /// unspecified, key-compromise, affiliation-changed, superseded or cessation-of-operation
        #[arg(long, default_value = "unspecified")]
        reason: RevocationReason,
    },
    /// List everything that certkeeper created, and for whom
    Files(listing::FilesArgs),
    /// Delete what belongs to certificates that are no longer declared
    Remove {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<CertificateName>,
        /// Revoke the current revision first
        #[arg(long)]
        revoke: bool,
        /// A name that is gone already is no error
        #[arg(long)]
        if_exists: bool,
        /// Also delete files that someone has changed, and forget leftovers
        #[arg(long)]
        force: bool,
    },
    /// Remove every certificate that is no longer declared
    Prune {
        /// Only say what would be deleted
        #[arg(long)]
        dry_run: bool,
    },
    /// Adopt another client's certificates, and write their config into conf.d/
    Import(import::Args),
    /// Show or maintain an issuer's ACME account
    Account {
        action: AccountAction,
        issuer: String,
        /// For `record`: the name to validate; a wildcard also covers all names below it
        #[arg(required_if_eq("action", "record"))]
        domain: Option<crate::model::Identifier>,
        /// Print what `show` finds as JSON
        #[arg(long)]
        json: bool,
    },
    /// Send a test alert
    Alert(alert::Args),
    /// Write one consistent archive of the state
    Backup(backup::BackupArgs),
    /// Fill the state directory from an archive
    Restore(backup::RestoreArgs),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
    /// Own the state as its user, for a command that root has started, until standard input closes
    #[command(hide = true)]
    OwnState,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AccountAction {
    /// Ask the CA about the account
    Show,
    /// Print the TXT record for dns-persist-01, as a line of a zone file
    Record,
    /// Give the account a new key
    RotateKey,
    /// Deactivate the account for good; the next order makes a new one
    Deactivate,
}

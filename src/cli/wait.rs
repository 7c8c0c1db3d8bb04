//! `certkeeper wait`.

use std::time::Duration;

use super::values::duration;
use crate::command::{CommandError, Exit};
use crate::daemon::owner::Invocation;
use crate::daemon::owner::invocation::wait::{Until, wait};
use crate::model::CertificateName;

#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<CertificateName>,
    /// Also wait until the revision on disk is what the config asks for
    #[arg(long)]
    current: bool,
    /// Give up after this long, such as 90s or 10m
    #[arg(long, default_value = "10m", value_parser = duration)]
    timeout: Duration,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit, CommandError> {
    let until = if args.current {
        Until::Current
    } else {
        Until::OnDisk
    };
    wait(invocation, &args.names, until, args.timeout).await?;
    Ok(Exit::Success)
}

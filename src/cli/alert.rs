//! `certkeeper alert`.

use super::{Exit, Failure, Invocation};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, _: &Invocation) -> Result<Exit, Failure> {
    Err(Failure::misuse("this release has no `alert` command"))
}

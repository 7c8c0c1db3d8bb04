//! `certkeeper manual`.

use super::{Exit, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: clap::Command) -> Result<Exit, Failure> {
    Err(Failure::misuse("this release has no `manual` command"))
}

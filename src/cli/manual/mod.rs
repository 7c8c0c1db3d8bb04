//! `certkeeper manual`: writes the man pages and shell completions, for packaging.

mod markdown;

use std::path::{Path, PathBuf};
use std::{env, io};

use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use jiff::Timestamp;

use crate::command::{CommandError, Exit};
use crate::os::file::{self, Access, At, FileError};

/// The page is made from the reference, so that the two cannot drift apart.
const CONFIG_REFERENCE: &str = include_str!("../../../docs/config.md");
const CONFIG_PAGE_END: &str = "## See also\n\n`certkeeper`(1), `certkeeper-check`(1)";
/// What the main page says beyond the command line's own help.
const MAIN_PAGE_END: &str = include_str!("main-page.md");
const COMMAND_PAGE_END: &str = "## See also\n\n`certkeeper`(1), `certkeeper-config`(5)";
const SOURCE: &str = concat!("certkeeper ", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
pub struct Args {
    /// Gets the folders man1, man5 and completions
    dir: PathBuf,
}

pub fn run(args: &Args, command: &clap::Command) -> Result<Exit, CommandError> {
    let mut documented = without_hidden(command).disable_help_subcommand(true);
    documented.build();
    write_command_pages(&args.dir.join("man1"), &documented, MAIN_PAGE_END)?;

    let config_page = config_page().render();
    write(
        &args.dir.join("man5/certkeeper-config.5"),
        config_page.as_bytes(),
    )?;

    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        let mut script = Vec::new();
        clap_complete::generate(
            shell,
            &mut without_hidden(command),
            "certkeeper",
            &mut script,
        );
        write(
            &args
                .dir
                .join("completions")
                .join(shell.file_name("certkeeper")),
            &script,
        )?;
    }
    Ok(Exit::Success)
}

/// clap_complete would offer hidden commands, and clap has no way to remove one.
fn without_hidden(command: &clap::Command) -> clap::Command {
    let about = command.get_about().cloned().unwrap_or_default();
    let long_about = command.get_long_about().unwrap_or(&about).clone();
    // A page must not show the environment of the machine that built it.
    let args = command
        .get_arguments()
        .map(|arg| arg.clone().hide_env_values(arg.get_env().is_some()));
    let visible = command
        .get_subcommands()
        .filter(|command| !command.is_hide_set());

    clap::Command::new("certkeeper")
        .version(env!("CARGO_PKG_VERSION"))
        .about(about)
        .long_about(long_about)
        .subcommand_required(true)
        .args(args)
        .subcommands(visible)
}

/// A page for the command, which ends with the Markdown `end`, and one for each subcommand.
fn write_command_pages(folder: &Path, command: &clap::Command, end: &str) -> Result<(), FileError> {
    let man = Man::new(command.clone())
        .source(SOURCE)
        .date(date())
        .manual("User Commands");
    let path = folder.join(man.get_filename());
    let page = render(&man, end).at("write", &path)?;
    write(&path, &page)?;

    for subcommand in command.get_subcommands() {
        write_command_pages(folder, subcommand, COMMAND_PAGE_END)?;
    }
    Ok(())
}

fn render(man: &Man, end: &str) -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    man.render(&mut page)?;

    let mut roff = Roff::new();
    markdown::append(&mut roff, end);
    roff.to_writer(&mut page)?;
    Ok(page)
}

fn config_page() -> Roff {
    let mut roff = Roff::new();
    roff.control(
        "TH",
        ["certkeeper-config", "5", &date(), SOURCE, "File Formats"],
    );
    roff.control("SH", ["NAME"]);
    roff.text([roman("certkeeper-config - the config files of certkeeper")]);

    markdown::append(&mut roff, CONFIG_REFERENCE);
    markdown::append(&mut roff, CONFIG_PAGE_END);
    roff
}

fn date() -> String {
    let time = source_date().unwrap_or_else(Timestamp::now);
    time.strftime("%Y-%m-%d").to_string()
}

/// `$SOURCE_DATE_EPOCH` makes a build reproducible.
fn source_date() -> Option<Timestamp> {
    let seconds = env::var("SOURCE_DATE_EPOCH").ok()?.parse().ok()?;
    Timestamp::from_second(seconds).ok()
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    if let Some(folder) = path.parent() {
        file::create_folder(folder, 0o755)?;
    }
    file::create(path, bytes, Access::PUBLIC)?;
    Ok(())
}

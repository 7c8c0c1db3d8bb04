//! `manual`: writes the man pages and shell completions, for packaging.

use std::io;
use std::path::{Path, PathBuf};

use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Inline, Roff, bold, italic, roman};

use super::{CliError, Exit};
use crate::os::file;
use crate::os::file::{Access, At, FileError};

/// The page is made from the reference, so that the two cannot drift apart.
const CONFIG_REFERENCE: &str = include_str!("../../docs/config.md");
const SOURCE: &str = concat!("certkeeper ", env!("CARGO_PKG_VERSION"));

/// What the main page says beyond the command line's own help.
const MAIN_SECTIONS: &str = "\
## Exit status

| Code | Meaning |
|---|---|
| `0` | All that was asked for is in place. |
| `1` | Something is not. The rest was still done. |
| `2` | Bad usage or a bad config. Nothing was changed. |

## Files

| Path | Holds |
|---|---|
| `/etc/certkeeper/config.toml` | The main config, unless `--config` or `$CERTKEEPER_CONFIG` names another. |
| `/etc/certkeeper/conf.d/` | Further config files. |
| `/var/lib/certkeeper/certs/NAME/` | A certificate's `fullchain.pem`, `privkey.pem`, `cert.pem` and `chain.pem`. |

## Units

| Unit | Does |
|---|---|
| `certkeeper.service` | Runs the daemon. |
| `certkeeper-renew.timer` | Runs `certkeeper renew` every hour, in the daemon's place. |
| `certkeeper-wait@NAME.service` | Holds the units that are ordered after it until the certificate is on disk. |

## See also

`certkeeper-config`(5), and the manual in `/usr/share/doc/certkeeper/docs/`.
";

#[derive(clap::Args)]
pub struct Args {
    /// Gets the folders man1, man5 and completions
    dir: PathBuf,
}

pub fn run(args: Args, command: clap::Command) -> Result<Exit, CliError> {
    write_all(&args.dir, &command)?;
    Ok(Exit::Success)
}

fn write_all(dir: &Path, command: &clap::Command) -> Result<(), FileError> {
    let mut documented = without_hidden(command).disable_help_subcommand(true);
    documented.build();
    write_command_pages(&dir.join("man1"), &documented, MAIN_SECTIONS)?;
    write(
        &dir.join("man5/certkeeper-config.5"),
        config_page().render().as_bytes(),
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
            &dir.join("completions").join(shell.file_name("certkeeper")),
            &script,
        )?;
    }
    Ok(())
}

/// clap_complete would offer hidden commands, and clap has no way to remove one.
fn without_hidden(command: &clap::Command) -> clap::Command {
    clap::Command::new("certkeeper")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .long_about(
            command
                .get_long_about()
                .or(command.get_about())
                .cloned()
                .unwrap_or_default(),
        )
        .subcommand_required(true)
        // A page must not show the environment of the machine that built it.
        .args(
            command
                .get_arguments()
                .map(|arg| arg.clone().hide_env_values(arg.get_env().is_some())),
        )
        .subcommands(
            command
                .get_subcommands()
                .filter(|command| !command.is_hide_set()),
        )
}

fn write_command_pages(
    dir: &Path,
    command: &clap::Command,
    last_sections: &str,
) -> Result<(), FileError> {
    let man = Man::new(command.clone())
        .source(SOURCE)
        .date(date())
        .manual("User Commands");
    let path = dir.join(man.get_filename());
    let mut page = Vec::new();
    render(&man, last_sections, &mut page).at("write", &path)?;
    write(&path, &page)?;
    let see_also = "## See also\n\n`certkeeper`(1), `certkeeper-config`(5)";
    command
        .get_subcommands()
        .try_for_each(|command| write_command_pages(dir, command, see_also))
}

fn render(man: &Man, last_sections: &str, page: &mut Vec<u8>) -> io::Result<()> {
    man.render(page)?;
    let mut roff = Roff::new();
    add_markdown(&mut roff, last_sections);
    roff.to_writer(page)
}

fn config_page() -> Roff {
    let mut roff = Roff::new();
    roff.control(
        "TH",
        ["certkeeper-config", "5", &date(), SOURCE, "File Formats"],
    );
    roff.control("SH", ["NAME"])
        .text([roman("certkeeper-config - the config files of certkeeper")]);
    add_markdown(&mut roff, CONFIG_REFERENCE);
    add_markdown(
        &mut roff,
        "## See also\n\n`certkeeper`(1), `certkeeper-check`(1)",
    );
    roff
}

/// `$SOURCE_DATE_EPOCH` makes a build reproducible.
fn date() -> String {
    let given = std::env::var("SOURCE_DATE_EPOCH")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    let given = given.and_then(|seconds| time::OffsetDateTime::from_unix_timestamp(seconds).ok());
    given
        .unwrap_or_else(time::OffsetDateTime::now_utc)
        .date()
        .to_string()
}

/// Knows only what our own pages use: headings, paragraphs, lists, fenced code and tables.
fn add_markdown(roff: &mut Roff, markdown: &str) {
    let mut lines = markdown.lines().peekable();
    let mut in_paragraph = false;
    while let Some(line) = lines.next() {
        let continues = std::mem::take(&mut in_paragraph);
        if line.starts_with("```") {
            roff.control("PP", [])
                .control("RS", ["4"])
                .control("nf", []);
            for code in lines.by_ref().take_while(|line| !line.starts_with("```")) {
                roff.text([roman(code)]);
            }
            roff.control("fi", []).control("RE", []);
        } else if line.starts_with('|') {
            let rows = std::iter::from_fn(|| lines.next_if(|line| line.starts_with('|')));
            rows.skip(1)
                .for_each(|row| add_row(roff, &cells(line), &cells(row)));
        } else if line.starts_with("# ") {
            roff.control("SH", ["DESCRIPTION"]);
        } else if let Some(title) = line.strip_prefix("## ") {
            // A section of the config keeps its spelling.
            let title = if title.starts_with('[') {
                title.into()
            } else {
                title.to_uppercase()
            };
            roff.control("SH", [title.as_str()]);
        } else if line.starts_with("###") {
            roff.control("SS", [line.trim_start_matches(['#', ' '])]);
        } else if let Some(item) = line.strip_prefix("- ") {
            roff.control("IP", ["\\(bu", "2"]).text(inlines(item));
            in_paragraph = true;
        } else if !line.is_empty() {
            if !continues {
                roff.control("PP", []);
            }
            roff.text(inlines(line.trim_start()));
            in_paragraph = true;
        }
    }
}

/// A terminal is too narrow for these tables, so a row becomes a tagged paragraph.
fn add_row(roff: &mut Roff, header: &[&str], row: &[&str]) {
    let Some(tag) = row.first() else { return };
    roff.control("TP", []).text(inlines(tag));
    let mut columns: Vec<_> = header.iter().zip(row).skip(1).collect();
    columns.sort_by_key(|(title, _)| **title != "Meaning");
    for (title, cell) in columns {
        if *title != "Meaning" && (header.len() > 2 || *title == "At most") {
            roff.text([italic(format!("{}:", title.replace('`', "")))]);
        }
        roff.text(inlines(cell)).control("br", []);
    }
}

fn cells(row: &str) -> Vec<&str> {
    row.trim()
        .trim_matches('|')
        .split(" | ")
        .map(str::trim)
        .collect()
}

/// Code is bold, and a link is spelled out.
fn inlines(text: &str) -> Vec<Inline> {
    let parts = text
        .split('`')
        .enumerate()
        .filter(|(_, part)| !part.is_empty());
    parts
        .map(|(index, part)| {
            if index % 2 == 1 {
                bold(part)
            } else {
                roman(without_links(part))
            }
        })
        .collect()
}

fn without_links(text: &str) -> String {
    let link = text
        .split_once("](")
        .and_then(|(head, tail)| Some((head.rsplit_once('[')?, tail.split_once(')')?)));
    match link {
        Some(((before, label), (target, after))) => {
            format!("{before}{label} ({target}){}", without_links(after))
        }
        None => text.into(),
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    path.parent()
        .map_or(Ok(()), |folder| file::create_folder(folder, 0o755))?;
    file::create(path, bytes, Access::PUBLIC).map(drop)
}

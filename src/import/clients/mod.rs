//! The layouts of certbot, lego and acme.sh.

mod acme_sh;
mod certbot;
mod disk;
mod dns;
mod ini;
mod lego;

use std::fmt;
use std::path::Path;

use super::Tree;
use crate::model::Problem;
use crate::os::file::At;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    Certbot,
    Lego,
    #[value(name = "acme.sh", alias = "acme-sh")]
    AcmeSh,
}

impl Client {
    /// Fails only if the folder as a whole is of no use; a broken certificate is an entry like any other.
    pub fn read(self, folder: &Path) -> Result<Tree, Problem> {
        let folder = folder
            .canonicalize()
            .at("read", folder)
            .map_err(|error| error.to_string())?;
        let (tree, usual) = match self {
            Self::Certbot => (
                certbot::read(&folder)?,
                "that holds renewal/ and live/, usually /etc/letsencrypt",
            ),
            Self::Lego => (
                lego::read(&folder)?,
                "that holds certificates/ and accounts/, usually .lego",
            ),
            Self::AcmeSh => (
                acme_sh::read(&folder)?,
                "that holds account.conf, usually ~/.acme.sh",
            ),
        };
        if tree.entries.is_empty() {
            return Err(Problem::from(format!(
                "there is no certificate of {self} in {}; give the folder {usual}",
                folder.display()
            )));
        }
        Ok(tree)
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Certbot => "certbot",
            Self::Lego => "lego",
            Self::AcmeSh => "acme.sh",
        })
    }
}

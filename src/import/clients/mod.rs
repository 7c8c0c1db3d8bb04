//! The layouts of certbot, lego and acme.sh.

mod acme_sh;
mod certbot;
mod disk;
mod dns;
mod ini;
mod lego;

use std::path::Path;

pub use super::tree::Client;
use super::tree::Tree;
use crate::model::Problem;
use crate::os::file::At;

impl Client {
    /// Fails only if the folder as a whole is of no use; a broken certificate is an entry like any
    /// other.
    pub fn read(self, folder: &Path) -> Result<Tree, Problem> {
        let folder = folder.canonicalize().at("read", folder)?;
        let tree = match self {
            Self::Certbot => certbot::read(&folder)?,
            Self::Lego => lego::read(&folder)?,
            Self::AcmeSh => acme_sh::read(&folder)?,
        };

        if tree.entries.is_empty() {
            let what = format!("there is no certificate of {self} in {}", folder.display());
            let fix = format!("give the folder that holds {}", self.folder_hint());
            return Err(Problem::new(what).with_fix(fix));
        }
        Ok(tree)
    }

    /// What the client's folder holds, and where it is.
    fn folder_hint(self) -> &'static str {
        match self {
            Self::Certbot => "renewal/ and live/, usually /etc/letsencrypt",
            Self::Lego => "certificates/ and accounts/, usually .lego",
            Self::AcmeSh => "account.conf, usually ~/.acme.sh",
        }
    }
}

//! The ACME clients, and how each is run.

pub mod caddy;
pub mod certkeeper;
pub mod one_by_one;

use std::path::PathBuf;

use anyhow::Result;

use crate::sample::Sample;
use crate::scene::{Scene, Site};
use one_by_one::Tool;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    Certkeeper,
    Caddy,
    OneByOne(Tool),
}

impl Client {
    pub const CERTBOT: Self = Self::OneByOne(Tool::Certbot);
    pub const LEGO: Self = Self::OneByOne(Tool::Lego);
    pub const ACME_SH: Self = Self::OneByOne(Tool::AcmeSh);
    pub const PEERS: [Self; 4] = [Self::Caddy, Self::CERTBOT, Self::LEGO, Self::ACME_SH];

    pub fn program(self) -> &'static str {
        match self {
            Self::Certkeeper => "certkeeper",
            Self::Caddy => "caddy",
            Self::OneByOne(Tool::Certbot) => "certbot",
            Self::OneByOne(Tool::Lego) => "lego",
            Self::OneByOne(Tool::AcmeSh) => "acme.sh",
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Caddy { "Caddy" } else { self.program() }
    }

    pub fn path(self, scene: &Scene) -> PathBuf {
        if self == Self::Certkeeper {
            return scene.options.binary.clone();
        }
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&folders).map(|it| it.join(self.program())).find(|path| path.is_file());
        found.unwrap_or_else(|| self.program().into())
    }

    /// Gets this many certificates, starting with no account and no state.
    pub fn issue(self, scene: &Scene, certificates: usize) -> Result<Sample> {
        let site = scene.new_site(self, certificates)?;
        // What earlier runs left unwritten must not slow this one's syncs.
        nix::unistd::syncfs(std::fs::File::open(&site.folder)?)?;
        let sample = match self {
            Self::Certkeeper => certkeeper::issue(scene, &site),
            Self::Caddy => caddy::issue(scene, &site),
            Self::OneByOne(tool) => tool.issue(scene, &site),
        }?;
        scene.stocked.borrow_mut().insert((self, certificates), site);
        Ok(sample)
    }

    /// A site that holds this many certificates: an earlier row's, if there is one.
    pub fn stocked(self, scene: &Scene, certificates: usize) -> Result<Site> {
        if let Some(site) = scene.stocked.borrow().get(&(self, certificates)) {
            return Ok(site.clone());
        }
        if let Self::OneByOne(tool) = self {
            return tool.stock(scene, certificates);
        }
        self.issue(scene, certificates)?;
        self.stocked(scene, certificates)
    }
}

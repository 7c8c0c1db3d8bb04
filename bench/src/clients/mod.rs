//! How each client is run.

pub mod caddy;
pub mod certkeeper;
pub mod one_by_one;

use anyhow::Result;

use crate::client::Client;
use crate::sample::Sample;
use crate::scene::{Scene, Site};

impl Client {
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
        scene
            .stocked
            .borrow_mut()
            .insert((self, certificates), site);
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

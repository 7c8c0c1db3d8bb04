//! A server, or an appliance, and the certificates that it has loaded.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::NGINX;
use crate::model::{Problem, Timestamp};
use crate::pki::{Chain, Key};
use crate::simulation::world::Site;

/// How certkeeper can find out what a server serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::simulation) enum Sight {
    /// It is a unit, whose listening ports can be found.
    OwnPorts,
    /// Its section has a `verify` address. Its ports cannot be found.
    Declared,
    /// It is reloaded by a command, and nothing else is known of it.
    Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::simulation) enum Life {
    Running,
    /// On purpose.
    Stopped,
    Dead,
}

pub(in crate::simulation) struct Server {
    pub name: &'static str,
    pub sight: Sight,
    pub port: u16,
    pub life: Life,
    /// The sites in its config.
    pub sites: BTreeMap<Site, SiteConfig>,
}

pub(in crate::simulation) struct SiteConfig {
    pub files: Files,
    pub slot: Slot,
}

/// Where a pair is read from.
#[derive(Clone)]
pub(in crate::simulation) struct Files {
    pub chain: PathBuf,
    /// `None` for a key that certkeeper never sees.
    pub key: Option<PathBuf>,
}

/// What a server or an appliance holds for one site.
#[derive(Default)]
pub(in crate::simulation) struct Slot {
    pub held: Option<Chain>,
    /// What it held before, and may fall back on.
    earlier: Option<Chain>,
    /// Why it may hold something else than it was last given.
    pub surprise: Option<Surprise>,
    /// When it changed by itself, if it has loaded nothing since. A lie may have followed.
    pub changed_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::simulation) enum Surprise {
    /// It said that it had loaded the files, and had not.
    Lie(Timestamp),
    /// It changed with no word to certkeeper.
    Change(Timestamp),
}

impl Server {
    /// It loads the site when it is next reloaded, or started.
    pub fn add_site(&mut self, site: Site, files: Files, now: Timestamp) {
        let mut slot = Slot::default();
        // Only a survey shows that nginx has another site.
        if self.life != Life::Running || self.name == NGINX {
            slot.change_to(None, now);
        }
        self.sites.insert(site, SiteConfig { files, slot });
    }

    /// Stopping or dying, it loses what it held.
    pub fn end(&mut self, life: Life, now: Timestamp) {
        self.life = life;
        for site in self.sites.values_mut() {
            site.slot.change_to(None, now);
        }
    }

    /// A site whose files cannot be loaded is not served.
    pub fn start(&mut self, now: Timestamp) {
        // While it was down, nothing may have shown that it is meant for our certificates.
        let is_yet_to_be_found = self.name == NGINX && self.life != Life::Running;

        self.life = Life::Running;
        for site in self.sites.values_mut() {
            match site.files.read() {
                Ok(chain) if is_yet_to_be_found => site.slot.change_to(Some(chain), now),
                Ok(chain) => site.slot.load(chain),
                Err(_) => site.slot.change_to(None, now),
            }
        }
    }

    /// Loads the files of all its sites. It fails if those of a site in `changed` are unfit.
    pub fn reload(&mut self, changed: &[Site]) -> Result<(), Problem> {
        let mut loaded = Vec::new();
        for (name, site) in &mut self.sites {
            match site.files.read() {
                Ok(chain) => loaded.push((&mut site.slot, chain)),
                Err(problem) if changed.contains(name) => return Err(problem),
                Err(_) => {}
            }
        }

        for (slot, chain) in loaded {
            slot.load(chain);
        }
        Ok(())
    }

    /// For a name that it lacks, it presents the certificate of its first site.
    pub fn presented(&self, site: Site) -> Option<&Chain> {
        let own = self.sites.get(site).into_iter();
        own.chain(self.sites.values())
            .find_map(|site| site.slot.held.as_ref())
    }
}

impl Files {
    pub fn read(&self) -> Result<Chain, Problem> {
        let pem = fs::read(&self.chain).map_err(Problem::new)?;
        let chain = Chain::from_pem(&pem)?;

        if let Some(path) = &self.key {
            let key = Key::from_pem(&fs::read(path).map_err(Problem::new)?)?;
            if !chain.leaf().matches(&key) {
                return Err(Problem::new("the key does not match the certificate"));
            }
        }
        Ok(chain)
    }
}

impl Slot {
    pub fn load(&mut self, chain: Chain) {
        if self.held.as_ref() != Some(&chain) {
            self.earlier = self.held.replace(chain).or(self.earlier.take());
        }
        self.surprise = None;
        self.changed_at = None;
    }

    pub fn change_to(&mut self, chain: Option<Chain>, now: Timestamp) {
        self.held = chain;
        self.surprise = Some(Surprise::Change(now));
        self.changed_at = Some(now);
    }

    pub fn fall_back(&mut self, now: Timestamp) {
        if let Some(earlier) = self.earlier.clone() {
            self.change_to(Some(earlier), now);
        }
    }

    /// As when its config names `cert.pem` in the place of `fullchain.pem`.
    pub fn drop_issuers(&mut self, now: Timestamp) {
        if let Some(chain) = &self.held {
            self.change_to(Some(Chain::of(chain.leaf().clone())), now);
        }
    }
}

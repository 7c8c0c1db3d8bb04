//! The files that the operator provides: keys, requests, bought certificates and a root.

use std::fs;
use std::path::Path;

use super::section::{KeyPolicy, Section};
use crate::command::Adoption;
use crate::model::{Identifier, KeyType};
use crate::pki::{Chain, Key, Root};
use crate::simulation::DAY;
use crate::simulation::ca::Directory;
use crate::simulation::ca::authority::csr_for;
use crate::simulation::programs::Programs;

/// What lies in an output's place before certkeeper comes.
pub(super) const FOREIGN: &str = "somebody else's file";

/// Whether a bought pair may be installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fitness {
    Fit,
    Unfit,
}

pub(super) fn write_root(programs: &Programs) {
    let root = Root::generate("given", programs.world.now(), 10_000 * DAY).unwrap();
    write(&programs.folder.join("root.pem"), root.cert_pem());
    write(&programs.folder.join("root.key"), root.key_pem());
}

/// Writes a new `key_file` or `csr_file`, if the section has one. Says whether it does.
pub(super) fn replace_own_key(programs: &Programs, section: &Section) -> bool {
    match section.key {
        KeyPolicy::File => write(&section.path(programs, "own.key"), new_key().to_pem()),
        KeyPolicy::Csr => {
            let csr = csr_for(&new_key(), &section.names());
            write(&section.path(programs, "csr"), csr);
        }
        _ => return false,
    }
    true
}

/// Writes a new `cert_file` and `key_file`. While there are faults, the operator makes mistakes.
pub(super) fn buy(programs: &Programs, section: &Section) -> Fitness {
    let world = &programs.world;
    let (mut key, good) = new_pair(programs, &section.names());
    let leaf = good.leaf();

    let mut fitness = Fitness::Unfit;
    let mut pem = good.fullchain_pem();
    if world.strikes("given pair with another key", 12) {
        key = new_key();
    } else if world.strikes("given pair with no chain", 12) {
        pem = leaf.to_pem();
    } else if world.strikes("given pair with an expired chain", 12) {
        pem = leaf.to_pem() + &world.facts().ca.authority.expired_intermediate.to_pem();
    } else if world.strikes("given pair for another name", 12) {
        let name = format!("{}.example.com", section.site).parse().unwrap();
        let other;
        (key, other) = new_pair(programs, &[name]);
        pem = other.fullchain_pem();
    } else {
        world.count("given pair");
        fitness = Fitness::Fit;
    }

    write(&section.path(programs, "bought.pem"), pem);
    write(&section.path(programs, "bought.key"), key.to_pem());
    fitness
}

/// Overwrites the section's outputs with a good pair that certkeeper does not know.
pub(super) fn put_in_by_hand(programs: &Programs, section: &Section) {
    let (key, chain) = new_pair(programs, &section.names());
    let files = section.files(programs);

    write(&files.chain, chain.fullchain_pem());
    if let Some(path) = &files.key {
        write(path, key.to_pem());
    }
    programs.state().put_in_by_hand.push(chain);
}

/// The certificate that another client has got for the section, and has given to its servers.
pub(super) fn from_other_client(programs: &Programs, section: &Section) -> Adoption {
    let (key, chain) = new_pair(programs, &section.names());
    programs.world.facts().ca.remember(chain.leaf());
    for slot in programs.state().slots_of(section.site) {
        slot.load(chain.clone());
    }

    Adoption {
        name: section.name.parse().unwrap(),
        key_pem: Some(key.to_pem()),
        chain_pem: chain.fullchain_pem(),
        issuer: "ca".into(),
        directory: Directory::First.url().into(),
        profile: None,
    }
}

fn new_pair(programs: &Programs, names: &[Identifier]) -> (Key, Chain) {
    let key = new_key();
    let mut facts = programs.world.facts();
    let life = facts.now() - facts.lifetime / 100..facts.now() + facts.lifetime;
    let chain = facts.ca.authority.certify(&key, names, life);
    (key, chain)
}

fn new_key() -> Key {
    Key::generate(KeyType::EcdsaP256).unwrap()
}

pub(super) fn write(path: &Path, contents: impl AsRef<[u8]>) {
    fs::write(path, contents).unwrap();
}

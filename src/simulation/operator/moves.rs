//! What the operator does behind certkeeper's back: to outputs, to names and ports, and to the
//! state as a whole.

use std::{fs, mem};

use super::files::{self, FOREIGN};
use super::settings::Http01;
use super::{Operator, backup};
use crate::checks::simulated::Route;
use crate::daemon::owner::invocation::restore::IfInUse;
use crate::simulation::programs::{Life, Port80};
use crate::simulation::world::{SITES, Site};
use crate::store::db::{Export, Memory};

impl Operator {
    pub(super) fn may_block_output(&mut self, site: Site) {
        let section = self.section(site);
        let Some(path) = section.output_path(&self.programs) else {
            return;
        };
        if !self.world.one_in(3) {
            return;
        }

        files::write(&path, FOREIGN);
        self.world.count("foreign file");
        if section.output.is_some_and(|output| !output.adopts) {
            self.blocked.insert(site);
        }
    }

    pub(super) fn assert_foreign_files_are_untouched(&self) {
        for site in &self.blocked {
            let path = self.section(site).output_path(&self.programs).unwrap();
            let found = fs::read_to_string(path).unwrap_or_default();
            assert_eq!(
                found, FOREIGN,
                "{site} has touched a file that is not its own"
            );
        }
    }

    pub(super) fn may_tamper(&mut self, site: Site) {
        let Some(path) = self.section(site).output_path(&self.programs) else {
            return;
        };
        if self.blocked.contains(site) || !path.exists() {
            return;
        }

        let odds = if self.paused.contains(site) { 3 } else { 40 };
        if self.world.strikes("deleted output", 10) {
            fs::remove_file(path).unwrap();
        } else if self.world.strikes("files put in by hand", odds) {
            files::put_in_by_hand(&self.programs, self.section(site));
            self.needs_adopt.insert(site);
        } else {
            return;
        }

        let now = self.world.now();
        self.programs.state().tampered_at.insert(site, now);
    }

    /// A name may lead astray or come back, and another program may take port 80 or leave it.
    pub(super) fn may_change_surroundings(&mut self, site: Site) {
        let world = &self.world;
        let mut names = self.section(site).names();
        names.retain(|name| !name.is_wildcard());
        let name = names.swap_remove(world.pick(&[0, 1, 1, 1]).min(names.len() - 1));

        let route = world.pick(&[Route::Elsewhere, Route::Nowhere]);
        if world.strikes("name lost", 25) {
            world.facts().internet.lost_names.insert(name, route);
        } else if world.one_in(10) {
            world.facts().internet.lost_names.pop_first();
        }

        if self.settings.http01 == Http01::FreePort {
            if world.strikes("port 80 taken", 80) {
                self.programs.state().port_80 = Port80::Taken;
            } else if world.one_in(6) {
                self.reset_port_80();
            }
        }
    }

    pub(super) fn reset_port_80(&self) {
        self.programs.state().port_80 = match self.settings.http01 {
            Http01::FreePort | Http01::KeepsPort => Port80::Free,
            Http01::Webroot | Http01::BorrowsPort => Port80::Taken,
        };
    }

    pub fn may_back_up(&self, database: &Memory) {
        if self.world.one_in(40) {
            backup::write(&self.programs, database);
        }
    }

    /// While nothing runs. Returns what the store holds after a `restore`, if there is one.
    pub fn may_restore(&mut self, database: &Memory, odds: u32) -> Option<Export> {
        let has_backup = backup::archive_of(&self.programs).exists();
        let export = if has_backup && self.world.strikes("older backup restored", odds) {
            self.go_back()
        } else if self.world.strikes("moved to a new host", 2 * odds) {
            self.move_to_new_host(database)
        } else {
            return None;
        };

        self.programs.knowledge.forget_inspections();
        self.programs.undo_before_commands();
        Some(export)
    }

    /// What was issued or created since the backup is no longer certkeeper's.
    fn go_back(&mut self) -> Export {
        self.world.facts().internet.published.clear();
        for site in SITES {
            let audit = &mut self.world.facts().ca.audit;
            audit.excuse(site);
            audit.add_cause(site);
        }
        for site in SITES {
            self.programs.allow_unannounced_key(site);
            self.needs_adopt.insert(site);
        }
        backup::restore(&self.programs, IfInUse::Replace)
    }

    /// The new host has the same config and the same servers, which hold nothing yet.
    fn move_to_new_host(&self, database: &Memory) -> Export {
        backup::write(&self.programs, database);
        fs::remove_dir_all(self.programs.state_dir()).unwrap();
        fs::create_dir(self.programs.state_dir()).unwrap();

        for section in &self.settings.sections {
            if section.output.is_some() && !self.blocked.contains(section.site) {
                let files = section.files(&self.programs);
                for path in files.key.into_iter().chain([files.chain]) {
                    let _ = fs::remove_file(path);
                }
            }
        }
        for server in self.programs.state().servers.values_mut() {
            server.life = Life::Running;
            for (site, config) in mem::take(&mut server.sites) {
                server.add_site(site, config.files, self.world.now());
            }
        }
        backup::restore(&self.programs, IfInUse::Refuse)
    }
}

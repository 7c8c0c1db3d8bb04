//! What people do on single hosts: the edits and the commands of the operator of one host.

use super::Fleet;
use super::machine::Machine;
use crate::command::Request;
use crate::engine::Handle;
use crate::simulation::operator::{Command, Section};
use crate::simulation::world::{SITES, site_named};

impl Fleet {
    /// One round. A host that stands apart gets more commands, since they have more to go wrong.
    pub(super) fn let_people_work(&self) {
        let edited = self.any_machine();
        tracing::info!("somebody looks after {edited}");
        edited.operator().edit();

        let commanded = self.any_machine();
        for machine in self.machines() {
            let database = machine.state().database.clone();
            machine.operator().may_back_up(&database);

            let sections = machine.sections();
            let stands_apart = |section| machine.oddity(section).is_some();
            if machine.number == commanded.number
                || (self.world.one_in(2) && sections.iter().any(stands_apart))
            {
                machine.may_give_command();
            }
        }
    }
}

impl Machine {
    fn may_give_command(&self) {
        let Some(handle) = self.responsive_handle() else {
            return;
        };
        let store = &handle.shared().cx.store;
        let newest = |name: &str| store.record(&name.parse().unwrap()).counter;
        let command = self.operator().command(newest);

        if let Some(command) = command {
            self.give(command, handle);
        }
    }

    pub(super) fn give(&self, command: Command, handle: Handle) {
        tracing::info!("{self} gets a command");
        self.note_command(command.request());

        let run = command.run(self.programs.world.clone(), handle);
        self.state().commands.spawn(run);
    }

    /// Says what the command may cost at the CA, and whether it may bring an older certificate.
    fn note_command(&self, request: &Request) {
        let fleet = &self.fleet;
        match request {
            Request::Renew(renew) if renew.force => {
                let named = renew.names.first().map(|name| site_named(name.as_str()));
                for site in named.map_or(SITES.to_vec(), |site| vec![site]) {
                    fleet.audit().add_cause(site);
                }
            }
            Request::Revoke { name, .. } => {
                let site = site_named(name.as_str());
                fleet.audit().add_cause(site);
                if let Some(oddity) = self.section(site).and_then(|section| self.oddity(&section)) {
                    fleet.world.count(&format!("revoke on a {oddity} host"));
                }
            }
            Request::Remove { names, revoke, .. } if *revoke => {
                fleet.audit().add_cause(site_named(names[0].as_str()));
            }
            Request::Rollback { name, .. } => {
                let site = site_named(name.as_str());
                fleet.audit().allow_giving_up(site);
                self.state().may_go_back.insert(site);
            }
            Request::Cancel { names } => {
                fleet.audit().allow_giving_up(site_named(names[0].as_str()));
            }
            _ => {}
        }
    }

    /// How it stands apart from the other hosts, if it does.
    fn oddity(&self, section: &Section) -> Option<&'static str> {
        if self.is_paused(section) {
            Some("paused")
        } else if self.is_rolled_back(section) {
            Some("lagging")
        } else if !self.reaches_etcd() {
            Some("cut-off")
        } else {
            None
        }
    }
}

//! Taking on a config: at the start, on a signal or an edit, and before each command that changes something.

use std::sync::Arc;

use super::Engine;
use super::queue::Lane;
use super::request::Outcome;
use super::schedule::Entry;
use crate::config::{self, Config};
use crate::model::text;
use crate::steps::Managed;

impl Engine {
    pub(super) async fn begin(&mut self) {
        let roster = self.handle.shared.roster();
        self.entries =
            roster.managed.iter().map(|(name, managed)| (name.clone(), Entry::new(managed.clone()))).collect();
        if self.is_daemon {
            roster.config_errors().iter().for_each(|error| tracing::error!("a config file is set aside: {error}"));
            self.look_at_everything().await;
        } else {
            self.set_stateless().await;
        }
    }

    /// For a signal, an edit or `certkeeper reload`. A bad main file leaves the last good config at work.
    pub(super) async fn reload(&mut self) -> Outcome {
        if let Err(outcome) = self.read_config().await {
            return *outcome;
        }
        self.look_at_everything().await;
        let (roster, warnings) =
            (self.handle.shared.roster(), self.handle.shared.conditions.borrow().warnings.get("restart").cloned());
        let line = format!("read the config again: {}", text::count(roster.config.certificates.len(), "certificate"));
        tracing::info!("{line}");
        let problems =
            roster.config.set_aside.iter().flat_map(|file| &file.problems).map(|problem| problem.summary()).collect();
        Outcome { lines: vec![line], problems, warnings: warnings.into_iter().collect(), ..Outcome::default() }
    }

    pub(super) async fn read_config(&mut self) -> Result<(), Box<Outcome>> {
        if std::mem::take(&mut self.is_config_fresh) {
            return Ok(());
        }
        let (shared, old) = (self.handle.shared.clone(), self.handle.config());
        let path = old.path.clone();
        let loaded = self.cx.look(move || Ok(config::load(&path))).await.map_err(Outcome::problem)?;
        let errors: Vec<String> =
            loaded.as_ref().err().iter().flat_map(|it| &it.problems).map(|problem| problem.summary()).collect();
        errors
            .iter()
            .for_each(|error| tracing::error!("the config was rejected, and the last good one goes on: {error}"));
        shared.conditions.send_modify(|conditions| conditions.config_errors = errors.clone());
        let Ok(mut config) = loaded else {
            return Err(Outcome { misuse: true, problems: errors, ..Outcome::default() }.into());
        };

        let moved = (config.state_dir != old.state_dir).then(|| {
            format!(
                "`state_dir` needs a restart of certkeeper to change; until then it stays {}",
                old.state_dir.display()
            )
        });
        moved.iter().for_each(|warning| tracing::warn!("{warning}"));
        shared.set_warning("restart", moved);
        config.state_dir.clone_from(&old.state_dir);
        shared.solvers.configure(&config.http01, &config.tlsalpn01);
        shared.registry.configure(&config);
        if config.http01 != old.http01 {
            self.upkeep.held_port = None;
        }
        let earlier_errors = shared.roster().config_errors();
        self.enrol(Arc::new(config)).await;
        for error in shared.roster().config_errors().iter().filter(|error| !earlier_errors.contains(error)) {
            tracing::error!("a config file is set aside: {error}");
        }
        self.set_stateless().await;
        Ok(())
    }

    /// Takes on a config. Only the certificates that it changes are touched.
    pub(super) async fn enrol(&mut self, config: Arc<Config>) {
        let roster = match self.handle.shared.enrol(config).await {
            Ok(roster) => roster,
            Err(error) => return self.handle.shared.set_error("state", Some(error)),
        };
        self.handle.shared.set_error("state", None);
        let mut changed = Vec::new();
        for (name, managed) in &roster.managed {
            match self.entries.get_mut(name) {
                Some(entry) if Arc::ptr_eq(&entry.managed, managed) => continue,
                Some(entry) => {
                    let orders = |it: &Managed| {
                        it.certificate.as_ref().map(|it| (it.request.clone(), it.issuers.clone(), it.challenge.clone()))
                    };
                    if orders(&entry.managed) != orders(managed) {
                        entry.cancel(Lane::Issuance);
                    }
                    entry.cancel(Lane::Verify);
                    if managed.standing.is_retired() && !entry.managed.standing.is_retired() {
                        tracing::info!(
                            certificate = name.as_str(),
                            "retired: it has left the config, and its files stay"
                        );
                    }
                    entry.managed = managed.clone();
                }
                None => drop(self.entries.insert(name.clone(), Entry::new(managed.clone()))),
            }
            changed.push(managed.clone());
        }
        self.entries.retain(|name, entry| roster.managed.contains_key(name) || !entry.is_idle() || entry.passes > 0);
        if !changed.is_empty() {
            self.inspect(changed.clone()).await;
            changed.iter().for_each(|managed| self.consider(&managed.name));
            // A new certificate may have a shorter life than the pause between inspections allows for.
            self.upkeep.inspect_soon(self.cx.now());
        }
    }
}

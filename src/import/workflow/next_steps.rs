//! What is left for the operator to do after an import, or after its undoing.

use super::report::{DETAIL, ImportReport};
use super::take_over::{TakeOver, our_folder};
use crate::config::Certificate;
use crate::import::link::{self, KEPT};
use crate::import::{Client, Imported};
use crate::model::text::some_of;

/// How many certificates a step names.
const LISTED: usize = 10;
/// The indent of the paths under a step.
const PATH_INDENT: usize = 6;

/// `schedulers` are the old client's timers and cron jobs that are on.
pub(super) fn after_import(
    report: &mut ImportReport,
    take_over: &TakeOver<'_>,
    schedulers: &[String],
) {
    if take_over.imported().next().is_none() {
        return;
    }

    heading(report);
    see_to_notes(report, take_over);
    change_paths(report, take_over);
    add_services(report, take_over);
    await_outputs(report, take_over);
    stop_old_client(report, take_over, schedulers);
    step(
        report,
        "Run `certkeeper doctor`, and see that certkeeper runs: \
         `systemctl enable --now certkeeper`.",
    );
}

pub(super) fn after_undo(report: &mut ImportReport, client: Client, names: &[String]) {
    let names = some_of(names, LISTED);
    let stop_ours = format!(
        "certkeeper still renews {names} too. To stop that, delete their files from conf.d; \
         `certkeeper prune` then deletes its copies."
    );

    heading(report);
    step(
        report,
        &format!("Start {client}'s timer or cron job again."),
    );
    step(report, &stop_ours);
}

fn see_to_notes(report: &mut ImportReport, take_over: &TakeOver<'_>) {
    let waiting = take_over
        .imported()
        .filter(|(_, imported)| needs_action(imported))
        .map(|(_, imported)| &imported.name);

    let names = some_of(waiting, LISTED);
    if !names.is_empty() {
        step(
            report,
            &format!("See to the lines marked \"to do\", for {names}."),
        );
    }
}

fn needs_action(imported: &Imported) -> bool {
    !imported.obstacles.is_empty() || imported.notes.iter().any(|note| note.needs_action)
}

fn change_paths(report: &mut ImportReport, take_over: &TakeOver<'_>) {
    let (linked, unlinked): (Vec<_>, Vec<_>) = take_over
        .imported()
        .partition(|(entry, _)| link::is_linked(entry));

    if !linked.is_empty() {
        let text = format!(
            "Linked paths follow each renewal. Their originals end in .{KEPT}; --undo gives them \
             back."
        );
        step(report, &text);
    }
    if !unlinked.is_empty() {
        step(
            report,
            "certkeeper does not renew the files on the left. Change these paths in your \
             servers' configs, or import again with --link:",
        );
    }

    for (entry, imported) in unlinked {
        let folder = our_folder(&take_over.plan.config, &imported.name);
        for (old, part) in entry.files.iter().filter(|(old, _)| old.exists()) {
            let new = folder.join(part.file_name());
            report.indented(
                PATH_INDENT,
                format!("{} -> {}", old.display(), new.display()),
            );
        }
    }
}

fn add_services(report: &mut ImportReport, take_over: &TakeOver<'_>) {
    let without_reload = take_over
        .certificates()
        .filter(|certificate| reloads_nothing(certificate))
        .map(|certificate| &certificate.name);

    let names = some_of(without_reload, LISTED);
    if !names.is_empty() {
        let text = format!(
            "Nothing is reloaded after a renewal of {names}, except a running nginx or Apache that \
             names the files. For another server, add `services`."
        );
        step(report, &text);
    }
}

fn reloads_nothing(certificate: &Certificate) -> bool {
    certificate.services.is_empty()
        && certificate.deploy_hooks.is_empty()
        && certificate.challenge.after_order.is_empty()
}

fn await_outputs(report: &mut ImportReport, take_over: &TakeOver<'_>) {
    let pending = take_over
        .imported()
        .filter(|(entry, imported)| imported.is_new && !link::is_linked(entry))
        .filter_map(|(_, imported)| take_over.declared(imported))
        .filter(|certificate| !certificate.outputs.is_empty())
        .map(|certificate| &certificate.name);

    let names = some_of(pending, LISTED);
    if !names.is_empty() {
        let text = format!(
            "The daemon, or `certkeeper renew`, takes over the installed files of {names}, with \
             no order."
        );
        step(report, &text);
    }
}

fn stop_old_client(report: &mut ImportReport, take_over: &TakeOver<'_>, schedulers: &[String]) {
    let client = take_over.tree.client;
    let has_all_moved = take_over.plan.outcomes.iter().all(|outcome| {
        outcome
            .as_ref()
            .is_ok_and(|imported| imported.obstacles.is_empty())
    });
    if !has_all_moved {
        let text = format!(
            "{client} still has certificates to renew, so keep it running until they have moved."
        );
        step(report, &text);
    }

    for scheduler in schedulers {
        step(report, &format!("{client} still runs: {scheduler}"));
    }
    if schedulers.is_empty() {
        step(report, no_scheduler_found(client));
    }

    if client == Client::Certbot {
        let text = format!(
            "Keep {} while any server names a path in it: purging certbot's package deletes that \
             folder.",
            take_over.tree.folder.display()
        );
        step(report, &text);
    }
}

fn no_scheduler_found(client: Client) -> &'static str {
    match client {
        Client::Certbot => {
            "certbot.timer is not on, and no cron job runs certbot. Stop anything else that does."
        }
        Client::AcmeSh => {
            "No cron job runs acme.sh here. Another user's goes with `acme.sh --uninstall-cronjob`."
        }
        Client::Lego => "No timer or cron job runs lego. Stop anything else that does.",
    }
}

fn heading(report: &mut ImportReport) {
    report.blank_line();
    report.line("Next:");
}

fn step(report: &mut ImportReport, text: &str) {
    report.indented(DETAIL, format!("- {text}"));
}

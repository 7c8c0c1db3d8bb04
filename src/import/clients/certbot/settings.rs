//! A lineage's settings, but for its challenge, hooks and account.

use super::params::{Params, SECTION};
use crate::import::tree::Settings;
use crate::model::parse_duration;
use crate::model::text::{one_line, some_of};
use crate::pki::Key;

pub fn read(params: &Params, key: &Key, settings: &mut Settings) {
    read_request(params, settings);
    read_installer(params, settings);
    read_schedule(params, settings);
    note_key_change(params, key, settings);
}

/// Each option is asked for even if another overrides it, so that it is not named as dropped.
fn read_request(params: &Params, settings: &mut Settings) {
    let required_profile = params.get("required_profile");
    let preferred_profile = params.get("preferred_profile");
    match required_profile {
        Some(profile) => settings.profile = Some(profile.into()),
        None => settings.preferred_profile = preferred_profile.map(String::from),
    }

    let reuses_key = params.is_on("reuse_key");
    let forbids_reuse = params.is_on("no_reuse_key");
    settings.reuse_key = reuses_key && !forbids_reuse;

    settings.preferred_chain = params.get("preferred_chain").map(String::from);
    settings.allows_subset = params.is_on("allow_subset_of_names");
}

fn read_installer(params: &Params, settings: &mut Settings) {
    match params.installer() {
        Some("nginx") => settings.services.push("nginx"),
        Some("apache") => settings.services.push("apache"),
        Some("null") | None => {}
        Some(other) => settings.missing.push(format!(
            "the installer `{}` is not carried over; replace it with an output or a `deploy_hook`",
            one_line(other, 80)
        )),
    }
}

fn read_schedule(params: &Params, settings: &mut Settings) {
    if let Some(span) = params.own.get("", "renew_before_expiry") {
        // certbot reads a bare number as days.
        match parse_duration(span).or_else(|_| parse_duration(&format!("{span}d"))) {
            Ok(span) if span.as_secs() > 0 => settings.renew_before_seconds = Some(span.as_secs()),
            _ => settings.note("`renew_before_expiry` is not carried over; set `renew_before`"),
        }
    }

    let autorenew = params.get("autorenew").unwrap_or_default();
    if params.is_on("no_autorenew") || autorenew.eq_ignore_ascii_case("false") {
        settings.warn(
            "certbot had `autorenew = False`, but certkeeper renews all that is declared; delete \
             its config to stop that",
        );
    }
}

/// certbot would change the key at the next renewal. Declaring that would cause an order at once.
fn note_key_change(params: &Params, key: &Key, settings: &mut Settings) {
    let Some(present) = key.key_type() else {
        return;
    };
    // The defaults are certbot's.
    let wanted = match params.get("key_type") {
        Some("rsa") => format!("rsa-{}", params.get("rsa_key_size").unwrap_or("2048")),
        Some("ecdsa") => {
            let curve = params.get("elliptic_curve").unwrap_or("secp256r1");
            curve.replace("secp", "ecdsa-p").replace("r1", "")
        }
        _ => return,
    };

    if wanted != present.name() {
        settings.note(format!(
            "certbot would renew it with another kind of key; for that, set key_type = \"{wanted}\""
        ));
    }
}

/// The CA of the next renewal. A `server` in `cli.ini` wins, but certbot refuses to replace a real
/// certificate with a test one.
pub fn directory<'a>(params: &Params<'a>, settings: &mut Settings) -> Option<&'a str> {
    let chosen = params.get("server")?;
    let own = params.own.get(SECTION, "server").unwrap_or(chosen);

    let chooses_staging = params.is_on("staging") || chosen.contains("staging");
    if chooses_staging && !own.contains("staging") {
        settings.note("cli.ini chooses a staging CA, which is not carried over");
        return Some(own);
    }

    if own != chosen {
        settings.note(format!(
            "it came from {own}, but cli.ini sends its renewals to {chosen}, and so will certkeeper"
        ));
    }
    Some(chosen)
}

/// Names the options that nothing has asked for, so it has to be called last.
pub fn note_the_rest(params: &Params, settings: &mut Settings) {
    if params.is_on("no_verify_ssl") {
        settings.warn(
            "certbot did not check the CA's TLS certificate, and certkeeper does; set the \
             issuer's `ca_file`",
        );
    }

    let (of_server, others): (Vec<_>, Vec<_>) = params
        .not_carried_over()
        .into_iter()
        .partition(|key| key.starts_with("nginx_") || key.starts_with("apache_"));
    if !of_server.is_empty() {
        settings.note(format!(
            "not carried over: {}. For a server in an unusual place, set `test` and `command` in \
             its [service] section",
            some_of(of_server, 20)
        ));
    }
    if !others.is_empty() {
        settings.note(format!(
            "not carried over, since certkeeper has no such setting: {}",
            some_of(others, 20)
        ));
    }
}

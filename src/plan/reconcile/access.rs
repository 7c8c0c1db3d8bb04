//! Which access to a key is drift, and which was given on purpose by an operator's hook.

use crate::config::{Certificate, Output};
use crate::model::Reload;
use crate::os::file::Access;

const GROUP_MAY_READ: u32 = 0o040;

/// Without a declared `group`, the access that a hook gave to a group stays.
pub fn hooks_decide_key_access(certificate: &Certificate) -> bool {
    certificate.group.is_none() && has_hooks(certificate)
}

/// The permission bits that an output may keep, if it declares no access of its own and a hook may
/// have changed it. Nobody but one group may have gained a right.
pub fn mode_allowed_to_hooks(certificate: &Certificate, output: &Output) -> Option<u32> {
    let default = if output.format.holds_key() {
        Access::PRIVATE
    } else {
        Access::PUBLIC
    };

    let declares_access =
        output.owner.is_some() || output.group.is_some() || output.mode != default.mode;
    if declares_access || !has_hooks(certificate) {
        return None;
    }
    Some(default.mode | GROUP_MAY_READ)
}

/// Whether a command of the operator's runs after each renewal.
fn has_hooks(certificate: &Certificate) -> bool {
    let mut services = certificate.services.iter();
    !certificate.deploy_hooks.is_empty()
        || services.any(|service| matches!(service.reload, Reload::Command(_)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::reconcile::samples::declared;

    #[test]
    fn hooks_decide_only_where_no_group_is_declared() {
        for (keys, expected) in [
            ("", false),
            ("services = 'reloaded'", false),
            ("deploy_hook = 'true'", true),
            ("services = 'own'\n[service.own]\ncommand = 'true'", true),
            ("deploy_hook = 'true'\ngroup = 'ssl'", false),
        ] {
            let certificate = declared(keys).certificate;
            assert_eq!(hooks_decide_key_access(&certificate), expected, "{keys}");
        }
    }

    #[test]
    fn a_hook_may_let_one_group_read_an_output_that_declares_no_access() {
        let hook = "deploy_hook = 'true'";
        for (hook, output, expected) in [
            (hook, "format = 'key'", Some(0o640)),
            (hook, "format = 'cert'", Some(0o644)),
            (hook, "format = 'key', mode = '0400'", None),
            (hook, "format = 'key', owner = 'web'", None),
            ("", "format = 'key'", None),
        ] {
            let keys = format!("{hook}\noutput = [{{ path = '/srv/web.pem', {output} }}]");
            let certificate = declared(&keys).certificate;
            let allowed = mode_allowed_to_hooks(&certificate, &certificate.outputs[0]);
            assert_eq!(allowed, expected, "{keys}");
        }
    }
}

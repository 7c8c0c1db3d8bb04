//! Whether a deploy hook reads a certificate from the old client's folder, rather than from the
//! paths that it is given. It would go on delivering that one, and exit 0.

use std::path::Path;

use super::scripts;
use crate::import::tree::Hook;

/// acme.sh's variables that lead into its folder, and that no file of ours can stand in for.
const VARIABLES: [&str; 3] = ["DOMAIN_PATH", "CERT_PFX_PATH", "CERT_PKCS8_PATH"];
/// Those that name the folder above.
const HOMES: [&str; 3] = ["CERT_HOME", "LE_WORKING_DIR", "LE_CONFIG_HOME"];
/// With these, acme.sh itself copies from there.
const COMMANDS: [&str; 3] = ["--deploy ", "--install-cert", "--installcert"];

/// `folder` is where the old client keeps the certificate.
pub(super) fn reads_old_files(hook: &Hook, folder: &Path) -> bool {
    let in_script =
        |path: &Path| scripts::read(path).is_some_and(|text| names_files(&text, folder));
    match hook {
        Hook::Program(path) => in_script(path),
        Hook::Shell(line) => names_files(line, folder) || scripts::paths_in(line).any(in_script),
    }
}

/// It goes by the folder's last two names, since a script may begin the path with `~` or `$HOME`.
fn names_files(script: &str, folder: &Path) -> bool {
    let code = scripts::without_comments(script).replace(['"', '\'', '{', '}'], "");

    let last_name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    let (Some(parent), Some(own)) = (folder.parent().and_then(last_name), last_name(folder)) else {
        return false;
    };
    let is_own_or_any = |rest: &str| {
        let name = rest.split(['/', ' ', '\n', ';']).next().unwrap_or_default();
        name == own || name.contains(['$', '*'])
    };

    let homes = HOMES.iter().map(|name| format!("${name}/"));
    let mut parents = homes.chain([format!("{parent}/")]);
    parents.any(|parent| code.split(&parent).skip(1).any(is_own_or_any))
        || VARIABLES
            .iter()
            .any(|name| code.contains(&format!("${name}")))
        || (code.contains("acme.sh") && COMMANDS.iter().any(|flag| code.contains(flag)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hook_that_leads_to_this_certificates_old_files_is_stale() {
        let acme_sh = "/root/.acme.sh/a.test_ecc";
        let certbot = "/etc/letsencrypt/live/a.test";
        let lego = "/srv/.lego/certificates";
        for (folder, script, is_stale) in [
            (
                acme_sh,
                "cp /root/.acme.sh/a.test_ecc/a.test.key /srv",
                true,
            ),
            (acme_sh, "cp ~/.acme.sh/${Le_Domain}_ecc/ca.cer /srv", true),
            (acme_sh, "cp \"$DOMAIN_PATH\"/ca.cer /srv", true),
            (acme_sh, "cp ${CERT_HOME}/a.test_ecc/ca.cer /srv", true),
            (
                acme_sh,
                "acme.sh --deploy -d a.test --deploy-hook ssh",
                true,
            ),
            (acme_sh, "cp \"$CERT_KEY_PATH\" /srv", false),
            (acme_sh, "/root/.acme.sh/notify/mail.sh", false),
            (certbot, "cd /etc/letsencrypt/live/a.test; cp * /srv", true),
            (
                certbot,
                "cp /etc/letsencrypt/live/\"$name\"/cert.pem /srv",
                true,
            ),
            (
                certbot,
                "cp /etc/letsencrypt/live/a.test.org/cert.pem /srv",
                false,
            ),
            (
                certbot,
                "# as /etc/letsencrypt/live/a.test\ncp $RENEWED_LINEAGE/* /srv",
                false,
            ),
            (lego, "cp /srv/.lego/certificates/a.test.crt /etc", true),
            (lego, "cp $LEGO_CERT_PATH /etc", false),
        ] {
            assert_eq!(names_files(script, Path::new(folder)), is_stale, "{script}");
        }
    }
}

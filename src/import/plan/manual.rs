//! certbot's manual hooks, as commands that turn our arguments into its variables.

use std::path::Path;

use crate::config::looks_secret;
use crate::import::shell;
use crate::import::tree::{Dns, FoundCertificate, Script, ScriptKind};
use crate::model::Problem;

const HTTP_VARIABLES: &str =
    r#"export CERTBOT_DOMAIN="$2" CERTBOT_TOKEN="$3" CERTBOT_VALIDATION="$4""#;
const DNS_VARIABLES: &str = r#"name="${2#_acme-challenge.}"
export CERTBOT_DOMAIN="${name%.}" CERTBOT_VALIDATION="$3""#;

/// An `http_command`. `hooks` defines the shell functions `auth_hook` and `cleanup_hook`.
pub fn http_script(
    hooks: &str,
    found: &FoundCertificate,
    state_dir: &Path,
) -> Result<String, Problem> {
    script(HTTP_VARIABLES, hooks, found, state_dir)
}

/// Completes a provider whose script only defines certbot's hooks. Any other stays as it is.
pub fn with_certbot_variables(
    dns: &Dns,
    found: &FoundCertificate,
    state_dir: &Path,
) -> Result<Dns, Problem> {
    let mut dns = dns.clone();
    if let Some(hooks) = &dns.script
        && hooks.kind == ScriptKind::CertbotHooks
    {
        let kind = if looks_secret(&hooks.text) {
            ScriptKind::Private
        } else {
            ScriptKind::Plain
        };
        let text = script(DNS_VARIABLES, &hooks.text, found, state_dir)?;
        dns.script = Some(Script { text, kind });
    }
    Ok(dns)
}

/// Each challenge counts as the last, since a hook may wait for its records only then.
/// What `auth_hook` printed is kept in the state, so that a clean-up after a restart has it too.
fn script(
    variables: &str,
    hooks: &str,
    found: &FoundCertificate,
    state_dir: &Path,
) -> Result<String, Problem> {
    let names: Vec<_> = found
        .names
        .iter()
        .map(|name| name.to_string().replace("*.", ""))
        .collect();
    let names = shell::quote(&names.join(","));
    let folder = shell::path(&state_dir.join("hook-output"))?;

    Ok(format!(
        r#"{hooks}{variables}
export CERTBOT_ALL_DOMAINS={names} CERTBOT_REMAINING_CHALLENGES=0
export CERTBOT_IDENTIFIER="$CERTBOT_DOMAIN" CERTBOT_ALL_IDENTIFIERS="$CERTBOT_ALL_DOMAINS"
mkdir -p -m 700 {folder} || exit
output={folder}/"$(printf %s "$CERTBOT_VALIDATION" | tr -cd 'A-Za-z0-9_-')"
if [ "$1" = present ]; then
  auth_hook >"$output"
else
  export CERTBOT_AUTH_OUTPUT="$(cat "$output" 2>/dev/null)"
  cleanup_hook && rm -f "$output"
fi
"#
    ))
}

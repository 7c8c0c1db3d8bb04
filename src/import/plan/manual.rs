//! certbot's manual hooks, as commands that turn our arguments into its variables.

use std::path::Path;

use crate::config::looks_secret;
use crate::import::shell;
use crate::import::tree::{Dns, Found, Script};
use crate::model::Problem;

/// `hooks` defines the shell functions `auth_hook` and `cleanup_hook`.
pub fn http_script(hooks: &str, found: &Found, state_dir: &Path) -> Result<String, Problem> {
    script(
        "export CERTBOT_DOMAIN=\"$2\" CERTBOT_TOKEN=\"$3\" CERTBOT_VALIDATION=\"$4\"",
        hooks,
        found,
        state_dir,
    )
}

pub fn with_certbot_variables(dns: &Dns, found: &Found, state_dir: &Path) -> Result<Dns, Problem> {
    let Some(hooks) = dns.script.as_ref().filter(|script| script.is_certbots) else {
        return Ok(dns.clone());
    };
    let variables = "name=\"${2#_acme-challenge.}\"\nexport CERTBOT_DOMAIN=\"${name%.}\" CERTBOT_VALIDATION=\"$3\"";
    let text = script(variables, &hooks.text, found, state_dir)?;
    Ok(Dns {
        script: Some(Script {
            text,
            is_private: looks_secret(&hooks.text),
            is_certbots: false,
        }),
        ..dns.clone()
    })
}

/// Each challenge counts as the last, since a hook may wait for its records only then.
/// What `auth_hook` printed is kept in the state, so that a clean-up after a restart has it too.
fn script(
    variables: &str,
    hooks: &str,
    found: &Found,
    state_dir: &Path,
) -> Result<String, Problem> {
    let names: Vec<_> = found
        .names
        .iter()
        .map(|name| name.to_string().replace("*.", ""))
        .collect();
    let (names, folder) = (
        shell::quote(&names.join(",")),
        shell::path(&state_dir.join("hook-output"))?,
    );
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

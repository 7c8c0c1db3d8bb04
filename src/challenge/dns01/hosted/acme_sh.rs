//! Any DNS script of an installed acme.sh.

use std::path::{Path, PathBuf};

use super::super::additions::ChangeError;
use super::{Call, Change};
use crate::config::shell_variables::Variables;
use crate::model::{Command, Problem, Program};
use crate::os::process;
use crate::os::process::Job;
use crate::os::sync::blocking;

/// Loads acme.sh's functions and the script, as acme.sh does. Scripts save their settings and record IDs in its home,
/// so that is a folder of ours, and the settings from `env_file` replace those that were saved.
const RUNNER: &str = r#"
ck_program=$1 ck_script=$2 ck_home=$3 ck_function=$4 ck_name=$5 ck_value=$6
umask 077
mkdir -p "$ck_home" && : >"$ck_home/account.conf" && touch "$ck_home/domain.conf" || exit
export LE_WORKING_DIR="$ck_home" LE_CONFIG_HOME="$ck_home" ACCOUNT_CONF_PATH="$ck_home/account.conf" NO_TIMESTAMP=1
set --
. "$ck_program" >/dev/null
DOMAIN_CONF="$ck_home/domain.conf" HTTP_HEADER="$ck_home/http.header" _SCRIPT_HOME="${ck_script%/*/*}"
. "$ck_script"
"$ck_function" "$ck_name" "$ck_value"
ck_status=$?
: >"$ACCOUNT_CONF_PATH"
exit $ck_status
"#;

pub async fn change(call: &mut Call<'_>) -> Result<(), ChangeError> {
    let (program, script) = (
        call.keys.required("program")?,
        call.keys.required("script")?,
    );
    let path = program.clone();
    let script = blocking(move || find_script(Path::new(&path), &script))
        .await
        .map_err(String::from)
        .map_err(ChangeError::Refused)?;
    let action = if call.change == Change::Add {
        "add"
    } else {
        "rm"
    };
    let function = format!(
        "{}_{action}",
        script.file_stem().unwrap_or_default().to_string_lossy()
    );
    let variables = Variables::parse(&call.keys.optional("env").unwrap_or_default());
    let proxy = call
        .keys
        .optional("proxy")
        .map(|url| ("https_proxy".to_owned(), url.into()));
    let env: Vec<_> = proxy
        .into_iter()
        .chain(
            variables
                .iter()
                .map(|(name, value)| (name.to_owned(), value.into())),
        )
        .collect();
    let secrets = variables.iter().filter(|(_, value)| value.len() > 3);
    call.keys
        .secrets
        .extend(secrets.map(|(name, value)| (format!("${name}"), value.to_owned())));

    let command = Command {
        program: Program::Argv(["sh", "-c", RUNNER, "acme.sh"].map(String::from).into()),
        directory: "/".into(),
    };
    let (script, home) = (
        script.to_string_lossy().into_owned(),
        call.keys.required("home")?,
    );
    let args = [
        program,
        script,
        home,
        function.clone(),
        call.txt.fqdn.into(),
        call.txt.value.into(),
    ];
    let job = Job {
        args: &args,
        env: &env,
        timeout: call.keys.timeout,
        ..Job::default()
    };
    let ended = process::run_to_end(&command, job)
        .await
        .map_err(|_| format!("`{function}` could not be run to its end; see `timeout`"))?;
    if ended.status.success() {
        Ok(())
    } else {
        Err(format!("`{function}` {}", ended.failure()).into())
    }
}

/// `script` is a path, or a name in the `dnsapi` folder of that installation.
fn find_script(program: &Path, script: &str) -> Result<PathBuf, Problem> {
    let real = program
        .canonicalize()
        .map_err(|error| format!("cannot read `program` {}: {error}", program.display()))?;
    let file = format!("{}.sh", script.trim_end_matches(".sh"));
    let folders = [
        real.with_file_name("dnsapi"),
        real.with_file_name("../share/acme.sh/dnsapi"),
        real.with_file_name(""),
    ];
    let places = if script.contains('/') {
        vec![script.into()]
    } else {
        folders.map(|folder| folder.join(&file)).to_vec()
    };
    let missing = || {
        format!(
            "there is no script {script} for {}; give a name in its dnsapi folder, or a path",
            program.display()
        )
    };
    places
        .into_iter()
        .find(|path| path.is_file())
        .ok_or_else(missing)
        .map_err(Problem::from)
}

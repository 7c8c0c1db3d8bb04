//! acme.sh's hooks. It runs them with `eval`, so a hook's line sees every variable of acme.sh.

use std::collections::BTreeSet;

use super::conf::Conf;
use crate::import::clients::disk;
use crate::import::tree::{Environment, Hook, Hooks, Part, Settings};
use crate::model::text::some_of;

/// acme.sh lets a hook run for ever.
const HOOK_SECONDS: u64 = 30 * 60;

/// The variables that name the certificate's files.
const PATHS: [(&str, Part); 4] = [
    ("CERT_PATH", Part::Cert),
    ("CERT_KEY_PATH", Part::Key),
    ("CA_CERT_PATH", Part::Chain),
    ("CERT_FULLCHAIN_PATH", Part::Fullchain),
];

/// acme.sh's working variables that hold a copy of a setting.
const COPIES: [(&str, &str); 7] = [
    ("_alt_domains", "Le_Alt"),
    ("_key_length", "Le_Keylength"),
    ("_real_cert", "Le_RealCertPath"),
    ("_real_key", "Le_RealKeyPath"),
    ("_real_ca", "Le_RealCACertPath"),
    ("_real_fullchain", "Le_RealFullChainPath"),
    ("ACME_DIRECTORY", "Le_API"),
];

/// These change with each renewal, so the stored value would be wrong.
const PER_RENEWAL: [&str; 5] = [
    "Le_CertCreateTime",
    "Le_NextRenewTime",
    "Le_Link",
    "Le_OrderFinalize",
    "Le_InstallCert",
];

/// Variables that the shell or the service manager sets.
const STANDARD: [&str; 9] = [
    "PATH", "HOME", "PWD", "OLDPWD", "USER", "LOGNAME", "SHELL", "IFS", "PPID",
];

pub fn read(conf: &Conf, settings: &mut Settings) {
    let pre = hook_lines(conf, &["Le_PreHook"]);
    let post = hook_lines(conf, &["Le_PostHook"]);
    let deploy = hook_lines(conf, &["Le_ReloadCmd", "Le_RenewHook"]);
    let script = [pre.as_slice(), &post, &deploy].concat().join("\n");

    let mut environment = Environment {
        folder: Some(conf.folder.into()),
        paths: PATHS.into(),
        ..Environment::default()
    };
    let mut unknown = Vec::new();
    for name in wanted_variables(conf, &script) {
        if let Some(value) = built_in(conf, name) {
            environment.exported.push((name.into(), value));
        } else if let Some(value) = stored(conf, name) {
            environment.private.push((name.into(), value.into()));
        } else if !is_assigned(name, &script) {
            unknown.push(format!("${name}"));
        }
    }
    if let Some(path) = conf.get("USER_PATH") {
        environment
            .exported
            .push(("PATH".into(), with_own_path(path)));
    }

    unknown.extend(functions_in(&script).map(String::from));
    if !unknown.is_empty() {
        settings.warn(format!(
            "its hooks use {}, which certkeeper does not provide; edit them",
            some_of(unknown, 10)
        ));
    }

    settings.hooks = Hooks {
        pre: shell_hooks(&pre),
        post: shell_hooks(&post),
        deploy: shell_hooks(&deploy),
        timeout_seconds: Some(HOOK_SECONDS),
        pre_may_fail: false,
        environment,
    };
}

fn hook_lines<'a>(conf: &'a Conf, names: &[&str]) -> Vec<&'a str> {
    names.iter().filter_map(|name| conf.own(name)).collect()
}

fn shell_hooks(lines: &[&str]) -> Vec<Hook> {
    lines.iter().map(|&line| Hook::Shell(line.into())).collect()
}

/// The variables that acme.sh exports or the hooks name, but for those that they get in other ways.
fn wanted_variables<'a>(conf: &'a Conf, script: &'a str) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::from(["Le_Domain", "DOMAIN_PATH", "LE_WORKING_DIR"]);
    if conf.own.get("Le_Alt").is_some() {
        names.insert("Le_Alt");
    }
    names.extend(conf.shared.exported());
    names.extend(variables_in(script));

    names.retain(|name| !STANDARD.contains(name) && !PATHS.iter().any(|(path, _)| path == name));
    names
}

fn stored<'a>(conf: &'a Conf, name: &str) -> Option<&'a str> {
    if PER_RENEWAL.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    conf.raw(name)
}

/// acme.sh's saved `PATH`, followed by the further folders of our own.
fn with_own_path(saved: &str) -> String {
    let own = disk::environment("PATH").unwrap_or_default();
    let mut folders = Vec::new();
    for folder in saved.split(':').chain(own.split(':')) {
        if !folder.is_empty() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders.join(":")
}

/// The value that acme.sh itself gives to a variable during a renewal.
fn built_in(conf: &Conf, name: &str) -> Option<String> {
    let in_folder = |ending: &str| conf.folder.join(format!("{}.{ending}", conf.domain));
    let path = match name {
        "Le_Domain" | "_main_domain" | "domain" => return Some(conf.domain.into()),
        "_ACME_IS_RENEW" => return Some("1".into()),
        "DOMAIN_PATH" => conf.folder.into(),
        "CERT_HOME" => conf.folder.parent()?.into(),
        "LE_WORKING_DIR" | "LE_CONFIG_HOME" => conf.home.into(),
        "CERT_PFX_PATH" => in_folder("pfx"),
        "CERT_PKCS8_PATH" => in_folder("pkcs8"),
        _ => {
            let (_, setting) = COPIES
                .iter()
                .find(|(copy, setting)| [*copy, *setting].contains(&name))?;
            return Some(conf.raw(setting).unwrap_or_default().into());
        }
    };
    Some(path.to_string_lossy().into_owned())
}

/// The names in `$NAME` and `${NAME}`.
fn variables_in(script: &str) -> impl Iterator<Item = &str> {
    let names = script
        .split('$')
        .skip(1)
        .map(|rest| first_word(rest.strip_prefix('{').unwrap_or(rest)));
    names.filter(|name| name.starts_with(|c: char| !c.is_ascii_digit()))
}

/// acme.sh's functions start with `_`, and programs do not.
fn functions_in(script: &str) -> impl Iterator<Item = &str> {
    let commands = script
        .split([';', '&', '|', '(', '\n'])
        .filter_map(|command| command.split_whitespace().next());
    commands.filter(|word| word.starts_with('_') && first_word(word) == *word)
}

/// Whether the script sets the variable itself.
fn is_assigned(name: &str, script: &str) -> bool {
    [
        format!("{name}="),
        format!("for {name} "),
        format!("read {name}"),
    ]
    .iter()
    .any(|form| script.contains(form))
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .next()
        .unwrap_or_default()
}

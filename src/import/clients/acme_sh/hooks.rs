//! acme.sh's hooks. It runs them with `eval`, so a hook's own line sees every variable of acme.sh.

use std::collections::BTreeSet;

use super::conf::Conf;
use crate::import::clients::disk;
use crate::import::tree::{Environment, Hook, Hooks, Part, Settings};
use crate::model::text::some_of;

/// acme.sh lets a hook run for ever.
const HOOK_SECONDS: u64 = 30 * 60;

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
    let lines = |names: &[&str]| {
        names
            .iter()
            .filter_map(|name| conf.own(name))
            .collect::<Vec<_>>()
    };
    let [pre, post, deploy] = [
        lines(&["Le_PreHook"]),
        lines(&["Le_PostHook"]),
        lines(&["Le_ReloadCmd", "Le_RenewHook"]),
    ];
    let all = [pre.join("\n"), post.join("\n"), deploy.join("\n")].join("\n");

    let mut environment = Environment {
        folder: Some(conf.folder.into()),
        paths: PATHS.into(),
        ..Environment::default()
    };
    let mut unknown = Vec::new();
    let always = ["Le_Domain", "DOMAIN_PATH", "LE_WORKING_DIR"]
        .into_iter()
        .chain(conf.own.get("Le_Alt").map(|_| "Le_Alt"));
    let names: BTreeSet<_> = always
        .chain(conf.shared.exported())
        .chain(variables_in(&all))
        .collect();
    for name in names
        .into_iter()
        .filter(|name| !STANDARD.contains(name) && !PATHS.iter().any(|(path, _)| path == name))
    {
        let stored = conf
            .raw(name)
            .filter(|_| !PER_RENEWAL.iter().any(|start| name.starts_with(start)));
        match (built_in(conf, name), stored) {
            (Some(value), _) => environment.exported.push((name.into(), value)),
            (None, Some(value)) => environment.private.push((name.into(), value.into())),
            (None, None) if !is_assigned(name, &all) => unknown.push(format!("${name}")),
            (None, None) => {}
        }
    }
    if let Some(path) = conf.get("USER_PATH") {
        let own = disk::environment("PATH").unwrap_or_default();
        let mut seen = BTreeSet::new();
        let folders: Vec<_> = path
            .split(':')
            .chain(own.split(':'))
            .filter(|it| !it.is_empty() && seen.insert(*it))
            .collect();
        environment
            .exported
            .push(("PATH".into(), folders.join(":")));
    }
    unknown.extend(functions_in(&all).map(String::from));
    if !unknown.is_empty() {
        settings.warn(format!(
            "its hooks use {}, which certkeeper does not provide; edit them",
            some_of(unknown, 10)
        ));
    }

    let [pre, post, deploy] = [pre, post, deploy]
        .map(|lines| lines.into_iter().map(|it| Hook::Shell(it.into())).collect());
    settings.hooks = Hooks {
        pre,
        post,
        deploy,
        timeout_seconds: Some(HOOK_SECONDS),
        pre_may_fail: false,
        environment,
    };
}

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

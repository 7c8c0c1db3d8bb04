//! The file that `add` writes, and whether it is new, the same as before, or replaces an earlier one.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

use super::{Args, issuer, say};
use crate::cli::import::{misuse, saving, webroot};
use crate::cli::{CliError, Invocation, output};
use crate::command::Request;
use crate::config::draft::{Base, Draft, NewFile};
use crate::config::toml_text::TomlText;
use crate::config::{Certificate, Config, Diagnostic, WebServer, toml_text};
use crate::model::{CertificateName, Identifier};
use crate::os::file;
use crate::os::file::Access;
use crate::store::files::{StateDir, registry};

/// Far more than a thousand names need.
const FILE_LIMIT: u64 = 1 << 20;

/// A declaration that is known to load.
pub(super) struct Declaration {
    /// The whole config as it will be.
    pub config: Config,
    pub certificate: Arc<Certificate>,
    pub change: Change,
    /// The files that do not exist yet.
    draft: Draft,
}

pub(super) enum Change {
    New,
    None,
    /// With the file's new text.
    Replace(String),
}

/// The keys that `add` writes.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Section {
    names: Vec<String>,
    issuer: Option<String>,
    template: Option<String>,
    web_server: Option<String>,
    challenge: Option<String>,
    webroot: Option<String>,
    dns: Option<String>,
    services: Vec<String>,
    verify: Vec<String>,
}

impl Declaration {
    pub fn new(args: &Args, base: &Base) -> Result<Self, CliError> {
        let (name, file) = (&args.name.name, base.file_for(args.name.name.as_str()));
        let earlier = base.config.certificates.get(name);
        let set_aside = base
            .config
            .set_aside
            .iter()
            .find(|file| file.certificates.contains(name));
        let mut draft = Draft::default();
        let is_declared = match earlier
            .map(|earlier| &*earlier.file)
            .or(set_aside.map(|file| &*file.file))
        {
            Some(place) if place == file => true,
            Some(place) => {
                let place = place.display();
                return Err(misuse(format!(
                    "{name} is already declared in {place}; edit it there, or choose another name"
                )));
            }
            None if draft.is_free(&file) => false,
            None => {
                let file = file.display();
                return Err(misuse(format!(
                    "{file} exists, and is left as it is; move it away, or choose another name"
                )));
            }
        };

        let text = Section::new(args, earlier.map(Arc::as_ref), base, &mut draft)?.text(name);
        let new_file = NewFile::config(file.clone(), text.clone(), owner(name));
        let trial = base.try_with(draft.files.iter().chain([&new_file]));
        let certificate = trial
            .config
            .certificates
            .get(name)
            .filter(|_| trial.problems.is_empty())
            .cloned();
        let Some(certificate) = certificate else {
            let own = trial
                .config
                .set_aside
                .iter()
                .filter(|it| it.file == file)
                .flat_map(|it| &it.problems);
            return Err(if trial.problems.is_empty() {
                refusal(own)
            } else {
                refusal(&trial.problems)
            });
        };
        let change = if !is_declared {
            draft.files.push(new_file);
            Change::New
        } else if Some(&certificate) == earlier {
            Change::None
        } else {
            check_replaceable(args, &file, base)?;
            Change::Replace(text)
        };
        Ok(Self {
            config: trial.config,
            certificate,
            change,
            draft,
        })
    }

    /// Enters the new files for `certkeeper files`. On a new host, this also makes the main config and the state.
    pub async fn register(&self, base: &Base, invocation: &Invocation) -> Result<(), CliError> {
        if matches!(self.change, Change::None) {
            return Ok(());
        }
        let register = Request::Register {
            add: self.draft.owners(),
            drop: Vec::new(),
        };
        saving::succeeded(&saving::begin(register, base, invocation).await?)
    }

    /// For files that will not be written after all.
    pub async fn unregister(&self, invocation: &Invocation) {
        let paths = self
            .draft
            .files
            .iter()
            .map(|file| file.path.clone())
            .collect();
        // A path that stays entered is only listed as missing.
        let _ = saving::register(Vec::new(), paths, invocation).await;
    }

    pub async fn write(&self, base: &Base, invocation: &Invocation) -> Result<(), CliError> {
        let (name, file) = (&self.certificate.name, &self.certificate.file);
        saving::write(&self.draft, base, invocation).await?;
        self.draft
            .files
            .iter()
            .for_each(|file| say(&format!("Wrote {}", file.path.display())));
        match &self.change {
            Change::New => {}
            Change::None => say(&format!(
                "{} already declares {name} like this",
                file.display()
            )),
            Change::Replace(text) => {
                file::replace(file, text.as_bytes(), Access::PUBLIC)?;
                say(&format!("Replaced {}", file.display()));
                self.warn_of_old_edits(base);
            }
        }
        Ok(())
    }

    fn warn_of_old_edits(&self, base: &Base) {
        let (new, name) = (&self.certificate, &self.certificate.name);
        let Some((old, server)) = base
            .config
            .certificates
            .get(name)
            .and_then(|old| Some((old, old.web_server?)))
        else {
            return;
        };
        if new.web_server != Some(server)
            || !old
                .request
                .names
                .iter()
                .all(|it| crate::pki::covers(&new.request.names, it))
        {
            let again = if new.web_server.is_some() {
                format!(" && certkeeper attach {name}")
            } else {
                String::new()
            };
            output::warning(&format!(
                "the config of {server} may still have the edits for the earlier {name}. To remove them, run: \
                 certkeeper detach {name}{again}"
            ));
        }
    }
}

impl Section {
    fn new(
        args: &Args,
        earlier: Option<&Certificate>,
        base: &Base,
        draft: &mut Draft,
    ) -> Result<Self, CliError> {
        let template = args
            .template
            .as_ref()
            .map(|name| base.config.templates.get(name));
        // An unknown template is reported when the file is tried.
        let inherits = |key: &str| {
            template.is_some_and(|keys| keys.is_none_or(|keys| keys.iter().any(|it| it == key)))
        };
        let names = names(args, inherits("names"))?;
        let has_issuer = args.issuer.is_some() || !inherits("issuer");
        let web_server = [
            (args.nginx, WebServer::Nginx),
            (args.apache, WebServer::Apache),
        ]
        .into_iter()
        .find(|it| it.0);
        let folder = args.webroot.as_deref().map(webroot).transpose()?;
        Ok(Self {
            names: names.iter().map(ToString::to_string).collect(),
            issuer: has_issuer
                .then(|| issuer::choose(args, earlier, base, draft))
                .transpose()?,
            template: args.template.clone(),
            web_server: web_server.map(|(_, server)| server.name().into()),
            challenge: (folder.is_some() && args.dns.is_some()).then(|| "http-01".into()),
            webroot: folder
                .as_deref()
                .map(toml_text::path)
                .transpose()
                .map_err(String::from)
                .map_err(misuse)?
                .map(Into::into),
            dns: args.dns.clone(),
            services: args.services.clone(),
            verify: args.verify.clone(),
        })
    }

    fn text(&self, name: &CertificateName) -> String {
        let mut text = TomlText::default();
        text.section("certificate", name.as_str());
        text.set_list("names", &self.names);
        text.set_some("issuer", self.issuer.as_deref());
        text.set_some("template", self.template.as_deref());
        text.set_some("web_server", self.web_server.as_deref());
        text.set_some("challenge", self.challenge.as_deref());
        text.set_some("webroot", self.webroot.as_deref());
        text.set_some("dns", self.dns.as_deref());
        text.set_list("services", &self.services);
        text.set_list("verify", &self.verify);
        text.finish()
    }

    /// Whether `add` could have written this text, so that replacing it loses no key or comment of the operator's.
    fn is_all_of(text: &str, name: &CertificateName) -> bool {
        let file = toml::from_str::<BTreeMap<String, BTreeMap<String, Self>>>(text).ok();
        file.as_ref()
            .and_then(|file| file.get("certificate")?.get(name.as_str()))
            .is_some_and(|it| it.text(name) == text)
    }
}

fn names(args: &Args, template_has_names: bool) -> Result<Vec<&Identifier>, CliError> {
    let first = &args.name;
    let is_alone = args.domains.is_empty() && !template_has_names;
    let names: Vec<_> = first
        .domain
        .iter()
        .filter(|_| is_alone || !first.is_name)
        .chain(&args.domains)
        .collect();
    if is_alone && names.is_empty() {
        let name = &first.name;
        return Err(misuse(format!(
            "{name} is not a domain; give the domains after it: certkeeper add {name} DOMAIN…"
        )));
    }
    Ok(names)
}

fn check_replaceable(args: &Args, file: &Path, base: &Base) -> Result<(), CliError> {
    let name = &args.name.name;
    let is_ours =
        registry::read(&StateDir::new(&base.config.state_dir))?.get(file) == Some(&owner(name));
    let text = String::from_utf8(file::read(file, FILE_LIMIT)?).unwrap_or_default();
    let file = file.display();
    Err(misuse(match is_ours && Section::is_all_of(&text, name) {
        true if args.replace => return Ok(()),
        true => format!(
            "{name} is already declared in {file}, with other settings; to replace them, add --replace"
        ),
        false => format!(
            "{name} is already declared in {file}, which has lines that `certkeeper add` did not write; edit it there, \
             or choose another name"
        ),
    }))
}

fn owner(name: &CertificateName) -> String {
    format!("certificate.{name}")
}

/// Without the places, since those lie in files that are not written.
fn refusal<'a>(problems: impl IntoIterator<Item = &'a Diagnostic>) -> CliError {
    let lines = problems
        .into_iter()
        .map(|problem| output::printable(&format!("{}; {}", problem.message, problem.fix)));
    CliError::misuse(
        lines
            .chain(["nothing was written".into()])
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

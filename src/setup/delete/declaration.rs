//! Whether the file that declares a certificate is ours to delete.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::config::{Config, conf_d};
use crate::model::{CertificateName, Problem, text};
use crate::os::file;

/// Far more than a thousand names need.
const FILE_LIMIT: u64 = 1 << 20;

/// `None` if no file declares the certificate, and none is registered for it.
pub(super) fn file_to_delete(
    config: &Config,
    registered: &BTreeMap<PathBuf, String>,
    name: &CertificateName,
) -> Result<Option<PathBuf>, Problem> {
    let ours = registered_file(config, registered, name);
    let Some(path) = declared_in(config, name) else {
        // A file that is still there has been given other contents, and stays.
        return Ok(ours.filter(|path| path.symlink_metadata().is_err()));
    };

    let shown = text::path(path);
    let what = if ours.as_deref() != Some(path) {
        format!("it is declared in {shown}, which `add` or `import` did not write for it")
    } else if !declares_only(&file::read_text(path, FILE_LIMIT)?, name) {
        format!("{shown} has more in it than this certificate")
    } else {
        return Ok(ours);
    };
    Err(Problem::new(what).with_fix(format!(
        "take its section out of that file by hand, then run: certkeeper delete {name}"
    )))
}

/// A file with errors counts too.
pub(super) fn declared_in<'a>(config: &'a Config, name: &CertificateName) -> Option<&'a Path> {
    if let Some(certificate) = config.certificates.get(name) {
        return Some(&certificate.file);
    }
    let mut bad_files = config.set_aside.iter();
    let bad_file = bad_files.find(|file| file.certificates.contains(name))?;
    Some(&bad_file.file)
}

/// The file that `add` or `import` wrote for the certificate. It may be gone.
pub(super) fn registered_file(
    config: &Config,
    registered: &BTreeMap<PathBuf, String>,
    name: &CertificateName,
) -> Option<PathBuf> {
    let path = conf_d(&config.path).join(format!("{name}.toml"));
    let owner = registered.get(&path)?;
    (*owner == format!("certificate.{name}")).then_some(path)
}

fn declares_only(text: &str, name: &CertificateName) -> bool {
    let Ok(file) = text.parse::<toml::Table>() else {
        return false;
    };
    let Some(certificates) = file.get("certificate").and_then(toml::Value::as_table) else {
        return false;
    };
    file.len() == 1 && certificates.len() == 1 && certificates.contains_key(name.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_any_other_section_is_not_the_certificates_alone() {
        let name = "web".parse().unwrap();
        for (more, is_alone) in [
            ("", true),
            ("# a remark\ngroup = 'www'", true),
            ("[[certificate.web.output]]\npath = '/a'", true),
            ("[certificate.mail]", false),
            ("[service.app]", false),
            ("[service", false),
        ] {
            let text = format!("[certificate.web]\nnames = 'a.test'\n{more}");
            assert_eq!(declares_only(&text, &name), is_alone, "{more}");
        }
    }
}

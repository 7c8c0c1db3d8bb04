//! An output that stands in for a file of the old client: same form, same readers.

use std::fs;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{getegid, geteuid};

use crate::config::{Format, Output};
use crate::model::Problem;
use crate::os::file;
use crate::os::users::{group_name, user_name};
use crate::pki;
use crate::pki::{Chain, Key};

/// As large as a chain may be.
pub const LIMIT: u64 = 1 << 20;
const ACL: &str = "system.posix_acl_access";

/// `model` is the file that is, or was, at `path`. It may be a link.
pub fn like(path: &Path, model: &Path, format: Format) -> Output {
    let is_traditional = || {
        let blocks = file::read(model, LIMIT)
            .ok()
            .and_then(|bytes| pem::parse_many(bytes).ok())
            .unwrap_or_default();
        blocks
            .iter()
            .any(|block| matches!(block.tag(), "RSA PRIVATE KEY" | "EC PRIVATE KEY"))
    };
    let mut output = Output {
        path: path.into(),
        format: if format == Format::Key && is_traditional() {
            Format::KeyPkcs1
        } else {
            format
        },
        owner: None,
        group: None,
        mode: if format.holds_key() { 0o600 } else { 0o644 },
        password: None,
        adopt: true,
        delete_on_retire: false,
        in_place: false,
        include_root: false,
        alias: None,
    };
    let Ok(found) = fs::metadata(model) else {
        return output;
    };
    let (mut mode, mut group) = (found.mode() & 0o777, found.gid());
    // A key that only its folder kept private must not become public in another folder.
    if format.holds_key()
        && mode & 0o004 != 0
        && path.parent().and_then(first_private).is_none()
        && let Some(gate) = model
            .canonicalize()
            .ok()
            .and_then(|real| first_private(real.parent()?))
    {
        (mode, group) = if gate.mode() & 0o010 != 0 {
            (mode & 0o740, gate.gid())
        } else {
            (mode & 0o700, group)
        };
    }
    output.owner = (found.uid() != geteuid().as_raw()).then(|| user_name(found.uid()));
    output.group = (group != getegid().as_raw()).then(|| group_name(group));
    output.mode = mode;
    // acme.sh and lego overwrite their files, so a container may mount one singly. A new file would also lose an ACL.
    let is_plain = fs::symlink_metadata(model).is_ok_and(|own| own.is_file());
    output.in_place =
        (is_plain && fs::metadata(path).is_ok_and(|it| it.nlink() == 1)) || acl(model).is_some();
    output
}

/// Gives `path` the POSIX ACL of `model`, if that has one.
pub fn share_acl(model: &Path, path: &Path) -> Result<(), Problem> {
    let Some(acl) = acl(model) else { return Ok(()) };
    rustix::fs::lsetxattr(path, ACL, &acl, rustix::fs::XattrFlags::empty())
        .map_err(|error| format!("cannot copy the ACL of {}: {error}", model.display()))
        .map_err(Problem::from)
}

/// Whether the file holds that part of this pair. Clients differ in blank lines and in the form of a key.
pub fn holds(path: &Path, format: Format, chain: &Chain) -> bool {
    let Ok(bytes) = file::read(path, LIMIT) else {
        return false;
    };
    let expected = match format {
        Format::Cert => chain.cert_pem(),
        Format::Chain => chain.chain_pem(),
        Format::Fullchain => chain.fullchain_pem(),
        _ => return Key::from_pem(&bytes).is_ok_and(|key| chain.leaf().matches(&key)),
    };
    pki::bundle(&bytes).ok() == pki::bundle(expected.as_bytes()).ok()
}

fn acl(path: &Path) -> Option<Vec<u8>> {
    let mut value = vec![0; 1 << 16];
    let length = rustix::fs::getxattr(path, ACL, &mut value).ok()?;
    value.truncate(length);
    Some(value)
}

/// The nearest of these folders that not everybody may enter.
fn first_private(folder: &Path) -> Option<Metadata> {
    folder
        .ancestors()
        .filter_map(|folder| fs::metadata(folder).ok())
        .find(|found| found.mode() & 0o001 == 0)
}

//! Reads secrets. No error quotes a value.

mod known;

use std::env;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub use self::known::{blank, declare, read_all, remember};
use super::file;
use crate::model::text::one_line;
use crate::model::{Problem, Secret};

/// The largest real secrets, service-account files, are under 4 KiB.
const LIMIT: u64 = 64 * 1024;

/// Where a command run by hand finds what the unit gets through `LoadCredential=`.
const CREDENTIALS_OUTSIDE_A_UNIT: [&str; 2] =
    ["/run/credentials/certkeeper.service", "/etc/credstore"];

/// The value, without the byte-order mark and the white space that editors add. Never empty.
pub fn read(secret: &Secret) -> Result<String, Problem> {
    let (place, bytes) = match secret {
        Secret::File(path) => (
            path.display().to_string(),
            file::read(path, LIMIT).map_err(|e| e.to_string())?,
        ),
        Secret::Env(name) => {
            let place = format!("the environment variable {}", one_line(name, 100));
            let value = env::var_os(name)
                .ok_or_else(|| format!("{place} is not set; set it for certkeeper"))?;
            (place, value.into_vec())
        }
        Secret::Credential(name) => {
            let folders = match env::var_os("CREDENTIALS_DIRECTORY") {
                Some(folder) => vec![folder.into()],
                None => CREDENTIALS_OUTSIDE_A_UNIT.map(PathBuf::from).into(),
            };
            (
                format!("the credential {}", one_line(name, 100)),
                credential(name, &folders)?,
            )
        }
    };
    if bytes.len() as u64 > LIMIT {
        return Err(Problem::from(format!(
            "{place} is larger than the limit of {} KiB; put only the secret there",
            LIMIT / 1024
        )));
    }
    let text = String::from_utf8(bytes)
        .map_err(|_| format!("{place} is not text; save the secret as UTF-8"))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(Problem::from(format!(
            "{place} is empty; put the secret there"
        ))),
        value => {
            remember(value);
            Ok(value.to_owned())
        }
    }
}

fn credential(name: &str, folders: &[PathBuf]) -> Result<Vec<u8>, Problem> {
    let shown = one_line(name, 100);
    if name.contains('/') || matches!(name, "" | "." | "..") {
        return Err(Problem::from(format!(
            "\"{shown}\" is not a credential's name; give the name that `LoadCredential=` uses"
        )));
    }
    for folder in folders {
        if let Some(bytes) =
            file::if_present(file::read(&folder.join(name), LIMIT)).map_err(|e| e.to_string())?
        {
            return Ok(bytes);
        }
    }
    let places: Vec<_> = folders
        .iter()
        .map(|folder| folder.display().to_string())
        .collect();
    Err(Problem::from(format!(
        "there is no credential {shown} in {}; run `systemctl edit certkeeper`, add `[Service]` and `LoadCredential={shown}:/path/to/the/secret`, and restart it",
        places.join(" or ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_trimmed_and_never_quoted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("secret");
        let read_back = |bytes: &[u8]| {
            std::fs::write(&path, bytes).unwrap();
            read(&Secret::File(path.clone()))
        };
        assert_eq!(
            read_back("\u{feff} hunter 2\r\n".as_bytes()).unwrap(),
            "hunter 2"
        );
        for (bytes, cause) in [
            (&b"hunter\xff"[..], "not text"),
            (b"\n", "empty"),
            (&b"hunter".repeat(20_000), "limit"),
        ] {
            let error = read_back(bytes).unwrap_err();
            assert!(
                error.to_string().contains(cause) && !error.to_string().contains("hunter"),
                "{error}"
            );
        }
        assert!(
            read(&Secret::Env("CERTKEEPER_NOT_SET".into()))
                .unwrap_err()
                .to_string()
                .contains("not set")
        );
    }

    #[test]
    fn a_credential_comes_from_the_first_folder_that_has_it() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token"), "value").unwrap();
        let folders = [folder.path().join("absent"), folder.path().to_owned()];
        assert_eq!(credential("token", &folders).unwrap(), b"value");
        assert!(
            credential("other", &folders)
                .unwrap_err()
                .to_string()
                .contains("LoadCredential=other:")
        );
        assert!(
            credential("../token", &folders)
                .unwrap_err()
                .to_string()
                .contains("not a credential's name")
        );
    }
}

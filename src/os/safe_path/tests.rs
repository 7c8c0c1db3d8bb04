use std::fs;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::os::file::{Access, At};

#[test]
fn a_link_counts_only_where_nobody_else_could_have_put_it() {
    let top = tempfile::tempdir().unwrap();
    let path = |name: &str| top.path().join(name);
    for folder in ["", "real", "outer", "outer/inner"] {
        fs::create_dir_all(path(folder)).unwrap();
        fs::set_permissions(path(folder), Permissions::from_mode(0o755)).unwrap();
    }
    symlink(path("real"), path("outer/link")).unwrap();
    symlink(path("real"), path("outer/inner/link")).unwrap();
    symlink("outer/link", path("indirect")).unwrap();

    let real = Dir::open(&path("real")).unwrap();
    let is_followed = |link| match Dir::open(&path(link)) {
        Ok(folder) => {
            assert_eq!(folder.identity(), real.identity(), "{link}");
            true
        }
        Err(error) => {
            assert!(is_dead_end(&error), "{link}: {error}");
            false
        }
    };

    for (mode, trusts_outer, trusts_inner) in [
        (0o755, true, true),
        (0o775, false, false),
        (0o757, false, false),
        (0o1777, false, true),
    ] {
        fs::set_permissions(path("outer"), Permissions::from_mode(mode)).unwrap();

        assert_eq!(is_followed("outer/link"), trusts_outer, "{mode:o}");
        assert_eq!(is_followed("indirect"), trusts_outer, "{mode:o}");
        assert_eq!(is_followed("outer/inner/link"), trusts_inner, "{mode:o}");

        let inner = Dir::open(&path("outer/inner")).unwrap();
        assert_eq!(inner.is_shared(), !trusts_inner, "{mode:o}");
    }
}

#[test]
fn of_two_writers_of_one_path_neither_publishes_the_others_half() {
    let top = tempfile::tempdir().unwrap();
    let path = top.path().join("file");
    let place = Place::find(&path).unwrap();

    let overtaken = place.replace(Access::PUBLIC, |_| {
        place.replace(Access::PUBLIC, |mut file| {
            file.write_all(b"second").at("write", &path)
        })
    });

    let error = overtaken.unwrap_err();
    assert!(error.to_string().contains("another process"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "second");
}

use std::fs;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::os::file::Access;

#[test]
fn a_link_counts_only_where_nobody_else_could_have_put_it() {
    let top = tempfile::tempdir().unwrap();
    let at = |name: &str| top.path().join(name);
    for folder in ["", "real", "outer", "outer/inner"] {
        fs::create_dir_all(at(folder)).unwrap();
        fs::set_permissions(at(folder), Permissions::from_mode(0o755)).unwrap();
    }
    for link in ["outer/link", "outer/inner/link"] {
        symlink(at("real"), at(link)).unwrap();
    }
    symlink("outer/link", at("indirect")).unwrap();

    for (mode, direct, nested) in [
        (0o755, true, true),
        (0o775, false, false),
        (0o757, false, false),
        (0o1777, false, true),
    ] {
        fs::set_permissions(at("outer"), Permissions::from_mode(mode)).unwrap();
        for (link, is_followed) in [
            ("outer/link", direct),
            ("indirect", direct),
            ("outer/inner/link", nested),
        ] {
            match Dir::open(&at(link)) {
                Ok(found) => assert!(
                    is_followed && found.identity() == Dir::open(&at("real")).unwrap().identity()
                ),
                Err(error) => assert!(
                    !is_followed && is_dead_end(&error),
                    "{mode:o} {link}: {error}"
                ),
            }
        }
        assert_eq!(Dir::open(&at("outer/inner")).unwrap().is_shared(), !nested);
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
    assert!(
        overtaken
            .unwrap_err()
            .to_string()
            .contains("another process")
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), "second");
}

use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use tempfile::tempdir;

use super::{assert_mentions, locate, place, solvers};
use crate::challenge::Solver;
use crate::config::Method;
use crate::model::ChallengeResponse;

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn parts(response: &ChallengeResponse) -> (&Path, &[PathBuf]) {
    let ChallengeResponse::Webroot { path, folders, .. } = response else {
        panic!("{response}")
    };
    (path, folders)
}

#[tokio::test]
async fn the_last_one_out_removes_the_folders_also_after_a_restart() {
    let (root, before) = (tempdir().unwrap(), solvers());
    let method = Method::Webroot(root.path());
    let first = place(&before, method, "a.test", "one").await;
    let second = place(&before, method, "a.test", "two").await;
    assert_eq!(
        parts(&second).1,
        [".well-known", ".well-known/acme-challenge"].map(|folder| root.path().join(folder))
    );
    assert_eq!(fs::read_to_string(parts(&first).0).unwrap(), "one.thumb");

    let after = solvers();
    let third = place(&after, method, "a.test", "three").await;
    for response in [&first, &second, &first] {
        after.withdraw(response).await.unwrap();
    }
    assert!(parts(&third).0.exists());
    after.withdraw(&third).await.unwrap();
    assert_eq!(entries(root.path()), 0);
}

#[tokio::test]
async fn folders_that_were_there_stay_as_they_were() {
    let (root, solvers) = (tempdir().unwrap(), solvers());
    let theirs = root.path().join(".well-known");
    fs::create_dir(&theirs).unwrap();
    fs::set_permissions(&theirs, Permissions::from_mode(0o750)).unwrap();
    solvers
        .withdraw(&place(&solvers, Method::Webroot(root.path()), "a.test", "tok").await)
        .await
        .unwrap();
    assert_eq!(
        (
            entries(&theirs),
            fs::metadata(&theirs).unwrap().mode() & 0o777
        ),
        (0, 0o750)
    );
}

#[tokio::test]
async fn many_answers_through_two_paths_leave_nothing() {
    let (top, solvers) = (tempdir().unwrap(), &solvers());
    let roots = &["real", "link"].map(|name| top.path().join(name));
    fs::create_dir(&roots[0]).unwrap();
    symlink("real", &roots[1]).unwrap();
    let orders = (0..6).map(|order| async move {
        for round in 0..20 {
            let response = place(
                solvers,
                Method::Webroot(&roots[order % 2]),
                "a.test",
                &format!("t{order}-{round}"),
            )
            .await;
            assert!(parts(&response).0.is_file());
            solvers.withdraw(&response).await.unwrap();
        }
    });
    join_all(orders).await;
    assert_eq!(entries(&roots[0]), 0);
}

#[tokio::test]
async fn what_a_crash_left_is_repaired_and_what_is_foreign_stays() {
    let (root, solvers) = (tempdir().unwrap(), solvers());
    let response = place(&solvers, Method::Webroot(root.path()), "a.test", "tok").await;
    let (path, folders) = parts(&response);
    for left in ["", "tok.th", "tok.thumb"] {
        fs::write(path, left).unwrap();
        for (entry, mode) in [(path, 0o600), (&folders[0], 0o700), (&folders[1], 0o700)] {
            fs::set_permissions(entry, Permissions::from_mode(mode)).unwrap();
        }
        solvers.publish(&response).await.unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "tok.thumb");
        let modes = [path, &folders[0], &folders[1]]
            .map(|entry| fs::metadata(entry).unwrap().mode() & 0o777);
        assert_eq!(modes, [0o644, 0o755, 0o755]);
    }
    for foreign in ["other", "tok.thumb and more"] {
        fs::write(path, foreign).unwrap();
        assert_mentions(
            &solvers.publish(&response).await.unwrap_err().to_string(),
            &["did not write"],
        );
        solvers.withdraw(&response).await.unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), foreign);
    }
}

#[tokio::test]
async fn nothing_is_written_or_deleted_through_a_planted_link() {
    let (root, elsewhere, solvers) = (tempdir().unwrap(), tempdir().unwrap(), solvers());
    let response = place(&solvers, Method::Webroot(root.path()), "a.test", "tok").await;
    let ((path, folders), victim) = (parts(&response), elsewhere.path().join("tok"));
    fs::write(&victim, "").unwrap();

    fs::remove_file(path).unwrap();
    symlink(&victim, path).unwrap();
    assert!(solvers.publish(&response).await.is_err());
    solvers.withdraw(&response).await.unwrap();

    fs::remove_dir_all(&folders[1]).unwrap();
    symlink(elsewhere.path(), &folders[1]).unwrap();
    // Only root can make a link that is another user's.
    if lchown(&folders[1], Some(4242), None).is_ok() {
        assert_mentions(
            &solvers.publish(&response).await.unwrap_err().to_string(),
            &["belongs to user 4242"],
        );
        solvers.withdraw(&response).await.unwrap();
    }
    assert_eq!(fs::read_to_string(&victim).unwrap(), "");
}

#[tokio::test]
async fn a_missing_webroot_is_named_and_never_made() {
    let (top, solvers) = (tempdir().unwrap(), solvers());
    let root = top.path().join("site");
    fs::create_dir(&root).unwrap();
    assert!(
        locate(&solvers, Method::Webroot(&root), "a.test", "../../x")
            .await
            .is_err()
    );
    let response = locate(&solvers, Method::Webroot(&root), "a.test", "tok")
        .await
        .unwrap();
    assert_eq!(entries(&root), 0);

    fs::remove_dir(&root).unwrap();
    assert_mentions(
        &locate(&solvers, Method::Webroot(&root), "a.test", "tok")
            .await
            .unwrap_err()
            .to_string(),
        &["site does not exist"],
    );
    assert_mentions(
        &solvers.publish(&response).await.unwrap_err().to_string(),
        &["site does not exist"],
    );
    solvers.withdraw(&response).await.unwrap();
    assert_eq!(entries(top.path()), 0);
}

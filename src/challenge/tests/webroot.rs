use std::fs;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use tempfile::tempdir;

use super::{assert_fails, locate, locate_and_publish, solvers};
use crate::challenge::{Solver, Solvers};
use crate::config::Method;
use crate::model::ChallengeResponse;

async fn publish(solvers: &Solvers, webroot: &Path, token: &str) -> ChallengeResponse {
    locate_and_publish(solvers, Method::Webroot(webroot), "a.test", token).await
}

fn path_of(response: &ChallengeResponse) -> &Path {
    match response {
        ChallengeResponse::Webroot { path, .. } => path,
        _ => panic!("{response}"),
    }
}

fn folders_of(response: &ChallengeResponse) -> &[PathBuf] {
    match response {
        ChallengeResponse::Webroot { folders, .. } => folders,
        _ => panic!("{response}"),
    }
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn the_last_one_out_removes_the_folders_also_after_a_restart() {
    let root = tempdir().unwrap();
    let before = solvers();
    let first = publish(&before, root.path(), "one").await;
    let second = publish(&before, root.path(), "two").await;
    assert_eq!(
        folders_of(&second),
        [".well-known", ".well-known/acme-challenge"].map(|folder| root.path().join(folder))
    );
    assert_eq!(fs::read_to_string(path_of(&first)).unwrap(), "one.thumb");

    let after = solvers();
    let third = publish(&after, root.path(), "three").await;
    for response in [&first, &second, &first] {
        after.withdraw(response).await.unwrap();
    }
    assert!(path_of(&third).exists());

    after.withdraw(&third).await.unwrap();
    assert!(is_empty(root.path()));
}

#[tokio::test]
async fn folders_that_were_there_stay_as_they_were() {
    let root = tempdir().unwrap();
    let theirs = root.path().join(".well-known");
    fs::create_dir(&theirs).unwrap();
    set_mode(&theirs, 0o750);

    let solvers = solvers();
    let response = publish(&solvers, root.path(), "tok").await;
    solvers.withdraw(&response).await.unwrap();

    assert!(is_empty(&theirs));
    assert_eq!(mode_of(&theirs), 0o750);
}

#[tokio::test]
async fn many_responses_through_two_paths_leave_nothing() {
    let top = tempdir().unwrap();
    let roots = ["real", "link"].map(|name| top.path().join(name));
    fs::create_dir(&roots[0]).unwrap();
    symlink("real", &roots[1]).unwrap();

    let solvers = solvers();
    let publish_and_withdraw = async |order: usize| {
        for round in 0..20 {
            let token = format!("t{order}-{round}");
            let response = publish(&solvers, &roots[order % 2], &token).await;
            assert!(path_of(&response).is_file());
            solvers.withdraw(&response).await.unwrap();
        }
    };
    join_all((0..6).map(&publish_and_withdraw)).await;

    assert!(is_empty(&roots[0]));
}

#[tokio::test]
async fn what_a_crash_left_is_repaired_and_what_is_foreign_stays() {
    let root = tempdir().unwrap();
    let solvers = solvers();
    let response = publish(&solvers, root.path(), "tok").await;
    let path = path_of(&response);
    let folders = folders_of(&response);

    for unfinished in ["", "tok.th", "tok.thumb"] {
        fs::write(path, unfinished).unwrap();
        set_mode(path, 0o600);
        set_mode(&folders[0], 0o700);
        set_mode(&folders[1], 0o700);

        solvers.publish(&response).await.unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "tok.thumb");
        assert_eq!(
            [path, &folders[0], &folders[1]].map(mode_of),
            [0o644, 0o755, 0o755]
        );
    }

    for foreign in ["other", "tok.thumb and more"] {
        fs::write(path, foreign).unwrap();
        assert_fails(solvers.publish(&response).await, &["did not write"]);
        solvers.withdraw(&response).await.unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), foreign);
    }
}

#[tokio::test]
async fn nothing_is_written_or_deleted_through_a_planted_link() {
    let root = tempdir().unwrap();
    let elsewhere = tempdir().unwrap();
    let victim = elsewhere.path().join("tok");
    fs::write(&victim, "").unwrap();

    let solvers = solvers();
    let response = publish(&solvers, root.path(), "tok").await;
    let path = path_of(&response);
    let folders = folders_of(&response);

    fs::remove_file(path).unwrap();
    symlink(&victim, path).unwrap();
    assert!(solvers.publish(&response).await.is_err());
    solvers.withdraw(&response).await.unwrap();

    // Anybody could have put a link into a folder with this mode.
    fs::remove_dir_all(&folders[1]).unwrap();
    symlink(elsewhere.path(), &folders[1]).unwrap();
    set_mode(&folders[0], 0o777);
    assert_fails(
        solvers.publish(&response).await,
        &["another user can write"],
    );
    solvers.withdraw(&response).await.unwrap();

    assert_eq!(fs::read_to_string(&victim).unwrap(), "");
}

#[tokio::test]
async fn a_missing_webroot_is_named_and_never_made() {
    let top = tempdir().unwrap();
    let root = top.path().join("site");
    fs::create_dir(&root).unwrap();
    let solvers = solvers();
    let locate_token = |token| locate(&solvers, Method::Webroot(&root), "a.test", token);

    assert!(locate_token("../../x").await.is_err());
    let response = locate_token("tok").await.unwrap();
    assert!(is_empty(&root));

    fs::remove_dir(&root).unwrap();
    assert_fails(locate_token("tok").await, &["site does not exist"]);
    assert_fails(solvers.publish(&response).await, &["site does not exist"]);
    solvers.withdraw(&response).await.unwrap();
    assert!(is_empty(top.path()));
}

use std::fs;
use std::fs::File;
use std::io::Write;

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::*;
use crate::pki::tests::sh;

const DEADLINE: Duration = Duration::from_secs(120);

/// `etc` is a link to the folder `one`, and one file of its `conf.d/` is a link too.
fn layout() -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    sh(
        dir.path(),
        "mkdir -p up/one/conf.d two sites && ln -s up/one etc && ln -s ../../../sites/b etc/conf.d/b.toml
         touch etc/config.toml etc/conf.d/a.toml two/config.toml sites/b",
    );
    let config = dir.path().join("etc/config.toml");
    (dir, config)
}

#[tokio::test]
async fn every_way_to_edit_rings_and_shows() {
    for (before, edit) in [
        ("", "echo x >> etc/config.toml"),
        ("", "echo x > new && mv new etc/config.toml"),
        (
            "",
            "mv etc/config.toml etc/config.toml~ && echo x > etc/config.toml",
        ),
        ("", "echo x >> etc/conf.d/a.toml"),
        ("", "touch etc/conf.d/c.toml"),
        ("", "rm etc/conf.d/a.toml"),
        ("", "mv etc/conf.d/a.toml etc/conf.d/a.toml.off"),
        ("", "echo x >> sites/b"),
        ("", "echo x > new && mv new sites/b"),
        ("", "mv sites old"),
        ("", "ln -s two new && mv -T new etc"),
        ("", "mv up old"),
        ("", "mv etc/conf.d old && mkdir etc/conf.d"),
        ("ln etc/config.toml hard", "echo x >> hard"),
        ("rm etc/config.toml", "touch etc/config.toml"),
        ("rm sites/b", "touch sites/b"),
        ("mv etc/conf.d later", "mv later etc/conf.d"),
        (
            "rm -r etc/conf.d && ln -s conf.d etc/conf.d",
            "rm etc/conf.d",
        ),
    ] {
        let (dir, config) = layout();
        sh(dir.path(), before);
        let known = Survey::take(&config);
        let mut alarm = Alarm::set(&known).unwrap();
        sh(dir.path(), edit);
        timeout(DEADLINE, alarm.ring()).await.expect(edit).unwrap();
        assert_ne!(Survey::take(&config).files, known.files, "{edit}");
        assert!(!alarm.sees_a_writer(), "{edit}");
    }
}

#[tokio::test]
async fn leftovers_neighbours_and_readers_do_not() {
    let (dir, config) = layout();
    let known = Survey::take(&config);
    let mut alarm = Alarm::set(&known).unwrap();
    sh(
        dir.path(),
        "cd etc; cat config.toml conf.d/*
         for name in .config.toml.swp config.toml~ other.toml conf.d/.a.toml.swp conf.d/a.toml~ conf.d/a.toml.dpkg-old
         do echo x > $name; done",
    );
    // The runtime looks at its descriptors while it yields.
    tokio::task::yield_now().await;
    assert!(alarm.ring().now_or_never().is_none());
    assert_eq!(Survey::take(&config), known);
}

#[tokio::test]
async fn a_file_is_being_written_until_it_is_closed() {
    let (dir, config) = layout();
    for name in [
        "etc/config.toml",
        "etc/conf.d/a.toml",
        "etc/conf.d/new.toml",
        "sites/b",
    ] {
        let mut alarm = Alarm::set(&Survey::take(&config)).unwrap();
        let mut file = File::create(dir.path().join(name)).unwrap();
        file.write_all(b"# the first half").unwrap();
        assert!(alarm.sees_a_writer(), "{name}");
        drop(file);
        // A child that another test is starting may hold it for a moment longer.
        while alarm.sees_a_writer() {
            timeout(DEADLINE, alarm.ring()).await.expect(name).unwrap();
        }
    }
}

#[tokio::test]
async fn without_inotify_the_files_are_polled() {
    let (_dir, config) = layout();
    let (looked, changed) = (Notify::new(), Notify::new());
    let refuse = |_: &Survey| {
        looked.notify_one();
        Err(io::Error::other("no inotify"))
    };
    let edit = async {
        // Its second round begins only after a poll that found nothing.
        looked.notified().await;
        looked.notified().await;
        fs::write(&config, "# edited").unwrap();
        changed.notified().await;
    };
    tokio::select! {
        () = follow(&config, Survey::take(&config), || changed.notify_one(), refuse) => panic!("the watcher ended"),
        seen = timeout(DEADLINE, edit) => seen.unwrap(),
    }
}

#[tokio::test]
async fn an_edit_between_the_start_and_the_first_look_counts() {
    let (_dir, config) = layout();
    while Survey::take(&config).last_change <= process_start().unwrap() + Duration::from_millis(20)
    {
        fs::write(&config, "# edited").unwrap();
    }
    let changed = Notify::new();
    tokio::select! {
        () = run(config, || changed.notify_one()) => panic!("the watcher ended"),
        seen = timeout(DEADLINE, changed.notified()) => seen.unwrap(),
    }
}

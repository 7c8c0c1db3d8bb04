use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::*;

const DEADLINE: Duration = Duration::from_secs(120);

/// `etc` is a link to the folder `up/one`, and one file of its `conf.d/` is a link too.
struct Layout {
    root: TempDir,
    config: PathBuf,
}

impl Layout {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let config = root.path().join("etc/config.toml");
        let layout = Self { root, config };
        layout.run(
            "mkdir -p up/one/conf.d two sites
             ln -s up/one etc
             ln -s ../../../sites/b etc/conf.d/b.toml
             touch etc/config.toml etc/conf.d/a.toml two/config.toml sites/b",
        );
        layout
    }

    fn run(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.root.path());
        assert!(shell.status().unwrap().success(), "{script}");
    }

    fn scan(&self) -> Scan {
        Scan::take(&self.config)
    }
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
        let layout = Layout::new();
        layout.run(before);
        let known = layout.scan();
        let mut alarm = Alarm::set(&known).unwrap();

        layout.run(edit);

        timeout(DEADLINE, alarm.ring()).await.expect(edit).unwrap();
        assert_ne!(layout.scan().files, known.files, "{edit}");
        assert!(!alarm.sees_a_writer(), "{edit}");
    }
}

#[tokio::test]
async fn leftovers_neighbours_and_readers_do_not() {
    let layout = Layout::new();
    let known = layout.scan();
    let mut alarm = Alarm::set(&known).unwrap();

    layout.run(
        "cd etc
         cat config.toml conf.d/*
         for name in .config.toml.swp config.toml~ other.toml \
             conf.d/.a.toml.swp conf.d/a.toml~ conf.d/a.toml.dpkg-old
         do echo x > $name; done",
    );
    // The runtime looks at its descriptors while it yields.
    tokio::task::yield_now().await;

    assert!(alarm.ring().now_or_never().is_none());
    assert_eq!(layout.scan(), known);
}

#[tokio::test]
async fn a_file_is_being_written_until_it_is_closed() {
    let layout = Layout::new();
    for name in [
        "etc/config.toml",
        "etc/conf.d/a.toml",
        "etc/conf.d/new.toml",
        "sites/b",
    ] {
        let mut alarm = Alarm::set(&layout.scan()).unwrap();
        let mut file = File::create(layout.root.path().join(name)).unwrap();
        file.write_all(b"# the first half").unwrap();
        assert!(alarm.sees_a_writer(), "{name}");

        drop(file);
        // A child that another test is starting may hold it for a moment longer.
        while alarm.sees_a_writer() {
            timeout(DEADLINE, alarm.ring()).await.expect(name).unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_inotify_the_files_are_polled() {
    static TRIED: Notify = Notify::const_new();
    let alarms = Alarms::new(|_| {
        TRIED.notify_one();
        Err(AlarmError::NoWatchesLeft)
    });
    let layout = Layout::new();
    let changed = Notify::new();

    let known = Arc::new(layout.scan());
    let watcher = follow(&layout.config, known, || changed.notify_one(), alarms);
    let edit = async {
        // Its second round begins only after a poll that found nothing.
        TRIED.notified().await;
        TRIED.notified().await;
        fs::write(&layout.config, "# edited").unwrap();
        changed.notified().await;
    };
    tokio::select! {
        () = watcher => panic!("the watcher ended"),
        seen = timeout(DEADLINE, edit) => seen.unwrap(),
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_between_the_start_and_the_first_look_counts() {
    let layout = Layout::new();
    let baseline = Baseline::take(&layout.config);
    fs::write(&layout.config, "# edited").unwrap();

    let changed = Notify::new();
    tokio::select! {
        () = run(layout.config.clone(), baseline, || changed.notify_one()) => panic!("the watcher ended"),
        seen = timeout(DEADLINE, changed.notified()) => seen.unwrap(),
    }
}

use super::*;
use crate::os::procfs::inspect;

fn shell(line: &str, directory: &Path) -> Command {
    Command {
        program: Program::Shell(line.into()),
        directory: directory.into(),
    }
}

async fn until(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..6000 {
        if condition() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}

#[tokio::test]
async fn arguments_stay_text() {
    let args = ["a b".to_owned(), "$(false);".to_owned()];
    let job = || Job {
        args: &args,
        ..Job::default()
    };
    let gone = Path::new("/no/such/folder");
    assert_eq!(
        run(&shell("pwd; printf '<%s>'\n", gone), job())
            .await
            .unwrap(),
        "/\n<a b><$(false);>"
    );
    assert_eq!(
        run(&shell("echo \"${2}\"", gone), job()).await.unwrap(),
        "$(false);\n"
    );
}

#[tokio::test]
async fn a_relative_program_starts_at_the_config() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", folder.path().join("hook")).unwrap();
    let argv = |words: &[&str]| Command {
        program: Program::Argv(words.iter().map(|word| word.to_string()).collect()),
        directory: folder.path().into(),
    };
    let stdin = vec![b'x'; 300_000];
    let job = Job {
        stdin: &stdin,
        env: &[("WORD".into(), "bytes".into())],
        ..Job::default()
    };
    let hook = argv(&["./hook", "-c", "echo $(wc -c) $WORD"]);
    assert_eq!(run(&hook, job).await.unwrap(), "300000 bytes\n");
    assert!(find(&hook).is_ok());
    let missing = argv(&["./missing", "token"]);
    let error = run(&missing, Job::default()).await.unwrap_err();
    assert!(
        error.to_string().contains("./missing") && !error.to_string().contains("token"),
        "{error}"
    );
    assert_eq!(find(&missing), Err(error));
}

#[tokio::test]
async fn a_failure_shows_the_end_of_the_output() {
    let command = shell(
        "yes | head -c 3000000; printf 'the \\033cause' >&2; exit 3",
        Path::new("/"),
    );
    let error = run(&command, Job::default()).await.unwrap_err();
    assert!(
        error.to_string().contains("exit status 3")
            && error.to_string().ends_with("the \\u{1b}cause"),
        "{error}"
    );
    assert!(error.to_string().len() < 1000);
}

#[tokio::test]
async fn endless_output_does_not_put_off_the_time_out() {
    let job = Job {
        timeout: Duration::from_millis(200),
        ..Job::default()
    };
    assert!(
        run(&shell("yes", Path::new("/")), job)
            .await
            .unwrap_err()
            .to_string()
            .contains("timed out")
    );
}

#[tokio::test]
async fn a_dropped_command_takes_its_children_along() {
    let folder = tempfile::tempdir().unwrap();
    let line = "sleep 300 & a=$!; setsid sleep 300 & echo $$ $a $! > new; mv new pids; wait";
    let (command, list) = (shell(line, folder.path()), folder.path().join("pids"));
    let mut running = Box::pin(run(&command, Job::default()));
    tokio::select! {
        result = &mut running => panic!("{result:?}"),
        () = until("it has started", || list.exists()) => {}
    }
    let pids: Vec<u32> = fs::read_to_string(&list)
        .unwrap()
        .split_whitespace()
        .flat_map(str::parse)
        .collect();
    assert!(
        descends_from(pids[2], std::process::id()) && !descends_from(std::process::id(), pids[2])
    );
    drop(running);
    until("all have ended", || {
        pids.iter()
            .all(|pid| inspect(*pid).is_none_or(|found| found.is_zombie))
    })
    .await;
}

#[tokio::test]
async fn a_daemon_outlives_the_command_and_can_still_write() {
    let folder = tempfile::tempdir().unwrap();
    let daemon = "until [ -e go ] || [ ! -d \"$PWD\" ]; do sleep 0.05; done; head -c 300000 /dev/zero && touch alive";
    let output = run(
        &shell(&format!("({daemon}) & echo started"), folder.path()),
        Job::default(),
    )
    .await;
    assert_eq!(output.unwrap(), "started\n");
    fs::write(folder.path().join("go"), "").unwrap();
    until("the daemon has written", || {
        folder.path().join("alive").exists()
    })
    .await;
}

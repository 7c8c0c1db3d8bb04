//! The log: one line on standard error for each thing that happened.

use std::borrow::Cow;
use std::fmt;
use std::fmt::Write as _;
use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, OnceLock};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::model::text::{count, escaped, one_line};
use crate::os::stderr;

#[derive(clap::Args)]
pub struct LogOptions {
    /// How log lines are written; text gets syslog priorities under journald
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "CERTKEEPER_LOG_FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
    /// The least important lines that are logged: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", env = "CERTKEEPER_LOG")]
    log_level: Option<Level>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    Text,
    /// The journal adds the time, and reads a `<priority>` prefix (sd-daemon(3)).
    Journal,
    Json,
}

static STYLE: OnceLock<Style> = OnceLock::new();
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);
static HAS_PROGRESS_LINE: AtomicBool = AtomicBool::new(false);

pub fn start(options: &LogOptions, default_level: Level) {
    let _ = STYLE.set(match options.log_format {
        LogFormat::Json => Style::Json,
        LogFormat::Text if is_journal() => Style::Journal,
        LogFormat::Text => Style::Text,
    });
    let level = options.log_level.unwrap_or(default_level);
    // The line is erased with an escape sequence, and is no part of `--quiet` or of JSON.
    let can_erase = std::io::stderr().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    SHOWS_PROGRESS.store(
        can_erase && level >= Level::INFO && options.log_format == LogFormat::Text,
        Ordering::Relaxed,
    );
    // Libraries stay silent: their debug lines can hold tokens.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(ours).with(Lines),
    );
    // sled panics on a damaged store, which is caught and reported in its own words.
    std::panic::set_hook(Box::new(|panic| {
        match panic
            .location()
            .is_some_and(|place| place.file().contains("/sled-"))
        {
            true => tracing::debug!("{panic}"),
            false => tracing::error!("an internal error occurred; please report it: {panic}"),
        }
    }));
}

/// From now on, a reader that stops reading costs log lines and stalls nothing. Keep the result until the exit.
pub(super) fn in_background() -> stderr::Background {
    stderr::in_background(|dropped| {
        let lines = count(dropped as usize, "log line");
        format_line(
            Level::WARN,
            None,
            &format!("dropped {lines}, because standard error was not being read"),
        )
    })
}

/// Escapes each of the command's arguments that holds a newline or a control character, wherever `text` quotes it.
pub(super) fn escape_arguments(text: &str) -> Cow<'_, str> {
    static ODD: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        let settings = std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CERTKEEPER_"));
        let words = std::env::args_os().chain(settings.map(|(_, value)| value));
        let words: Vec<String> = words
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        let values = words
            .iter()
            .filter_map(|word| Some(word.strip_prefix('-')?.split_once('=')?.1));
        let all = words
            .iter()
            .map(String::as_str)
            .chain(values)
            .filter(|word| !word.trim().is_empty());
        all.map(|word| (word.to_owned(), escaped(word)))
            .filter(|(raw, shown)| raw != shown)
            .collect()
    });
    ODD.iter().fold(text.into(), |text, (raw, shown)| {
        text.replace(raw, shown).into()
    })
}

/// A command's own error or warning, which may have several lines and is shown at any log level.
pub fn message(level: Level, message: &str) {
    let message = &harmless(message);
    match STYLE.get() {
        Some(Style::Json) => write(level, None, message),
        Some(Style::Journal) => message.lines().for_each(|line| write(level, None, line)),
        _ => emit(&format!("{}: {message}\n", name(level))),
    }
}

/// Keeps the text's own lines and tabs, and escapes all else that could drive a terminal.
pub(super) fn harmless(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(escaped).collect::<Vec<_>>().join("\t");
    escape_arguments(text)
        .lines()
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Shows a line on a terminal until the next one replaces it. `None` takes it away.
pub fn progress(line: Option<&str>) {
    if SHOWS_PROGRESS.load(Ordering::Relaxed) {
        emit(line.unwrap_or_default());
        HAS_PROGRESS_LINE.store(line.is_some(), Ordering::Relaxed);
    }
}

struct Lines;

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        write(
            *event.metadata().level(),
            fields.certificate.as_deref(),
            &one_line(&escape_arguments(&fields.message), 4000),
        );
    }
}

#[derive(Default)]
struct Fields {
    certificate: Option<String>,
    message: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "certificate" => self.certificate = Some(value.to_owned()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.message, " {name}={value:?}"),
        };
    }
}

fn write(level: Level, certificate: Option<&str>, message: &str) {
    emit(&format_line(level, certificate, message));
}

fn format_line(level: Level, certificate: Option<&str>, message: &str) -> String {
    let (now, subject) = (
        crate::os::now(),
        certificate
            .map(|name| format!("{name}: "))
            .unwrap_or_default(),
    );
    match STYLE.get() {
        Some(Style::Json) => {
            let line = serde_json::json!({ "time": now.to_string(), "level": name(level), "certificate": certificate, "message": message });
            format!("{line}\n")
        }
        Some(Style::Journal) => format!("<{}>{subject}{message}\n", priority(level)),
        _ => format!("{now} {level:<5} {subject}{message}\n"),
    }
}

fn emit(text: &str) {
    let erase = if HAS_PROGRESS_LINE.swap(false, Ordering::Relaxed) {
        "\r\x1b[K"
    } else {
        ""
    };
    if !(erase.is_empty() && text.is_empty()) {
        stderr::write(format!("{erase}{text}"));
    }
}

/// The variable is inherited, so it counts only if it names our own standard error (systemd.exec(5)).
fn is_journal() -> bool {
    let ours = std::fs::metadata("/proc/self/fd/2")
        .map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    ours.ok()
        .zip(std::env::var("JOURNAL_STREAM").ok())
        .is_some_and(|(ours, journal)| ours == journal)
}

fn name(level: Level) -> &'static str {
    match level {
        Level::ERROR => "error",
        Level::WARN => "warning",
        Level::INFO => "info",
        _ => "debug",
    }
}

fn priority(level: Level) -> u8 {
    match level {
        Level::ERROR => 3,
        Level::WARN => 4,
        Level::INFO => 6,
        _ => 7,
    }
}

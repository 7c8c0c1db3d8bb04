//! Text for people: foreign text made harmless, and spans of time in words.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::Regex;

use super::Timestamp;

/// Foreign text as one printable line of at most `limit` characters.
/// Control and direction characters are escaped, so that it cannot forge a log line or drive a terminal.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for (count, c) in text.trim().chars().enumerate() {
        if count == limit {
            line.push('…');
            break;
        }
        match c {
            '\n' | '\r' | '\t' if line.ends_with(' ') => {}
            '\n' | '\r' | '\t' => line.push(' '),
            c if is_hidden(c) => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}

/// Escapes what could drive a terminal or start a new line, and keeps all else as it is.
pub fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            c if is_hidden(c) => shown.extend(c.escape_unicode()),
            c => shown.push(c),
        }
    }
    shown
}

/// A path for a message.
pub fn path(path: &Path) -> String {
    escaped(&path.to_string_lossy())
}

/// Whether two errors say the same, but for the times, dates and process ids in them.
/// Other numbers count: a line number, a status or an address that changes is news.
pub fn is_alike(one: &str, other: &str) -> bool {
    static VOLATILE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let patterns = [
            r"\b(Mon|Tue|Wed|Thu|Fri|Sat|Sun)\b",
            r"\b(\d\d )?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d+",
            r"\d{4}[-/]\d\d[-/]\d\d",
            r"\d\d?:\d\d:\d\d([.,]\d+)?",
            // Seconds since 1970, and finer.
            r"\b\d{10,}(\.\d+)?",
            // Process ids as nginx, syslog, HAProxy and Apache write them.
            r"\d+#\d+|\[\d+\]|\(\d+\) :|\b(?i:pid|tid|process)[ =:]+\d+",
        ];
        Regex::new(&patterns.join("|")).ok()
    });
    one == other
        || VOLATILE
            .as_ref()
            .is_some_and(|it| it.replace_all(one, "#") == it.replace_all(other, "#"))
}

/// "12 days", "5 hours", "40 seconds": rounded to the one unit that a person cares about.
pub fn span(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    let units = [
        (365.0 * 86_400.0, "year"),
        (86_400.0, "day"),
        (3600.0, "hour"),
        (60.0, "minute"),
    ];
    let (size, unit) = units
        .into_iter()
        .find(|(size, _)| seconds >= 2.0 * size)
        .unwrap_or((1.0, "second"));
    count((seconds / size).round() as usize, unit)
}

/// "in 12 days", "3 hours ago" or "now".
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let moment = Duration::from_millis(500);
    match (time.since(now), now.since(time)) {
        (ahead, _) if ahead >= moment => format!("in {}", span(ahead)),
        (_, past) if past >= moment => format!("{} ago", span(past)),
        _ => "now".into(),
    }
}

/// "1 certificate", "2 certificates".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b, c and 7 more".
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>, shown: usize) -> String {
    let mut items = items.into_iter();
    let head: Vec<String> = items
        .by_ref()
        .take(shown)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => head.join(", "),
        more => format!("{} and {more} more", head.join(", ")),
    }
}

fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_drive_a_terminal() {
        assert_eq!(
            one_line("a\r\nb\x1b[2J\u{202e}", 99),
            "a b\\u{1b}[2J\\u{202e}"
        );
        assert_eq!(one_line("ééééé", 3), "ééé…");
    }

    #[test]
    fn errors_are_alike_but_for_times_and_process_ids() {
        for (one, other) in [
            (
                "2026/12/31 23:59:58 [emerg] 99#99: bad in a:3",
                "2027/01/01 00:00:01 [emerg] 1041#1041: bad in a:3",
            ),
            (
                "[Thu Dec 31 23:59:58.12 2026] [pid 9:tid 14] x",
                "[Wed Dec  2 01:00:00.9876 2026] [pid 77:tid 5] x",
            ),
            (
                "[ALERT] (12) : config, sh[7]: 1798279418.5",
                "[ALERT] (345) : config, sh[81]: 1798279999.25",
            ),
        ] {
            assert!(is_alike(one, other), "{one}");
        }
        for (one, other) in [
            ("bad in a:3", "bad in a:4"),
            ("status 500", "status 403"),
            ("10.0.0.1:80", "10.0.0.2:80"),
        ] {
            assert!(!is_alike(one, other), "{one}");
        }
    }

    #[test]
    fn times_read_as_words() {
        let now = Timestamp::from_seconds(10_000_000);
        assert_eq!(
            relative(now + Duration::from_secs(12 * 86_400 - 5), now),
            "in 12 days"
        );
        assert_eq!(
            relative(now - Duration::from_secs(90), now),
            "90 seconds ago"
        );
        assert_eq!(relative(now, now), "now");
    }
}

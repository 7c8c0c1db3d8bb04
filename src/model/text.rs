//! Text for people: foreign text made harmless, and spans of time in words.

use std::time::Duration;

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

/// "12 days", "5 hours", "40 seconds": rounded to the one unit that a person cares about.
pub fn span(span: Duration) -> String {
    let seconds = span.as_secs_f64();
    let units = [(365.0 * 86_400.0, "year"), (86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "second"));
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
    let head: Vec<String> = items.by_ref().take(shown).map(|item| item.to_string()).collect();
    match items.count() {
        0 => head.join(", "),
        more => format!("{} and {more} more", head.join(", ")),
    }
}

fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_drive_a_terminal() {
        assert_eq!(one_line("a\r\nb\x1b[2J\u{202e}", 99), "a b\\u{1b}[2J\\u{202e}");
        assert_eq!(one_line("ééééé", 3), "ééé…");
    }

    #[test]
    fn times_read_as_words() {
        let now = Timestamp::from_seconds(10_000_000);
        assert_eq!(relative(now + Duration::from_secs(12 * 86_400 - 5), now), "in 12 days");
        assert_eq!(relative(now - Duration::from_secs(90), now), "90 seconds ago");
        assert_eq!(relative(now, now), "now");
    }
}

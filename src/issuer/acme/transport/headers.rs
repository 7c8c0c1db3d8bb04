//! The headers of a CA's answer that certkeeper reads.

use std::time::Duration;

use http::{HeaderMap, HeaderName, header};
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::model::Timestamp;
use crate::os;

pub const REPLAY_NONCE: HeaderName = HeaderName::from_static("replay-nonce");

/// Let's Encrypt offers one or two. Each costs a request.
const MAX_ALTERNATES: usize = 8;

/// The usual form of a date, and the two obsolete ones (RFC 9110, section 5.6.7).
const DATE_FORMATS: [&str; 3] = [
    "%a, %d %b %Y %H:%M:%S GMT",
    "%A, %d-%b-%y %H:%M:%S GMT",
    "%a %b %e %H:%M:%S %Y",
];

/// Seconds, or a date, which is measured against the CA's own clock (RFC 9110, section 10.2.3).
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();

    if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
        let seconds = value.parse().unwrap_or(u32::MAX);
        return Some(Duration::from_secs(seconds.into()));
    }

    let now = date(headers).unwrap_or_else(os::now);
    Some(parse_date(value)?.since(now))
}

/// The time on the CA's clock.
pub fn date(headers: &HeaderMap) -> Option<Timestamp> {
    parse_date(headers.get(header::DATE)?.to_str().ok()?)
}

/// The URLs of a certificate's other chains (RFC 8555, section 7.4.2).
pub fn alternates(headers: &HeaderMap) -> Vec<String> {
    headers
        .get_all(header::LINK)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split('<'))
        .filter_map(|link| link.split_once('>'))
        .filter(|(_, parameters)| is_alternate(parameters))
        .map(|(url, _)| url.to_owned())
        .take(MAX_ALTERNATES)
        .collect()
}

fn is_alternate(link_parameters: &str) -> bool {
    link_parameters
        .replace(['"', ' '], "")
        .split([';', ','])
        .any(|parameter| parameter == "rel=alternate")
}

fn parse_date(text: &str) -> Option<Timestamp> {
    let time = DATE_FORMATS
        .iter()
        .find_map(|format| DateTime::strptime(format, text.trim()).ok())?;
    let time = Offset::UTC.to_timestamp(time).ok()?;
    Some(Timestamp::from_seconds(time.as_second()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_cas_clock() {
        for (value, seconds) in [
            ("120", Some(120)),
            ("99999999999999999999999", Some(u32::MAX.into())),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(37)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(37)),
            ("Sun Nov  6 08:49:37 1994", Some(37)),
            ("Sat, 05 Nov 1994 08:49:37 GMT", Some(0)),
            ("-1", None),
            ("", None),
        ] {
            let mut headers = HeaderMap::new();
            let now = "Sun, 06 Nov 1994 08:49:00 GMT";
            headers.insert(header::DATE, now.parse().unwrap());
            headers.insert(header::RETRY_AFTER, value.parse().unwrap());

            let expected = seconds.map(Duration::from_secs);
            assert_eq!(retry_after(&headers), expected, "{value}");
        }
    }
}

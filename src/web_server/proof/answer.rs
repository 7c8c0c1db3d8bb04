//! What a server has answered, without all that the scheme changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use http::{HeaderMap, HeaderValue, StatusCode, header};
use url::Url;

use super::client::Question;
use crate::model::{Fingerprint, text};
use crate::pki::{Leaf, covers};

/// These tell of the server, the connection, the moment or the scheme, and not of the page.
const IGNORED_HEADERS: [&str; 16] = [
    "age",
    "alt-svc",
    "connection",
    "content-length",
    "content-security-policy",
    "date",
    "etag",
    "expires",
    "keep-alive",
    "last-modified",
    "server",
    "set-cookie",
    "strict-transport-security",
    "transfer-encoding",
    "upgrade",
    "vary",
];
/// Half of what is read, so that the cut falls at the same word however the scheme is spelled.
const COMPARED_CHARACTERS: usize = 32 << 10;
/// One word in so many may differ: the scheme shows in more ways than can be listed.
const WORDS_PER_DIFFERENCE: usize = 50;
const EXCERPT_LENGTH: usize = 100;

pub(super) struct Answer {
    pub reply: Reply,
    pub leaf: Option<ServedLeaf>,
}

pub(super) enum Reply {
    Page(Page),
    /// The address is not this host's, so it was not asked.
    Elsewhere,
    TimedOut,
    Failed(String),
}

pub(super) struct ServedLeaf {
    pub fingerprint: Fingerprint,
    pub is_for_name: bool,
}

pub(super) struct Page {
    status: StatusCode,
    /// As it was sent.
    location: Option<String>,
    headers: BTreeMap<String, String>,
    body: Fingerprint,
    /// Sorted. `None` if the body was still coming, as a stream of events always is.
    words: Option<Vec<Word>>,
    excerpt: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Word {
    fingerprint: u32,
    has_digit: bool,
}

/// The start of a page's body.
pub(super) struct Body {
    pub bytes: Vec<u8>,
    pub is_still_coming: bool,
}

impl ServedLeaf {
    pub fn new(der: &[u8], name: &str) -> Option<Self> {
        let leaf = Leaf::from_der(der).ok()?;
        Some(Self {
            fingerprint: leaf.fingerprint,
            is_for_name: name.parse().is_ok_and(|name| covers(&leaf.names, &name)),
        })
    }
}

impl Answer {
    fn page(&self) -> Option<&Page> {
        match &self.reply {
            Reply::Page(page) => Some(page),
            _ => None,
        }
    }

    pub fn is_silence(&self) -> bool {
        self.page().is_none()
    }

    pub fn is_elsewhere(&self) -> bool {
        matches!(self.reply, Reply::Elsewhere)
    }

    pub fn has_timed_out(&self) -> bool {
        matches!(self.reply, Reply::TimedOut)
    }

    /// nginx's `limit_req` answers 503 unless it is told otherwise.
    pub fn is_busy(&self) -> bool {
        let busy = [
            StatusCode::TOO_MANY_REQUESTS,
            StatusCode::SERVICE_UNAVAILABLE,
        ];
        self.page().is_some_and(|page| busy.contains(&page.status))
    }

    pub fn is_exactly(&self, text: &str) -> bool {
        let body = Fingerprint::of(text);
        self.page()
            .is_some_and(|page| page.status == StatusCode::OK && page.body == body)
    }

    pub fn redirect_target(&self, question: &Question) -> Option<Url> {
        let page = self.page().filter(|page| page.status.is_redirection())?;
        Url::parse(&question.url())
            .ok()?
            .join(page.location.as_ref()?)
            .ok()
    }

    /// Whether it sends the visitor to HTTPS on the same site.
    pub fn upgrades(&self, question: &Question, names: &[String]) -> bool {
        self.redirect_target(question).is_some_and(|url| {
            let host = url.host_str().unwrap_or_default();
            let is_same_site = host == question.name || names.iter().any(|name| name == host);
            url.scheme() == "https" && is_same_site
        })
    }

    /// Whether it only changes the scheme, so that HTTPS cannot answer in the same way. To lose the
    /// path on the way is a common slip.
    pub fn hides_page(&self, question: &Question, names: &[String]) -> bool {
        self.redirect_target(question).is_some_and(|url| {
            let has_lost_slash = url.host_str()
                == Some(&format!(
                    "{}{}",
                    question.name,
                    question.path.trim_matches('/')
                ));
            let keeps_path = [question.path.as_str(), "/"].contains(&url.path());
            url.scheme() == "https"
                && url.port().is_none()
                && (has_lost_slash || (keeps_path && self.upgrades(question, names)))
        })
    }

    pub fn is_redirect(&self) -> bool {
        self.page().is_some_and(|page| page.status.is_redirection())
    }

    /// Whether the later answers show the same page. Where there was none, any will do.
    pub fn is_among(&self, later: &[Self]) -> bool {
        let Some(page) = self.page().filter(|_| !self.is_busy()) else {
            return true;
        };
        let mut later: Vec<_> = later.iter().filter_map(Self::page).collect();
        later.retain(|other| other.status == page.status);

        !later.is_empty() && page.changed_header(&later).is_none() && page.has_body_among(&later)
    }

    /// Both answers as text, with the header in which they differ if that is all.
    pub fn contrast(&self, other: &Self) -> [String; 2] {
        let header = match (self.page(), other.page()) {
            (Some(one), Some(other)) if one.status == other.status && one.body == other.body => {
                one.changed_header(&[other])
            }
            _ => None,
        };

        [self, other].map(|answer| {
            let Some(name) = header else {
                return answer.to_string();
            };
            match answer.page().and_then(|page| page.headers.get(name)) {
                Some(value) => format!(
                    "{answer}, with {name}: {}",
                    text::one_line(value, EXCERPT_LENGTH)
                ),
                None => format!("{answer}, without {name}"),
            }
        })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.reply {
            Reply::Page(page) => match &page.location {
                Some(target) => write!(
                    f,
                    "{}, to {}",
                    page.status,
                    text::one_line(target, EXCERPT_LENGTH)
                ),
                None => write!(f, "{}, \"{}\"", page.status, page.excerpt),
            },
            Reply::Failed(error) => {
                write!(f, "no answer ({})", text::one_line(error, EXCERPT_LENGTH))
            }
            Reply::Elsewhere | Reply::TimedOut => f.write_str("no answer"),
        }
    }
}

impl Page {
    pub fn new(
        status: StatusCode,
        headers: &HeaderMap,
        body: &Body,
        ports: &BTreeSet<u16>,
    ) -> Self {
        let mut kept = BTreeMap::<_, String>::new();
        for (name, value) in headers {
            let mut value = without_scheme(&String::from_utf8_lossy(value.as_bytes()), ports);
            if name != header::LOCATION {
                // In a header, a number is mostly a time or a count.
                value.retain(|next| !next.is_ascii_digit());
            }
            if !IGNORED_HEADERS.contains(&name.as_str()) {
                kept.entry(name.to_string()).or_default().push_str(&value);
            }
        }

        // A module that we load may add its name to the server's, which error pages show.
        let mut shown = String::from_utf8_lossy(&body.bytes).into_owned();
        if let Some(Ok(server)) = headers.get(header::SERVER).map(HeaderValue::to_str)
            && server.starts_with("Apache/")
        {
            shown = shown.replace(server, "Apache");
        }
        let text: String = without_scheme(&shown, ports)
            .chars()
            .take(COMPARED_CHARACTERS)
            .collect();
        let words = text.split(|next: char| !next.is_alphanumeric());
        let words: BTreeSet<_> = words.filter(|word| !word.is_empty()).collect();
        let mut words: Vec<_> = words.into_iter().map(Word::of).collect();
        words.sort_unstable();

        let location = headers.get(header::LOCATION);
        Self {
            status,
            location: location.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned()),
            headers: kept,
            body: Fingerprint::of(&text),
            words: (!body.is_still_coming).then_some(words),
            excerpt: text::one_line(&shown, EXCERPT_LENGTH),
        }
    }

    /// One that it had, and that the later pages agree on having otherwise. They may have more.
    fn changed_header(&self, later: &[&Self]) -> Option<&str> {
        let has_changed = |(name, value): &(&String, &String)| {
            let values: BTreeSet<_> = later.iter().map(|page| page.headers.get(*name)).collect();
            values.len() == 1 && !values.contains(&Some(*value))
        };
        self.headers
            .iter()
            .find(has_changed)
            .map(|(name, _)| name.as_str())
    }

    /// A page that changes by itself is known by the words that stay.
    fn has_body_among(&self, later: &[&Self]) -> bool {
        let bodies: BTreeSet<_> = later.iter().map(|page| page.body).collect();
        let samples: Option<Vec<_>> = later.iter().map(|page| page.words.as_deref()).collect();
        let (Some(words), Some(samples @ [first, ..])) = (&self.words, samples.as_deref()) else {
            return true;
        };
        if bodies.contains(&self.body) {
            return true;
        }

        let is_changing = bodies.len() > 1;
        let has = |words: &[Word], word: &Word| words.binary_search(word).is_ok();
        let stays = |word: &Word| samples.iter().all(|sample| has(sample, word));
        // Such a page's numbers may also change more slowly than we ask.
        let counts = |word: &&Word| !(is_changing && word.has_digit);

        let gained = first
            .iter()
            .filter(counts)
            .filter(|word| stays(word) && !has(words, word));
        let lost = words
            .iter()
            .filter(counts)
            .filter(|word| !samples.iter().any(|sample| has(sample, word)));
        let changing = first.iter().filter(|word| !stays(word)).count();
        let allowed = words.len() / WORDS_PER_DIFFERENCE;

        (is_changing || allowed > 0)
            && gained.count() <= allowed
            && lost.count() <= allowed + 2 * changing
    }
}

impl Word {
    fn of(text: &str) -> Self {
        Self {
            fingerprint: Fingerprint::of(text).short(),
            has_digit: text.contains(|next: char| next.is_ascii_digit()),
        }
    }
}

/// Spells each scheme and each port as plain HTTP does.
fn without_scheme(text: &str, ports: &BTreeSet<u16>) -> String {
    let mut text = text
        .replace("https", "http")
        .replace("HTTPS", "HTTP")
        .replace("wss:", "ws:");
    for port in ports {
        text = text.replace(&port.to_string(), "80");
    }
    text.replace("443", "80").replace(":80", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `STATUS|HEADER|BODY`, where the header is `x-test`.
    fn answer(text: &str) -> Answer {
        let [status, value, body] = text.split('|').collect::<Vec<_>>()[..] else {
            panic!("{text}");
        };
        let mut headers = HeaderMap::new();
        if !value.is_empty() {
            headers.insert("x-test", value.parse().unwrap());
        }

        let body = Body {
            bytes: body.into(),
            is_still_coming: false,
        };
        let ports = BTreeSet::from([8080]);
        Answer {
            reply: Reply::Page(Page::new(status.parse().unwrap(), &headers, &body, &ports)),
            leaf: None,
        }
    }

    #[test]
    fn a_long_page_may_differ_in_a_word() {
        let words: String = (0..100).map(|number| format!(" w{number}")).collect();
        let page = |more: &str| answer(&format!("200||{more}{words}"));

        assert!(page("secure false").is_among(&[page("secure true")]));
        assert!(!page("please log in").is_among(&[page("alice bob carol")]));
    }

    #[test]
    fn only_the_scheme_and_what_changes_by_itself_are_no_difference() {
        for (before, later, is_same) in [
            ("200||page", &["200||page"][..], true),
            ("200||page", &["403||page"], false),
            ("200||tenant1", &["200||tenant2", "200||tenant2"], false),
            (
                "200||http://a/ Port 80",
                &["200||https://a/ Port 443"],
                true,
            ),
            ("200||http://a:8080/", &["200||https://a/"], true),
            (
                "200||it is 10:01",
                &["200||it is 10:02", "200||it is 10:03"],
                true,
            ),
            (
                "200||my shop 1",
                &["200||index of all 2", "200||index of all 3"],
                false,
            ),
            (
                "200||backend a",
                &["200||backend b", "200||backend a"],
                true,
            ),
            (
                "200||<p>log in</p> 1",
                &["200||<p>alice bob</p> 2", "200||<p>alice bob</p> 3"],
                false,
            ),
            ("200||ws://a/", &["200||wss://a/"], true),
            ("200|deny|page", &["200||page"], false),
            ("200||page", &["200|added|page"], true),
            ("200|id-a|page", &["200|id-b|page", "200|id-c|page"], true),
            ("200|3 ms|page", &["200|12 ms|page"], true),
            ("503||busy", &["200||page"], true),
        ] {
            let answers: Vec<_> = later.iter().map(|text| answer(text)).collect();
            assert_eq!(
                answer(before).is_among(&answers),
                is_same,
                "{before} {later:?}"
            );
        }
    }
}

//! The options that a server was started with.

use crate::model::WebServer;

/// Follows the program's name in the title of nginx's master, and precedes its arguments.
const MASTER_TITLE: &str = ": master process ";

/// The options that take a value.
const NGINX_OPTIONS: &str = "cegps";
const APACHE_OPTIONS: &str = "CDEcdefk";

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct CommandLine {
    /// Each letter, with its value.
    options: Vec<(char, String)>,
    /// The process says itself that it is a server's master, and so is no test of a config.
    pub has_master_title: bool,
}

impl CommandLine {
    /// `None` for one of nginx's other processes.
    pub fn parse(server: WebServer, words: &[String]) -> Option<Self> {
        let first = words.first()?;
        if let Some((_, title)) = first.split_once(MASTER_TITLE) {
            return Some(Self {
                options: options_of(&words_of_title(title), NGINX_OPTIONS),
                has_master_title: true,
            });
        }
        if server == WebServer::Nginx && first.contains(": ") {
            return None;
        }

        let options = match (server, words) {
            (WebServer::Nginx, _) => options_of(words, NGINX_OPTIONS),
            // mod_perl joins the arguments into one.
            (WebServer::Apache, [title]) => options_of(&words_of_title(title), APACHE_OPTIONS),
            (WebServer::Apache, _) => options_of(words, APACHE_OPTIONS),
        };
        Some(Self {
            options,
            has_master_title: false,
        })
    }

    /// The last one counts.
    pub fn value(&self, letter: char) -> Option<&str> {
        self.values(letter).last()
    }

    pub fn values(&self, letter: char) -> impl Iterator<Item = &str> {
        let options = self.options.iter();
        options
            .filter(move |(other, _)| *other == letter)
            .map(|(_, value)| value.as_str())
    }
}

/// A title has lost its quotes, so a value goes on until the next option.
fn words_of_title(title: &str) -> Vec<String> {
    let mut pieces = title.trim_end().split(" -");
    let mut words = Vec::from_iter(pieces.next().map(String::from));
    for piece in pieces {
        match piece.split_once(' ') {
            Some((letters, value)) if letters.len() <= 2 => {
                words.extend([format!("-{letters}"), value.to_owned()]);
            }
            _ => words.push(format!("-{piece}")),
        }
    }
    words
}

/// As getopt(3) reads them. `letters` are the options that take a value.
fn options_of(words: &[String], letters: &str) -> Vec<(char, String)> {
    let mut options = Vec::new();
    let mut words = words.iter().skip(1);
    while let Some(word) = words.next() {
        let Some(group) = word.strip_prefix('-') else {
            continue;
        };
        let mut rest = group.chars();
        let Some(letter) = rest.find(|letter| letters.contains(*letter)) else {
            continue;
        };

        let value = match rest.as_str() {
            "" => words.next().map_or("", String::as_str),
            attached => attached,
        };
        options.push((letter, value.to_owned()));
    }
    options
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(server: WebServer, words: &[&str]) -> Option<CommandLine> {
        let words: Vec<_> = words.iter().map(ToString::to_string).collect();
        CommandLine::parse(server, &words)
    }

    #[test]
    fn a_title_gives_the_config_and_the_directives() {
        for (arguments, config, directives) in [
            ("nginx", None, None),
            ("nginx -c /a b/n.conf -e stderr", Some("/a b/n.conf"), None),
            ("nginx -c/n.conf", Some("/n.conf"), None),
            ("nginx -qc /n.conf   ", Some("/n.conf"), None),
            (
                "/usr/sbin/nginx -g daemon on; pid /a-b; -c n.conf",
                Some("n.conf"),
                Some("daemon on; pid /a-b;"),
            ),
            ("nginx -c", Some(""), None),
        ] {
            let title = format!("nginx{MASTER_TITLE}{arguments}");
            let line = parse(WebServer::Nginx, &[&title]).unwrap();

            assert!(line.has_master_title);
            assert_eq!(line.value('c'), config, "{arguments}");
            assert_eq!(line.value('g'), directives, "{arguments}");
        }
    }

    #[test]
    fn a_worker_and_a_process_without_arguments_are_no_masters() {
        assert_eq!(parse(WebServer::Nginx, &["nginx: worker process"]), None);
        assert_eq!(parse(WebServer::Apache, &[]), None);
    }

    #[test]
    fn apache_may_have_several_defines() {
        let words = ["httpd", "-DSSL", "-f", "-d", "-D", "B", "-k", "start"];
        let line = parse(WebServer::Apache, &words).unwrap();

        assert_eq!(Vec::from_iter(line.values('D')), ["SSL", "B"]);
        assert_eq!(line.value('f'), Some("-d"));
        assert_eq!(line.value('d'), None);
    }
}

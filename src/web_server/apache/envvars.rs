//! What a package's scripts tell Apache: Debian's `envvars`, and RHEL's `/etc/sysconfig/httpd`.
//!
//! The file is never run. Only plain assignments count, and none in a condition, loop or function.

use std::collections::{HashMap, HashSet};
use std::iter::{self, Peekable};
use std::mem;
use std::path::{Path, PathBuf};
use std::str::Chars;

use super::variables::GROWTH_LIMIT;
use crate::os::file;

const FILE_LIMIT: u64 = 64 << 10;

/// The shell's words that begin and end a compound command.
const OPENINGS: [&str; 6] = ["if", "case", "for", "while", "until", "{"];
const CLOSINGS: [&str; 4] = ["fi", "esac", "done", "}"];
/// A command follows these without a `;`.
const LEAD_INS: [&str; 3] = ["then", "else", "do"];

pub(super) struct Envvars {
    /// It need not exist.
    pub path: PathBuf,
    pub environment: HashMap<String, String>,
    pub defines: Vec<String>,
}

#[derive(Default)]
struct Shell {
    /// `None` is a value that only a real shell could know.
    values: HashMap<String, Option<String>>,
    exported: HashSet<String>,
    /// How many compound commands are open.
    depth: usize,
}

#[derive(Default)]
struct Word {
    text: String,
    /// Some of it comes from a command, or from another expansion that we do not make.
    is_unknown: bool,
}

type Input<'a> = Peekable<Chars<'a>>;

impl Envvars {
    /// A file that cannot be read sets nothing.
    pub fn of(main: &Path) -> Self {
        let folder = main.parent().unwrap_or(main);
        let mut shell = Shell::default();

        if folder.ends_with("httpd/conf")
            && let Some(etc) = folder.ancestors().nth(2)
        {
            let path = etc.join("sysconfig/httpd");
            shell.run(&read(&path));
            // systemd reads this file, and passes on all of it.
            shell.exported = shell.values.keys().cloned().collect();
            return shell.finish(path, "OPTIONS");
        }

        // Debian's file sets this in a condition, for a second server in `/etc/apache2-NAME`.
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let suffix = name.strip_prefix("apache2").unwrap_or_default();
        shell.set("SUFFIX", suffix);
        shell.set("APACHE_CONFDIR", &folder.to_string_lossy());

        let path = folder.join("envvars");
        shell.run(&read(&path));
        shell.finish(path, "APACHE_ARGUMENTS")
    }
}

fn read(path: &Path) -> String {
    let bytes = file::read(path, FILE_LIMIT).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn defines_in(options: &str) -> Vec<String> {
    let mut defines = Vec::new();
    let mut words = options.split_whitespace();
    while let Some(word) = words.next() {
        match word.strip_prefix("-D") {
            Some("") => defines.extend(words.next().map(String::from)),
            Some(name) => defines.push(name.to_owned()),
            None => {}
        }
    }
    defines
}

fn is_in_name(letter: &char) -> bool {
    letter.is_ascii_alphanumeric() || *letter == '_'
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| is_in_name(&letter))
}

impl Word {
    fn assignment(&self) -> Option<(&str, &str)> {
        self.text.split_once('=').filter(|(name, _)| is_name(name))
    }
}

impl Shell {
    fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.to_owned(), Some(value.to_owned()));
    }

    /// `options` is the variable that holds Apache's arguments.
    fn finish(mut self, path: PathBuf, options: &str) -> Envvars {
        let options = self.values.get(options).cloned().flatten();
        self.values.retain(|name, _| self.exported.contains(name));
        let known = self.values.into_iter();

        Envvars {
            path,
            environment: known
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            defines: defines_in(&options.unwrap_or_default()),
        }
    }

    fn run(&mut self, script: &str) {
        let mut input = script.chars().peekable();
        let mut command = Vec::new();
        while let Some(&next) = input.peek() {
            match next {
                '#' => while input.next_if(|letter| *letter != '\n').is_some() {},
                '\n' | ';' => {
                    input.next();
                    self.execute(&mem::take(&mut command));
                }
                ' ' | '\t' => {
                    input.next();
                }
                _ => command.push(self.word(&mut input)),
            }
        }
        self.execute(&command);
    }

    fn execute(&mut self, command: &[Word]) {
        let Some((first, rest)) = command.split_first() else {
            return;
        };
        let mut texts = command.iter().map(|word| word.text.as_str());
        let keyword = texts.find(|text| !LEAD_INS.contains(text));
        let keyword = keyword.unwrap_or_default();

        if OPENINGS.contains(&keyword) || rest.iter().any(|word| word.text == "{") {
            self.depth += 1;
        } else if CLOSINGS.contains(&keyword) {
            self.depth = self.depth.saturating_sub(1);
        }
        if self.depth > 0 {
            return;
        }

        if first.text == "export" {
            for word in rest {
                self.assign(word);
                let name = word.text.split('=').next().unwrap_or_default();
                self.exported.insert(name.to_owned());
            }
        } else if first.text == "unset" {
            for word in rest {
                self.values.remove(&word.text);
                self.exported.remove(&word.text);
            }
        } else if command.iter().all(|word| word.assignment().is_some()) {
            for word in command {
                self.assign(word);
            }
        }
    }

    fn assign(&mut self, word: &Word) {
        if let Some((name, value)) = word.assignment() {
            let value = (!word.is_unknown).then(|| value.to_owned());
            self.values.insert(name.to_owned(), value);
        }
    }

    fn word(&self, input: &mut Input<'_>) -> Word {
        let mut word = Word::default();
        let mut is_quoted = false;
        while let Some(next) = input.next_if(|next| is_quoted || !" \t\n;".contains(*next)) {
            match next {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => word.text.push_str(&take_until(input, '\'')),
                '\\' => {
                    let escaped = input.next_if(|next| !is_quoted || "$`\"\\\n".contains(*next));
                    if escaped != Some('\n') {
                        word.text.push(escaped.unwrap_or('\\'));
                    }
                }
                '`' => {
                    take_until(input, '`');
                    word.is_unknown = true;
                }
                '$' => match self.expansion(input) {
                    Some(value) if word.text.len() + value.len() <= GROWTH_LIMIT => {
                        word.text.push_str(value);
                    }
                    _ => word.is_unknown = true,
                },
                _ => word.text.push(next),
            }
        }
        word
    }

    /// The value of what follows a `$`. A variable that was never set is empty.
    fn expansion(&self, input: &mut Input<'_>) -> Option<&str> {
        if input.next_if_eq(&'(').is_some() {
            take_until(input, ')');
            return None;
        }

        let name: String = if input.next_if_eq(&'{').is_some() {
            take_until(input, '}')
        } else {
            iter::from_fn(|| input.next_if(is_in_name)).collect()
        };
        if !is_name(&name) {
            return None;
        }
        self.values.get(&name).map_or(Some(""), Option::as_deref)
    }
}

/// The closing character is taken too, but not returned.
fn take_until(input: &mut Input<'_>, closing: char) -> String {
    input.take_while(|next| *next != closing).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn envvars(main: &str, file: &str, text: &str) -> Envvars {
        let etc = tempfile::tempdir().unwrap();
        let path = etc.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();

        let envvars = Envvars::of(&etc.path().join(main));
        assert_eq!(envvars.path, path);
        envvars
    }

    #[test]
    fn only_plain_exports_count() {
        let script = r#"
            # It's a comment.
            if [ "${APACHE_CONFDIR##/etc/apache2-}" != "${APACHE_CONFDIR}" ] ; then
                export CONDITIONAL=1
            else
                SUFFIX=
            fi
            BASE=/srv; LATE=late
            export LOGS=/var/log/apache2$SUFFIX ROOT="${BASE}/a b" # Another.
            export LITERAL='$BASE;'\ x LATE
            export RUN=$(hostname -f)
            export FROM_RUN="www.$RUN" GONE=1
            unset GONE
            APACHE_ARGUMENTS="$APACHE_ARGUMENTS -DONE -D TWO"
        "#;

        let found = envvars("apache2-b/apache2.conf", "apache2-b/envvars", script);

        let mut pairs: Vec<_> = found
            .environment
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        pairs.sort();
        let expected = [
            "LATE=late",
            "LITERAL=$BASE; x",
            "LOGS=/var/log/apache2-b",
            "ROOT=/srv/a b",
        ];
        assert_eq!(pairs, expected);
        assert_eq!(found.defines, ["ONE", "TWO"]);
    }

    #[test]
    fn rhel_has_no_exports() {
        let text = "OPTIONS=\"-D TLS\"\nLANG=C\n";

        let found = envvars("httpd/conf/httpd.conf", "sysconfig/httpd", text);

        assert_eq!(found.defines, ["TLS"]);
        assert_eq!(found.environment["LANG"], "C");
    }
}

//! One value of a config file, read as the type that its key needs.
//! A reader that returns `None` has recorded why, so its caller goes on to the next key.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::problem::without_value;
use super::source::Source;
use super::suggest::quote;
use super::tree::{Entry, Value};
use super::{Diagnostic, limits, paths, suggest};
use crate::model::{Command, Program};

const PLACEHOLDER: &str = "{name}";

/// The file that values come from, and the mistakes found in them.
pub struct Scope<'a> {
    pub source: &'a Source,
    role: Role<'a>,
    problems: RefCell<Vec<Diagnostic>>,
}

#[derive(Clone, Copy)]
pub enum Role<'a> {
    Own,
    /// A template, checked by itself. Strings with `{name}` cannot be judged yet.
    Template,
    /// A template, read for one certificate, whose file takes the blame at offset `at`.
    Inherited {
        name: &'a str,
        user: &'a Source,
        at: usize,
    },
}

impl<'a> Scope<'a> {
    pub fn new(source: &'a Source, role: Role<'a>) -> Self {
        Self {
            source,
            role,
            problems: RefCell::default(),
        }
    }

    pub fn field(&'a self, entry: &'a Entry) -> Field<'a> {
        Field {
            scope: self,
            key: &entry.key,
            at: entry.at,
            value: &entry.value,
        }
    }

    pub fn take_problems(&self) -> Vec<Diagnostic> {
        self.problems.take()
    }

    /// Puts the certificate's name into a template's string.
    pub fn expand<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.role {
            Role::Inherited { name, .. } if text.contains(PLACEHOLDER) => {
                text.replace(PLACEHOLDER, name).into()
            }
            _ => text.into(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub scope: &'a Scope<'a>,
    pub key: &'a str,
    pub at: usize,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn report(self, message: impl Into<String>, fix: impl Into<String>) {
        let source = self.scope.source;
        let problem = match self.scope.role {
            Role::Own | Role::Template => source.problem(self.at, message, fix),
            Role::Inherited { user, at, .. } => user.problem(
                at,
                format!(
                    "{} (from the template, at {})",
                    message.into(),
                    source.place(self.at)
                ),
                fix,
            ),
        };
        self.scope.problems.borrow_mut().push(problem);
    }

    /// For a line that may hold a secret, whatever it looks like.
    pub fn report_hidden(self, message: impl Into<String>, fix: impl Into<String>) {
        self.report(message, fix);
        if let Some((_, text)) = self
            .scope
            .problems
            .borrow_mut()
            .last_mut()
            .and_then(|last| last.line.as_mut())
        {
            *text = without_value(text);
        }
    }

    /// For a reference to a section that is not declared.
    pub fn report_unknown_section(
        self,
        name: &str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.report(message, fix);
        if let Some(problem) = self.scope.problems.borrow_mut().last_mut() {
            problem.unknown_section = Some(name.into());
        }
    }

    pub fn fail<T>(self, message: impl Into<String>, fix: impl Into<String>) -> Option<T> {
        self.report(message, fix);
        None
    }

    /// For a key that would have no effect. A template's keys are only defaults, so they may go unused.
    pub fn refuse(self, reason: &str, fix: &str) {
        if !self.is_inherited() {
            self.report(format!("`{}` {reason}", self.key), fix);
        }
    }

    pub fn is_inherited(self) -> bool {
        matches!(self.scope.role, Role::Inherited { .. })
    }

    /// Its offset in the file that takes the blame for it.
    pub fn blamed_at(self) -> usize {
        match self.scope.role {
            Role::Inherited { at, .. } => at,
            Role::Own | Role::Template => self.at,
        }
    }

    pub fn wrong_type<T>(self, wanted: &str, fix: impl Into<String>) -> Option<T> {
        self.fail(
            format!(
                "{} must be {wanted}, not {}",
                quote(self.key),
                self.value.describe()
            ),
            fix,
        )
    }

    /// Whether it is `false`, which turns an inherited default off.
    pub fn is_off(self) -> bool {
        matches!(self.value, Value::Bool(false))
    }

    /// A string as it is written, even an empty one.
    pub fn verbatim(self) -> Option<Cow<'a, str>> {
        match self.value {
            Value::Text(text) if text.contains('\0') => self.fail(
                format!("{} holds a NUL character", quote(self.key)),
                "remove it",
            ),
            Value::Text(text) => self.expand(text),
            _ => self.wrong_type("a string", "write one value, in quotes"),
        }
    }

    /// `None`, with no error, while a template's `{name}` is still open.
    pub fn expand(self, text: &'a str) -> Option<Cow<'a, str>> {
        let is_open = matches!(self.scope.role, Role::Template) && text.contains(PLACEHOLDER);
        (!is_open).then(|| self.scope.expand(text))
    }

    /// A string that is not empty, without stray spaces around it.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let text = match self.verbatim()? {
            Cow::Borrowed(text) => Cow::Borrowed(text.trim()),
            Cow::Owned(text) => Cow::Owned(text.trim().to_owned()),
        };
        if text.is_empty() {
            return self.fail(
                format!("{} has an empty value", quote(self.key)),
                "fill it in, or remove it",
            );
        }
        Some(text)
    }

    pub fn string(self) -> Option<String> {
        self.text().map(Cow::into_owned)
    }

    pub fn bool(self) -> Option<bool> {
        match self.value {
            Value::Bool(value) => Some(*value),
            _ => self.wrong_type(
                "true or false",
                format!("write {} = true or false, without quotes", self.key),
            ),
        }
    }

    pub fn integer(self, range: RangeInclusive<u32>) -> Option<u32> {
        let fix = || {
            format!(
                "write a whole number from {} to {}, without quotes",
                range.start(),
                range.end()
            )
        };
        let Value::Integer { number, .. } = self.value else {
            return self.wrong_type("a whole number", fix());
        };
        let number = number
            .and_then(|number| u32::try_from(number).ok())
            .filter(|number| range.contains(number));
        number.or_else(|| self.fail(format!("`{}` is out of range", self.key), fix()))
    }

    pub fn duration(self) -> Option<Duration> {
        match self.duration_or_zero()? {
            Duration::ZERO => self.fail(
                format!("`{}` cannot be zero", self.key),
                "give a longer time, or remove it",
            ),
            duration => Some(duration),
        }
    }

    pub fn duration_or_zero(self) -> Option<Duration> {
        let fix =
            "write a number and a unit in quotes, such as \"90s\", \"5m\", \"12h\" or \"30d\"";
        if !matches!(self.value, Value::Text(_)) {
            return self.wrong_type("a duration", fix);
        }
        let text = self.text()?;
        if text
            .split(|c: char| !c.is_alphabetic())
            .any(|unit| unit == "M")
        {
            return self.fail(
                "`M` could mean minutes or months",
                "write `m` for minutes, or give days, as in \"30d\"",
            );
        }
        match crate::model::parse_duration(&text) {
            Ok(duration) if duration <= limits::DURATION => Some(duration),
            Ok(_) => self.fail(
                format!("`{}` is longer than 100 years", self.key),
                "give a shorter time",
            ),
            Err(_) => self.fail(format!("{} is not a duration", quote(&text)), fix),
        }
    }

    /// Absolute: a relative one starts at the file that holds it.
    pub fn path(self) -> Option<PathBuf> {
        let text = self.text()?;
        if text.starts_with("~/") || text.starts_with('$') {
            return self.fail(
                "`~` and variables are not expanded in a path",
                "write the path in full",
            );
        }
        if text.contains(char::is_control) {
            return self.fail(
                "this path holds a control character",
                "remove it; in double quotes, `\\` starts an escape",
            );
        }
        Some(paths::normalise(&self.scope.source.folder().join(&*text)))
    }

    pub fn choice<T: Copy>(self, choices: &[(&'static str, T)]) -> Option<T> {
        let text = self.text()?;
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&text));
        chosen.map(|(_, value)| *value).or_else(|| {
            let fix = suggest::fix(&text, choices.iter().map(|(name, _)| *name));
            self.fail(
                format!("{} is not a known value of `{}`", quote(&text), self.key),
                fix,
            )
        })
    }

    /// The entries of a list. One value may stand alone.
    pub fn items(self) -> Vec<Field<'a>> {
        match self.value {
            Value::List(items) if items.len() > limits::LIST_ENTRIES => {
                let message = format!(
                    "`{}` has more than {} entries",
                    self.key,
                    limits::LIST_ENTRIES
                );
                self.fail(message, "shorten the list").unwrap_or_default()
            }
            Value::List(items) => items
                .iter()
                .map(|(at, value)| Field {
                    at: *at,
                    value,
                    ..self
                })
                .collect(),
            _ => vec![self],
        }
    }

    /// The good entries of a list, without duplicates.
    pub fn list<T: PartialEq>(self, read: impl FnMut(Field<'a>) -> Option<T>) -> Vec<T> {
        let items = self.items();
        let mut list = Vec::with_capacity(items.len());
        for item in items.into_iter().filter_map(read) {
            if !list.contains(&item) {
                list.push(item);
            }
        }
        list
    }

    pub fn is_empty_list(self) -> bool {
        matches!(self.value, Value::List(items) if items.is_empty())
    }

    pub fn command(self) -> Option<Command> {
        let fix = "write [\"program\", \"argument\"], or one string for `sh -c`";
        let program = match self.value {
            Value::Text(_) => Program::Shell(self.string()?),
            Value::List(_) if self.is_empty_list() => {
                return self.fail(format!("`{}` is empty", self.key), fix);
            }
            Value::List(_) => {
                let word = |item: Field| match item.value {
                    Value::Text(_) => item.verbatim().map(Cow::into_owned),
                    other => item.fail(
                        format!(
                            "each word of a command must be a string, not {}",
                            other.describe()
                        ),
                        fix,
                    ),
                };
                let words: Vec<_> = self.items().into_iter().map(word).collect();
                let words: Vec<String> = words.into_iter().collect::<Option<_>>()?;
                let program = words.first()?;
                if program.is_empty()
                    || program
                        .split('/')
                        .next()
                        .is_some_and(|head| head.contains(' '))
                {
                    return self.fail("the first word of a command must be the program alone", fix);
                }
                Program::Argv(words)
            }
            _ => return self.wrong_type("a command", fix),
        };
        Some(Command {
            program,
            directory: self.scope.source.folder().to_owned(),
        })
    }

    /// A user or a group. It is not looked up, since `check` may run on another host.
    pub fn account(self) -> Option<String> {
        if matches!(self.value, Value::Integer { .. }) {
            // The last number means "leave unchanged" to chown(2).
            return self.integer(0..=u32::MAX - 1).map(|id| id.to_string());
        }
        let name = self.string()?;
        if name.contains([':', '/']) || name.contains(char::is_control) || name.starts_with('-') {
            let fix = "give one name or number; `owner` and `group` are separate keys";
            return self.fail(
                format!("{} is not the name of a user or group", quote(&name)),
                fix,
            );
        }
        Some(name)
    }
}

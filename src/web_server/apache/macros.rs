//! mod_macro's macros, and how their arguments are put into a line.

use std::rc::Rc;

use super::variables::GROWTH_LIMIT;
use crate::web_server::tree::Node;

/// Far above any real macro. Each parameter is tried at each place of each line.
const PARAMETER_LIMIT: usize = 256;

pub(super) struct Macro {
    /// The `<Macro>` section, with its body as it is written.
    pub definition: Node,
    /// Those of the macros whose body this one was defined in.
    pub outer: Arguments,
}

/// The arguments that apply to a macro's body. Those of the outermost macro come first.
#[derive(Clone, Default)]
pub(super) struct Arguments(Vec<Rc<[Argument]>>);

struct Argument {
    parameter: String,
    value: String,
}

impl Macro {
    /// `None` if Apache would refuse these values.
    pub fn bind(&self, values: &[String]) -> Option<Arguments> {
        let parameters = self.definition.args.get(1..)?;
        if parameters.len() != values.len()
            || parameters.len() > PARAMETER_LIMIT
            || parameters.iter().any(String::is_empty)
        {
            return None;
        }

        let mut arguments = self.outer.clone();
        if !parameters.is_empty() {
            let own = parameters.iter().zip(values);
            let own = own.map(|(parameter, value)| Argument::new(parameter, value));
            arguments.0.push(own.collect());
        }
        Some(arguments)
    }
}

impl Argument {
    fn new(parameter: &str, value: &str) -> Self {
        // A parameter that begins with `@` stays one word.
        let value = if parameter.starts_with('@') {
            format!("\"{}\"", value.replace('"', "\\\""))
        } else {
            value.to_owned()
        };

        Self {
            parameter: parameter.to_owned(),
            value,
        }
    }
}

impl Arguments {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn put_into(&self, line: &str) -> String {
        let limit = line.len() + GROWTH_LIMIT;
        let mut line = line.to_owned();
        for arguments in &self.0 {
            line = substitute(&line, arguments, limit);
        }
        line
    }
}

/// Where several parameters begin, the longest counts. A value is not searched again.
fn substitute(line: &str, arguments: &[Argument], limit: usize) -> String {
    let mut result = String::new();
    let mut rest = line;
    while let Some(next) = rest.chars().next() {
        let longest = arguments
            .iter()
            .filter(|argument| rest.starts_with(argument.parameter.as_str()))
            .max_by_key(|argument| argument.parameter.len());

        match longest {
            Some(argument) if result.len() + argument.value.len() <= limit => {
                result.push_str(&argument.value);
                rest = &rest[argument.parameter.len()..];
            }
            _ => {
                result.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
    }
    result
}

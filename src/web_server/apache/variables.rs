//! Apache's defines and variables. A value may be a password, so nothing here can be printed.

use std::collections::{HashMap, HashSet};

/// How much longer a line may become. Definitions that double each other would fill the memory.
pub(super) const GROWTH_LIMIT: usize = 8192;

pub(super) struct Variables {
    /// From `-D` and `Define`. Only these count for `<IfDefine>`.
    defines: HashSet<String>,
    /// From a `Define` with a value, by the name in lower case. These hide the environment.
    values: HashMap<String, String>,
    environment: HashMap<String, String>,
}

impl Variables {
    pub fn new(defines: &[String], environment: HashMap<String, String>) -> Self {
        Self {
            defines: defines.iter().cloned().collect(),
            values: HashMap::new(),
            environment,
        }
    }

    pub fn define(&mut self, name: &str, value: Option<&String>) {
        self.defines.insert(name.to_owned());
        if let Some(value) = value {
            self.values.insert(name.to_ascii_lowercase(), value.clone());
        }
    }

    pub fn undefine(&mut self, name: &str) {
        self.defines.remove(name);
        self.values.remove(&name.to_ascii_lowercase());
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.defines.contains(name)
    }

    /// An unknown variable stays as it is written.
    pub fn put_into(&self, line: &str) -> String {
        let mut pieces = line.split("${");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            if let Some((name, rest)) = piece.split_once('}')
                && let Some(value) = self.value_of(name)
                && expanded.len() + value.len() <= line.len() + GROWTH_LIMIT
            {
                expanded.extend([value.as_str(), rest]);
            } else {
                expanded.extend(["${", piece]);
            }
        }
        expanded
    }

    fn value_of(&self, name: &str) -> Option<&String> {
        let defined = self.values.get(&name.to_ascii_lowercase());
        defined.or_else(|| self.environment.get(name))
    }
}

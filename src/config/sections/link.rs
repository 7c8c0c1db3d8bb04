//! `[link.*]`: the paths of another ACME client that a certificate keeps up to date.

use std::path::PathBuf;

use super::output;
use crate::config::Output;
use crate::config::field::Field;
use crate::config::section::Section;

pub struct Link {
    pub folder: Option<PathBuf>,
    pub outputs: Vec<Output>,
}

pub fn read(header: Field) -> Option<Link> {
    let section = Section::open(header, &["folder", "output"], &[])?;
    let folder = section.read("folder", Field::path);
    let outputs = section
        .get("output")
        .into_iter()
        .flat_map(Field::items)
        .filter_map(output::read);
    let outputs = outputs.map(|draft| draft.output).collect();
    Some(Link { folder, outputs })
}

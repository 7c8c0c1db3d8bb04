//! `[[certificate.*.output]]`, and `[link.*]`, which adds outputs to a certificate.

use std::path::PathBuf;

use crate::config::declarations::LinkSection;
use crate::config::field::Field;
use crate::config::section::Section;
use crate::config::suggest::quote;
use crate::config::tree::Value;
use crate::config::{Format, Output};

const KEYS: [&str; 10] = [
    "include_root",
    "alias",
    "path",
    "format",
    "owner",
    "group",
    "mode",
    "adopt",
    "on_retire",
    "in_place",
];

/// An output, with the fields that later checks point at.
pub struct OutputDraft<'a> {
    pub output: Output,
    pub path: Field<'a>,
    pub format: Field<'a>,
}

pub fn read_link(header: Field) -> Option<LinkSection> {
    let section = Section::open(header, &["folder", "output"], &[])?;
    Some(LinkSection {
        folder: section.read("folder", Field::path),
        outputs: read_all(&section)
            .into_iter()
            .map(|draft| draft.output)
            .collect(),
    })
}

/// The good entries of a section's `output`.
pub fn read_all<'a>(section: &Section<'a>) -> Vec<OutputDraft<'a>> {
    section
        .items("output")
        .into_iter()
        .filter_map(read)
        .collect()
}

fn read(header: Field<'_>) -> Option<OutputDraft<'_>> {
    let section = Section::open(header, &KEYS, &["password"])?;

    let fix = "add the file to write, as in path = \"/etc/haproxy/certs/web.pem\"";
    let path_field = section.require("path", fix);
    let path = path_field.and_then(file_path);

    let fix = "add one of: cert, chain, fullchain, key, key-pkcs1, combined, ca, der, pkcs12, \
               pkcs12-legacy";
    let format_field = section.require("format", fix);
    let formats = Format::ALL.map(|format| (format.name(), format));
    let format = format_field.and_then(|field| field.choice(&formats));
    if let Some(format) = format {
        refuse_keys_of_other_formats(&section, format);
    }

    let group = section.read("group", Field::user_or_group);
    let default_mode = if !format.is_some_and(Format::holds_key) {
        0o644
    } else if group.is_some() {
        0o640
    } else {
        0o600
    };

    let output = Output {
        delete_on_retire: section
            .read("on_retire", deletes_on_retire)
            .unwrap_or(false),
        owner: section.read("owner", Field::user_or_group),
        group,
        mode: section.read("mode", mode).unwrap_or(default_mode),
        password: section.secret("password"),
        adopt: section.flag("adopt"),
        in_place: section.flag("in_place"),
        include_root: section.flag("include_root"),
        alias: section.read("alias", Field::string),
        // Last, so that the other keys are checked even without these.
        path: path?,
        format: format?,
    };
    Some(OutputDraft {
        output,
        path: path_field?,
        format: format_field?,
    })
}

fn refuse_keys_of_other_formats(section: &Section, format: Format) {
    let fix = "remove it, or change `format`";

    if !matches!(format, Format::Pkcs12 | Format::Pkcs12Legacy) {
        let reason = "applies only to the formats pkcs12 and pkcs12-legacy";
        section.refuse_secret("password", reason, fix);
        section.refuse(&["alias"], reason, fix);
    }
    if format.is_key() || matches!(format, Format::Cert | Format::Der | Format::Ca) {
        let reason = "applies only to a format that holds the chain";
        section.refuse(&["include_root"], reason, fix);
    }
}

fn file_path(field: Field) -> Option<PathBuf> {
    if field.text()?.ends_with('/') {
        return field.fail(
            "an output's `path` names a file, not a folder",
            "add the file's name",
        );
    }
    field.path()
}

fn deletes_on_retire(field: Field) -> Option<bool> {
    field.choice(&[("keep", false), ("delete", true)])
}

fn mode(field: Field) -> Option<u32> {
    let fix = "write it in octal and in quotes, as in mode = \"0640\"";
    let mode = match field.value {
        Value::Integer { number, radix: 8 } => number.and_then(|number| u32::try_from(number).ok()),
        Value::Integer { .. } => {
            let message = "a mode is octal, but this number is not: TOML reads 640 as decimal";
            return field.fail(message, fix);
        }
        Value::Text(_) => {
            let text = field.text()?;
            let digits = text.strip_prefix("0o").unwrap_or(&text);
            let Ok(mode) = u32::from_str_radix(digits, 8) else {
                return field.fail(format!("{} is not a mode", quote(&text)), fix);
            };
            Some(mode)
        }
        _ => return field.wrong_type("a mode", fix),
    };

    match mode {
        Some(mode @ 0..=0o777) => Some(mode),
        _ => field.fail("`mode` can be at most 0777", fix),
    }
}

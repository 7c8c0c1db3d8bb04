//! `[[certificate.*.output]]`.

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

const FORMATS: [(&str, Format); 10] = [
    ("cert", Format::Cert),
    ("chain", Format::Chain),
    ("fullchain", Format::Fullchain),
    ("key", Format::Key),
    ("key-pkcs1", Format::KeyPkcs1),
    ("combined", Format::Combined),
    ("ca", Format::Ca),
    ("der", Format::Der),
    ("pkcs12", Format::Pkcs12),
    ("pkcs12-legacy", Format::Pkcs12Legacy),
];

/// An output, with the places that later checks point at.
pub struct OutputDraft<'a> {
    pub output: Output,
    pub path: Field<'a>,
    pub format: Field<'a>,
}

impl Format {
    /// As a config spells it.
    pub fn name(self) -> &'static str {
        FORMATS
            .iter()
            .find(|(_, format)| *format == self)
            .map_or("", |(name, _)| name)
    }
}

pub fn read(header: Field<'_>) -> Option<OutputDraft<'_>> {
    let section = Section::open(header, &KEYS, &["password"])?;
    let path_field = section.require(
        "path",
        "add the file to write, as in path = \"/etc/haproxy/certs/web.pem\"",
    );
    let path = path_field.and_then(|field| match field.text()?.ends_with('/') {
        true => field.fail(
            "an output's `path` names a file, not a folder",
            "add the file's name",
        ),
        false => field.path(),
    });
    let fix = "add one of: cert, chain, fullchain, key, key-pkcs1, combined, ca, der, pkcs12, pkcs12-legacy";
    let format_field = section.require("format", fix);
    let format = format_field.and_then(|field| field.choice(&FORMATS));
    if format.is_some_and(|format| !matches!(format, Format::Pkcs12 | Format::Pkcs12Legacy)) {
        for field in section
            .secret_fields("password")
            .chain(section.get("alias"))
        {
            field.refuse(
                "applies only to the formats pkcs12 and pkcs12-legacy",
                "remove it, or change `format`",
            );
        }
    }
    if format.is_some_and(|format| {
        format.is_key() || matches!(format, Format::Cert | Format::Der | Format::Ca)
    }) {
        section.refuse(
            &["include_root"],
            "applies only to a format that holds the chain",
            "remove it, or change `format`",
        );
    }
    let group = section.read("group", Field::account);
    let default_mode = match (format.is_some_and(Format::holds_key), &group) {
        (false, _) => 0o644,
        (true, Some(_)) => 0o640,
        (true, None) => 0o600,
    };
    let on_retire = section.read("on_retire", |field| {
        field.choice(&[("keep", false), ("delete", true)])
    });
    let output = Output {
        owner: section.read("owner", Field::account),
        group,
        mode: section.read("mode", mode).unwrap_or(default_mode),
        password: section.secret("password"),
        adopt: section.flag("adopt"),
        delete_on_retire: on_retire.unwrap_or(false),
        in_place: section.flag("in_place"),
        include_root: section.flag("include_root"),
        alias: section.read("alias", Field::string),
        path: path?,
        format: format?,
    };
    Some(OutputDraft {
        output,
        path: path_field?,
        format: format_field?,
    })
}

fn mode(field: Field) -> Option<u32> {
    let fix = "write it in octal and in quotes, as in mode = \"0640\"";
    let mode = match field.value {
        Value::Integer { number, radix: 8 } => number.and_then(|number| u32::try_from(number).ok()),
        Value::Integer { .. } => {
            return field.fail(
                "a mode is octal, but this number is not: TOML reads 640 as decimal",
                fix,
            );
        }
        Value::Text(_) => {
            let text = field.text()?;
            let mode = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(&text), 8);
            Some(
                mode.ok()
                    .or_else(|| field.fail(format!("{} is not a mode", quote(&text)), fix))?,
            )
        }
        _ => return field.wrong_type("a mode", fix),
    };
    mode.filter(|mode| *mode <= 0o777)
        .or_else(|| field.fail("`mode` can be at most 0777", fix))
}

//! `certkeeper check --plan`.

use std::sync::Arc;

use super::{CliError, Exit, output};
use crate::config::Config;
use crate::plan::forecast::{Forecast, Item};
use crate::store::files::StateDir;

pub async fn run(config: Config, json: bool) -> Result<Exit, CliError> {
    let state = StateDir::new(&config.state_dir);
    state.format()?;
    let forecast = crate::command::status::forecast(&state, Arc::new(config)).await?;
    match json {
        true => output::print_json(&forecast)?,
        false => output::print_lines(lines(&forecast).iter().map(|line| output::printable(line))),
    }
    Ok(Exit::Success)
}

fn lines(forecast: &Forecast) -> Vec<String> {
    let Forecast {
        order,
        adopt,
        retire,
        delete,
        reload,
        warnings,
    } = forecast;
    let lists = [
        ("order", order),
        ("adopt", adopt),
        ("retire", retire),
        ("delete", delete),
        ("reload", reload),
    ];
    let items = lists.iter().flat_map(|(verb, items)| {
        items
            .iter()
            .map(move |Item { name, reason }| format!("{verb} {name}: {reason}"))
    });
    let counts: Vec<_> = lists
        .iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(verb, items)| format!("{verb} {}", items.len()))
        .collect();
    let summary = if counts.is_empty() {
        "nothing to do".into()
    } else {
        counts.join(", ")
    };
    let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
    items
        .chain(warnings)
        .chain([format!("plan: {summary}. Nothing was changed.")])
        .collect()
}

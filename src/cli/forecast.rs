//! `certkeeper check --plan`.

use std::sync::Arc;

use super::output;
use crate::command::{CommandError, Exit, printable, status};
use crate::config::Config;
use crate::plan::forecast::Forecast;
use crate::store::files::StateDir;

pub async fn run(config: Config, json: bool) -> Result<Exit, CommandError> {
    let state = StateDir::new(&config.state_dir);
    state.format()?;
    let forecast = status::forecast(&state, Arc::new(config)).await?;

    if json {
        output::print_json(&forecast)?;
    } else {
        output::print_lines(lines(&forecast).iter().map(printable));
    }
    Ok(Exit::Success)
}

fn lines(forecast: &Forecast) -> Vec<String> {
    let actions = [
        ("order", &forecast.order),
        ("adopt", &forecast.adopt),
        ("retire", &forecast.retire),
        ("delete", &forecast.delete),
        ("reload", &forecast.reload),
    ];

    let mut lines = Vec::new();
    let mut counts = Vec::new();
    for (verb, items) in actions {
        for item in items {
            lines.push(format!("{verb} {}: {}", item.name, item.reason));
        }
        if !items.is_empty() {
            counts.push(format!("{verb} {}", items.len()));
        }
    }
    for warning in &forecast.warnings {
        lines.push(format!("warning: {warning}"));
    }

    let summary = if counts.is_empty() {
        "nothing to do".into()
    } else {
        counts.join(", ")
    };
    lines.push(format!("plan: {summary}. Nothing was changed."));
    lines
}

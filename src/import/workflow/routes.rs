//! Making sure that the CA's challenges will reach certkeeper: on a port of its own, or through
//! the web server that answered them for the old client.

use std::slice;
use std::sync::Arc;

use super::take_over::{Obstacles, TakeOver};
use crate::checks::{self, CheckRun};
use crate::command::CommandError;
use crate::config::WebServer;
use crate::daemon::owner::invocation::sites;
use crate::model::{CertificateName, Problem, text};
use crate::web_server::{self, Mode, Options, Report, Scope};

/// A certificate whose challenges go through a web server.
struct Route {
    name: CertificateName,
    server: WebServer,
}

pub(super) async fn check_ports(take_over: &mut TakeOver<'_>) {
    let names: Vec<_> = take_over
        .certificates()
        .map(|certificate| certificate.name.clone())
        .collect();
    if names.is_empty() {
        return;
    }

    let run = CheckRun::new(Arc::new(take_over.plan.config.clone()), &names, &[]);
    let mut obstacles = Obstacles::new();
    for (name, verdict) in checks::port_errors(&run).await {
        let obstacle = Problem {
            what: verdict.message,
            fix: verdict.fix,
        };
        obstacles.push((name, obstacle));
    }
    take_over.add_obstacles(obstacles);
}

/// Adds the routes that are missing with `--attach`, and calls them obstacles without.
pub(super) async fn attach(take_over: &mut TakeOver<'_>) -> Result<(), CommandError> {
    let mut obstacles = Obstacles::new();
    let missing = missing_routes(take_over, &mut obstacles).await;

    if take_over.options.attach {
        let names: Vec<_> = missing.into_iter().map(|route| route.name).collect();
        add_routes(take_over, names, &mut obstacles).await?;
        let failed = obstacles.iter().map(|(name, _)| name).collect();
        take_over.fail_for("not attached", failed);
    } else {
        let command = take_over.command_line("--link --attach");
        for Route { name, server } in missing {
            let obstacle = Problem::new(format!("{server} must answer its challenges"));
            obstacles.push((name, obstacle.with_fix(format!("run: {command}"))));
        }
    }

    take_over.add_obstacles(obstacles);
    Ok(())
}

/// The routes that can be added. Those that cannot go to `obstacles`.
async fn missing_routes(take_over: &TakeOver<'_>, obstacles: &mut Obstacles) -> Vec<Route> {
    let routes = routes(take_over);
    if routes.is_empty() {
        return routes;
    }

    let names: Vec<_> = routes.iter().map(|route| route.name.clone()).collect();
    let all = try_routes(take_over, &names).await;
    if all.problems.is_empty() && all.diff.is_empty() {
        return Vec::new();
    }
    if all.problems.is_empty() && take_over.options.attach {
        return routes;
    }

    // One site that cannot be edited must not keep the others back.
    let mut missing = Vec::new();
    for route in routes {
        let trial = try_routes(take_over, slice::from_ref(&route.name)).await;
        if let Some(obstacle) = Problem::join(trial.problems) {
            obstacles.push((route.name, obstacle));
        } else if !trial.diff.is_empty() {
            missing.push(route);
        }
    }
    missing
}

fn routes(take_over: &TakeOver<'_>) -> Vec<Route> {
    let mut routes = Vec::new();
    for certificate in take_over.certificates() {
        if certificate.challenge.is_routed
            && let Some(server) = certificate.web_server
        {
            let name = certificate.name.clone();
            routes.push(Route { name, server });
        }
    }
    routes
}

async fn add_routes(
    take_over: &mut TakeOver<'_>,
    names: Vec<CertificateName>,
    obstacles: &mut Obstacles,
) -> Result<(), CommandError> {
    if names.is_empty() {
        return Ok(());
    }
    if take_over.options.dry_run {
        let trial = try_routes(take_over, &names).await;
        take_over.lines.extend(trial.diff.lines().map(String::from));
        return Ok(());
    }

    let options = Options {
        scope: Scope::Route,
        ..Options::default()
    };
    let config = &take_over.plan.config;
    sites::prepare(take_over.invocation, config, &[]).await?;
    let report = web_server::attach(config, &names, options).await;

    for path in &report.edited {
        take_over.lines.push(format!("Edited {}", text::path(path)));
    }
    if let Some(obstacle) = Problem::join(report.problems) {
        obstacles.extend(names.into_iter().map(|name| (name, obstacle.clone())));
    }
    Ok(())
}

async fn try_routes(take_over: &TakeOver<'_>, names: &[CertificateName]) -> Report {
    let options = Options {
        scope: Scope::Route,
        mode: Mode::Preview,
        ..Options::default()
    };
    web_server::attach(&take_over.plan.config, names, options).await
}

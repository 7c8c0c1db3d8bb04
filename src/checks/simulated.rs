//! The early warning's checks, for a simulation. Test responses go through the real ledger, and
//! the real code judges the results. Only the lookups and the fetching are the simulation's.

use std::net::{IpAddr, Ipv4Addr};

use super::addresses;
use super::finding::{Subject, Verdict};
use super::names::DeclaredName;
use super::responses::new_token;
use super::run::CheckRun;
use crate::model::preflight::{Check, Symptom};
use crate::model::{ChallengeResponse, Identifier, Problem};
use crate::plan::preflight::Depth;

/// Reserved for documentation (RFC 5737). Nothing is sent to it.
const OTHER_HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// Where a name leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Here,
    Elsewhere,
    Nowhere,
}

/// The network, as the checks see it.
pub trait Network: Sync {
    fn route(&self, name: &Identifier) -> Route;

    /// Whether a client that reaches this host gets the response.
    fn serves(&self, response: &ChallengeResponse) -> bool;
}

pub async fn check(run: &CheckRun, network: &dyn Network) {
    let names = DeclaredName::all_of(&run.certificates);
    for &declared in &names {
        resolve(run, declared, network.route(declared.name)).await;
    }

    for declared in names {
        if !can_be_tested(run, declared) {
            continue;
        }
        if declared.is_validated_in_dns() {
            write_test_record(run, declared).await;
        } else if network.route(declared.name) != Route::Nowhere {
            fetch_test_response(run, declared, network).await;
        }
    }
}

async fn resolve(run: &CheckRun, declared: DeclaredName<'_>, route: Route) {
    let addresses = match route {
        Route::Here => vec![IpAddr::from(Ipv4Addr::LOCALHOST)],
        Route::Elsewhere => vec![IpAddr::from(OTHER_HOST)],
        Route::Nowhere => Vec::new(),
    };
    let resolvers = run.resolvers_for(declared.certificate);
    let name = declared.name.to_string();
    run.lookups.enter(resolvers, &name, addresses).await;

    if let Some(verdict) = addresses::check(run, declared).await {
        run.record_for_name(declared, verdict, Some(Symptom::NoAddress));
    }
}

/// The real checks run no command, and write a test record only at their full depth.
fn can_be_tested(run: &CheckRun, declared: DeclaredName<'_>) -> bool {
    let certificate = declared.certificate;
    if !certificate.challenge.before_order.is_empty() {
        return false;
    }
    if declared.is_validated_in_dns() {
        return run.depth_of(&certificate.name) == Some(Depth::Full);
    }

    let is_server_stopped = run
        .background()
        .is_some_and(|options| options.is_server_stopped);
    certificate.challenge.before.is_none() && !is_server_stopped
}

async fn write_test_record(run: &CheckRun, declared: DeclaredName<'_>) {
    let verdict = match publish_and_test(run, declared, |_| true).await {
        Ok(_) => Verdict::ok(Check::Dns01, "a test record was written"),
        Err(problem) => Verdict::failed(Check::Dns01, problem, "correct the `[dns.*]` section"),
    };
    run.record_for_name(declared, verdict, None);
}

async fn fetch_test_response(run: &CheckRun, declared: DeclaredName<'_>, network: &dyn Network) {
    let subject = Subject::of(declared.certificate);
    let mut _lease = None;
    if let Some(port) = declared.listener_port() {
        match run.responses.solver.listen(port).await {
            Ok(lease) => _lease = Some(lease),
            Err(error) => {
                let verdict = Verdict::failed(Check::Port, error.into(), "free the port");
                return run.record(subject, [verdict]);
            }
        }
        run.record(subject.clone(), [Verdict::ok(Check::Port, "it is free")]);
    }

    let comes_back = |response: &ChallengeResponse| {
        network.route(declared.name) == Route::Here && network.serves(response)
    };
    let written = match publish_and_test(run, declared, comes_back).await {
        Ok(true) => {
            let verdict = Verdict::ok(Check::Http01, "the test response came back");
            run.record_for_name(declared, verdict, None);
            Verdict::ok(Check::Webroot, "it can be written")
        }
        Ok(false) => {
            let verdict = Verdict::error(Check::Http01, "the server answers 404", "fix the name");
            run.record_for_name(declared, verdict, Some(Symptom::WrongAnswer));
            Verdict::ok(Check::Webroot, "it can be written")
        }
        Err(problem) => Verdict::failed(Check::Webroot, problem, "let certkeeper write there"),
    };
    run.record(subject, [written]);
}

async fn publish_and_test(
    run: &CheckRun,
    declared: DeclaredName<'_>,
    test: impl Fn(&ChallengeResponse) -> bool,
) -> Result<bool, Problem> {
    let token = new_token();
    let solver = &run.responses.solver;
    let response = solver
        .locate(declared.method(), declared.name, &token, &token)
        .await?;

    let owner = &declared.certificate.name;
    let test = async { test(&response) };
    run.responses.while_published(owner, &response, test).await
}

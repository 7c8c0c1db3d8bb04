use std::time::Duration;

use super::blame::{Culprits, FailedName, FailureOrigin, Search, culprits, to_omit};
use super::results::{TestResults, end_refusals, record_refusals, record_tests};
use super::*;
use crate::model::fleet::AttemptSummary;
use crate::model::order::{Blame, IssuerError, IssuerErrorKind, RateLimitScope};
use crate::model::{Limit, LimitKey, Problem};
use crate::plan::tests::{DAY, HOUR, Scene};
use crate::plan::{blocker, issuance};

type Prepare = fn(&mut Scene);

const NAMES: &[&str] = &["example.org", "www.example.org"];

/// A certificate that has both its names, and the optional one of them.
fn scene() -> (Scene, Identifier) {
    let scene = Scene::with_names(90 * DAY, NAMES, "optional = 'www.example.org'");
    let name = scene.declaration().optional.first().unwrap().clone();
    (scene, name)
}

fn test(scene: &mut Scene, name: &Identifier, result: Result<(), Problem>) {
    let results = TestResults::from([(name.clone(), result)]);
    scene.change(DAY, |draft| record_tests(draft, [name], &results));
}

#[test]
fn a_failing_name_is_dropped_only_when_the_renewal_cannot_wait() {
    let (scene_now, name) = scene();
    let critical_at = scene_now.start + 76 * DAY;
    let cases: [(Prepare, u32, NameChoice<'_>); 5] = [
        (|_| (), 60, NameChoice::NotBefore(critical_at)),
        (|_| (), 76, NameChoice::Without(vec![&name])),
        (
            |scene| scene.record.forced = true,
            60,
            NameChoice::Without(vec![]),
        ),
        (Scene::revoke, 60, NameChoice::Without(vec![&name])),
        (
            |scene| scene.record.current = None,
            60,
            NameChoice::Without(vec![&name]),
        ),
    ];
    for (row, (prepare, day, expected)) in cases.into_iter().enumerate() {
        let (mut scene, name) = scene();
        test(&mut scene, &name, Err(Problem::new("NXDOMAIN")));
        prepare(&mut scene);

        assert_eq!(
            choose(&scene.facts(day * DAY), scene.declaration()),
            expected,
            "row {row}"
        );
    }
}

#[test]
fn a_refusal_counts_until_our_own_test_shows_a_change() {
    let (mut scene, name) = scene();
    let refused = [FailedName {
        name: &name,
        reason: "no route".into(),
    }];
    scene.change(DAY, |draft| record_refusals(draft, &refused));

    test(&mut scene, &name, Ok(()));
    assert_eq!(
        next_order(&scene.facts(DAY)),
        Some(scene.start + DAY + HOUR)
    );

    test(&mut scene, &name, Err(Problem::new("NXDOMAIN")));
    test(&mut scene, &name, Ok(()));
    assert_eq!(next_order(&scene.facts(DAY)), None);
}

#[test]
fn an_outage_of_this_host_costs_no_certified_name() {
    let (scene, name) = scene();
    let failed = [FailedName {
        name: &name,
        reason: "no route".into(),
    }];
    for (origin, count) in [(FailureOrigin::Unknown, 0), (FailureOrigin::TheName, 1)] {
        assert_eq!(
            to_omit(scene.declaration(), &scene.record, &failed, origin).len(),
            count
        );
    }
}

fn names(names: &str) -> Vec<Identifier> {
    let words = names.split_whitespace();
    words.map(|name| name.parse().unwrap()).collect()
}

/// The scene of a certificate that lacks its optional name.
fn partial_scene() -> (Scene, Identifier) {
    let (mut scene, name) = scene();
    scene.current().request.names.truncate(1);
    (scene, name)
}

/// Counts failed validations at the first CA, which allows five in an hour, on day 1.
fn spend(scene: &mut Scene, name: &Identifier, failures: usize) {
    let mut declaration = scene.declaration().clone();
    declaration.sources[0].failed_validations_per_hour = Some(5);
    scene.config_status = crate::plan::ConfigStatus::Declared(declaration.into());

    let key = LimitKey::validations("https://a.test/", &name.base());
    let times = vec![scene.start + DAY; failures];
    scene.limits.insert(key, Limit::Failures(times));
}

fn is_order_blocked(facts: &Facts<'_>) -> bool {
    let declaration = facts.config_status.declaration().unwrap();
    budget::new_order(facts, &declaration.sources[0]).is_some()
}

#[test]
fn a_failure_that_a_required_name_shares_puts_no_renewal_off() {
    let (scene, _) = scene();
    let declaration = scene.declaration();
    let fail = |name| FailedName {
        name,
        reason: "SERVFAIL".into(),
    };
    let failed: Vec<_> = declaration.names().iter().map(fail).collect();

    assert!(to_omit(declaration, &scene.record, &failed, FailureOrigin::TheName).is_empty());
}

#[test]
fn a_spent_budget_holds_an_order_up_only_for_a_name_that_is_well_served() {
    let force = |scene: &mut Scene| scene.record.forced = true;
    let replace = |scene: &mut Scene| {
        scene.record.forced = true;
        scene.record.wants_new_key = true;
    };
    // Whether the name is certified, its failures, whether it is left out, and if the order waits.
    let cases: [(Prepare, bool, usize, bool, bool); 11] = [
        (|_| (), false, 3, false, false),
        (|_| (), false, 4, true, false),
        (Scene::revoke, false, 4, true, false),
        (|scene| scene.record.current = None, false, 4, true, false),
        (force, false, 4, false, false),
        (force, false, 5, true, false),
        (replace, false, 4, true, false),
        (|_| (), true, 4, false, true),
        (force, true, 5, false, true),
        (Scene::revoke, true, 4, true, false),
        (replace, true, 4, true, false),
    ];

    for (row, (prepare, is_certified, failures, is_omitted, waits)) in cases.into_iter().enumerate()
    {
        let (mut scene, name) = if is_certified {
            scene()
        } else {
            partial_scene()
        };
        spend(&mut scene, &name, failures);
        prepare(&mut scene);

        let facts = scene.facts(DAY);
        let found = omitted(&facts, scene.declaration()).contains(&&name);
        assert_eq!(
            (found, is_order_blocked(&facts)),
            (is_omitted, waits),
            "row {row}"
        );
    }
}

#[test]
fn a_name_returns_only_with_its_budget_or_when_that_is_ignored() {
    let (mut scene, name) = partial_scene();
    spend(&mut scene, &name, 4);
    assert_eq!(
        next_order(&scene.facts(DAY)),
        Some(scene.start + DAY + HOUR)
    );

    for (elapsed, ignore_budget, expected) in [
        (DAY, false, false),
        (DAY, true, true),
        (DAY + HOUR, false, true),
    ] {
        let mut facts = scene.facts(elapsed);
        facts.options.ignore_budget = ignore_budget;
        assert_eq!(has_returned(&facts, scene.declaration()), expected);
    }
}

#[test]
fn spent_budgets_of_all_names_block_the_order_for_all_to_see() {
    let mut scene = Scene::with_names(90 * DAY, NAMES, "optional = true");
    scene.record.current = None;
    for name in scene.declaration().names().to_vec() {
        spend(&mut scene, &name, 4);
    }

    let facts = scene.facts(DAY);
    assert_eq!(
        choose(&facts, scene.declaration()),
        NameChoice::Without(Vec::new())
    );
    assert!(is_order_blocked(&facts));
}

#[test]
fn a_command_ends_our_own_back_off_but_not_the_cas() {
    let (mut scene, name) = partial_scene();
    let refused = [FailedName {
        name: &name,
        reason: "refused".into(),
    }];
    let has_returned = |scene: &Scene| {
        let mut facts = scene.facts(DAY);
        facts.options.ignore_budget = true;
        has_returned(&facts, scene.declaration())
    };

    scene.change(DAY, |draft| record_refusals(draft, &refused));
    assert!(!has_returned(&scene));
    end_refusals(&mut scene.record.omitted);
    assert!(has_returned(&scene));

    let wait = blocker::demanded_wait(DAY, "too many", scene.start + DAY);
    let key = LimitKey::optional_name("https://a.test/", &name);
    scene.limits.insert(key, wait);
    assert!(!has_returned(&scene));
    assert!(!is_order_blocked(&scene.facts(DAY)));
}

#[test]
fn a_cas_wait_for_an_optional_name_lets_no_certificate_expire() {
    let both: &[&str] = &["https://a.test/", "https://b.test/"];
    // The CAs that demand the wait, the day, and whether the name is left out.
    let cases = [(both, 4, false), (both, 5, true), (&both[..1], 5, false)];

    for (row, (directories, day, is_omitted)) in cases.into_iter().enumerate() {
        let mut scene = Scene::with_names(6 * DAY, NAMES, "optional = 'www.example.org'");
        let name = scene.declaration().optional.first().unwrap().clone();
        for directory in directories {
            let wait = blocker::demanded_wait(7 * DAY, "too many", scene.start + 3 * DAY);
            let key = LimitKey::optional_name(directory, &name);
            scene.limits.insert(key, wait);
        }

        let facts = scene.facts(day * DAY);
        let found = omitted(&facts, scene.declaration()).contains(&&name);
        assert_eq!(
            (found, is_order_blocked(&facts)),
            (is_omitted, !is_omitted),
            "row {row}"
        );
    }
}

#[test]
fn a_wait_for_a_set_of_names_binds_the_order_that_leaves_a_name_out() {
    let (mut scene, name) = partial_scene();
    let request = scene.current().request.clone();
    let wait = blocker::demanded_wait(DAY, "too many", scene.start + DAY);
    let key = LimitKey::name_set("https://a.test/", &request);
    scene.limits.insert(key, wait);
    assert!(!is_order_blocked(&scene.facts(DAY)));

    test(&mut scene, &name, Err(Problem::new("NXDOMAIN")));
    assert!(is_order_blocked(&scene.facts(DAY)));
}

#[test]
fn an_error_blames_some_of_the_ordered_names_or_none() {
    let ordered = names("a.test *.a.test www.b.test *.c.test");
    let known = |places: &[usize]| Culprits::Known(places.iter().map(|at| &ordered[*at]).collect());
    let listed = |text| Blame::Listed(names(text));
    let mentioned = |text| Blame::Mentioned(names(text));
    let refused = IssuerErrorKind::Refused;
    let limit = IssuerErrorKind::RateLimited {
        scope: RateLimitScope::Names,
        retry_after: Some(Duration::from_secs(60)),
    };
    let cases = [
        (refused, Blame::Nobody, Culprits::None),
        (refused, listed("www.b.test a.test"), known(&[0, 2])),
        (refused, listed("c.test"), known(&[3])),
        (refused, Blame::Listed(ordered.clone()), Culprits::None),
        (refused, mentioned("ca.test *.a.test a.test"), known(&[1])),
        (refused, mentioned("b.test"), Culprits::Untold),
        (refused, mentioned(""), Culprits::Untold),
        (limit, mentioned("www.b.test"), known(&[2])),
        (limit, mentioned("b.test"), known(&[2])),
        (limit, Blame::Mentioned(ordered.clone()), Culprits::None),
        (limit, mentioned(""), Culprits::None),
    ];

    for (row, (kind, blame, expected)) in cases.into_iter().enumerate() {
        let error = IssuerError::new(kind, "no").blaming(blame);
        assert_eq!(culprits(&error, &ordered), expected, "row {row}");
    }
}

#[test]
fn a_search_finds_the_refused_names_within_its_tries() {
    let all: Vec<_> = (0..100).map(|number| format!("n{number}.test")).collect();
    let all: Vec<_> = all.iter().map(String::as_str).collect();
    let scene = Scene::with_names(DAY, &all, &format!("optional = {:?}", &all[1..]));
    let declaration = scene.declaration();
    // The names that the CA refuses, and those that are found.
    let cases = [
        ("n1.test", "n1.test"),
        ("n99.test", "n99.test"),
        ("n1.test n2.test", "n1.test n2.test"),
        ("n0.test n1.test", ""),
        ("", ""),
    ];

    for (refused, expected) in cases {
        let refused = names(refused);
        let mut search = Search::new(declaration, declaration.names());
        while let Some(group) = search.next_group() {
            if group.iter().any(|name| refused.contains(name)) {
                search.note_refusal(declaration, group);
            }
        }
        assert_eq!(search.refused(), Vec::from_iter(&names(expected)));
    }
}

#[test]
fn another_hosts_try_at_an_omitted_name_causes_no_order_without_it() {
    for (is_omitted, is_due) in [(false, true), (true, false)] {
        let (mut scene, name) = scene();
        if is_omitted {
            scene.current().request.names.pop();
            test(&mut scene, &name, Err(Problem::new("NXDOMAIN")));
        }
        scene.record.fleet.get_or_insert_default().attempt = Some(AttemptSummary {
            number: 1,
            host: "other".into(),
            opened_at: scene.start + DAY,
        });

        let facts = scene.facts(DAY);
        let need = issuance::due(&facts, scene.declaration());
        assert_eq!(need.due.is_reached(facts.now), is_due, "{is_omitted}");
    }
}

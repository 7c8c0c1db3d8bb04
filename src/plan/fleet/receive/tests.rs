use std::sync::Arc;

use super::*;
use crate::model::fleet::{AloneBefore, SharedCertificate};
use crate::model::{Fingerprint, Revision, Rollback};
use crate::plan::tests::Scene;
use crate::plan::{ConfigStatus, Sharing};

const OUR_CA: &str = "https://a.test/";
const OTHER_CA: &str = "https://b.test/";
const BOTH: &str = "a.org b.org";

type Prepare = fn(&mut Scene);

/// It has received a certificate for `BOTH` from `OUR_CA`, by the document `ours`.
fn receiver() -> Scene {
    let mut scene = Scene::with_names(90 * DAY, &["a.org", "b.org"], "");
    scene.record.owned.received_from = Some("ours".into());
    declare(&mut scene, "", &[]);
    scene
}

fn declare(scene: &mut Scene, names: &str, directories: &[&str]) {
    let mut declaration = scene.declaration().clone();
    declaration.sources.truncate(1);
    declaration.sources[0].request.names = parse(names);
    declaration.receives_from = directories.iter().map(ToString::to_string).collect();
    declaration.sharing = Some(Box::new(Sharing {
        request: None,
        names: Fingerprint::default(),
        alone_before: AloneBefore::ByLifetime,
        phase: Fingerprint::default(),
    }));
    scene.config_status = ConfigStatus::Declared(Arc::new(declaration));
}

fn parse(names: &str) -> Vec<crate::model::Identifier> {
    let words = names.split_whitespace();
    words.map(|name| name.parse().unwrap()).collect()
}

/// Any other than `ours` is the newer one.
fn offer(key: &str, names: &str, directory: &str, senders: Senders) -> Offer {
    let mut issued = receiver().current().clone();
    issued.request.names = parse(names);
    issued.directory = directory.into();
    if key != "ours" {
        issued.not_before = issued.not_before + DAY;
    }

    let mut document = Document::default();
    document.advance_to(&SharedCertificate {
        issued,
        chain: String::new(),
        key: None,
    });
    Offer {
        key: key.into(),
        document,
        senders,
    }
}

/// The key that is chosen on day 10, and whether there is a clash.
fn choice(scene: &Scene, offers: Vec<Offer>) -> (String, bool) {
    let now = scene.start + 10 * DAY;
    let (chosen, reception) = choose(scene.declaration(), &scene.record, offers, now);
    let key = chosen.map(|offer| offer.key).unwrap_or_default();
    (key, reception.clash.is_some())
}

#[test]
fn another_document_is_taken_only_if_ours_is_left_and_nothing_is_lost() {
    let start = receiver().start;
    let lately = Senders::LastSeen(start + 9 * DAY);
    let long_ago = Senders::LastSeen(start + 8 * DAY);
    let more = "a.org b.org c.org";
    // Our senders; the other's names and CA; what is chosen; and whether that is a clash.
    let cases = [
        (Senders::Running, "c.org", OUR_CA, "ours", true),
        (Senders::Running, more, OUR_CA, "ours", true),
        (lately, more, OUR_CA, "ours", true),
        (long_ago, more, OUR_CA, "other", false),
        (Senders::None, more, OUR_CA, "other", false),
        (Senders::None, "a.org", OUR_CA, "ours", true),
        (Senders::None, BOTH, OTHER_CA, "ours", true),
    ];

    for (row, (senders, names, directory, key, is_clash)) in cases.into_iter().enumerate() {
        let offers = vec![
            offer("ours", BOTH, OUR_CA, senders),
            offer("other", names, directory, Senders::Running),
        ];
        assert_eq!(
            choice(&receiver(), offers),
            (key.into(), is_clash),
            "row {row}"
        );
    }
}

#[test]
fn our_document_may_lose_a_name_or_change_its_ca() {
    let offers = vec![offer("ours", "a.org", OTHER_CA, Senders::Running)];
    assert_eq!(choice(&receiver(), offers), ("ours".into(), false));
}

#[test]
fn only_the_config_frees_a_host_from_what_it_has_received() {
    let ordered_by_itself: Prepare = |scene| {
        scene.record.owned.received_from = None;
        scene.record.attempts = 7;
    };
    // The only offer's names and CA, and whether it is taken.
    let cases: [(Prepare, &str, &str, bool); 10] = [
        (|_| (), "c.org", OUR_CA, false),
        (
            |scene| scene.record.owned.received_from = None,
            "c.org",
            OUR_CA,
            false,
        ),
        (|scene| scene.record.current = None, "c.org", OTHER_CA, true),
        (ordered_by_itself, "c.org", OTHER_CA, true),
        (
            |scene| declare(scene, "c.org", &[]),
            "c.org",
            OTHER_CA,
            true,
        ),
        (|scene| declare(scene, "a.org", &[]), "a.org", OUR_CA, true),
        (|scene| declare(scene, "a.org", &[]), BOTH, OTHER_CA, false),
        (
            |scene| declare(scene, "", &[OTHER_CA]),
            BOTH,
            OTHER_CA,
            true,
        ),
        (|scene| declare(scene, "", &[OTHER_CA]), BOTH, OUR_CA, false),
        (
            |scene| declare(scene, "", &[OUR_CA, OTHER_CA]),
            BOTH,
            OTHER_CA,
            true,
        ),
    ];

    for (row, (prepare, names, directory, is_taken)) in cases.into_iter().enumerate() {
        let mut scene = receiver();
        prepare(&mut scene);

        let offers = vec![offer("other", names, directory, Senders::Running)];
        assert_eq!(choice(&scene, offers).0 == "other", is_taken, "row {row}");
    }
}

#[test]
fn a_choice_is_noted_once() {
    let mut scene = receiver();
    let chosen = offer("other", BOTH, OUR_CA, Senders::Running);
    let seen = FleetView {
        key: Some(chosen.key),
        document: chosen.document,
        reception: Some(Reception {
            senders: chosen.senders,
            clash: Some("c.org".into()),
        }),
        ..FleetView::default()
    };

    for is_news in [true, false] {
        assert_eq!(has_news(&scene.record, &seen), is_news);
        let events = scene.change(DAY, |draft| {
            note(draft, &seen);
            draft.new_events().len()
        });
        assert_eq!(events, usize::from(is_news));
    }
    assert_eq!(scene.record.owned.received_from, seen.key);
}

#[test]
fn a_rollback_ends_before_its_certificate_does() {
    let mut scene = receiver();
    scene.record.counter = Revision(2);
    scene.record.owned.rollback = Some(Rollback {
        to: Revision(1),
        counter: Revision(2),
        at: scene.start + 61 * DAY,
        declared: scene.declaration().fingerprint(),
    });

    let mut issued = scene.current().clone();
    issued.not_before = scene.start + 60 * DAY;
    issued.obtained_at = issued.not_before;
    issued.not_after = scene.start + 150 * DAY;
    issued.fingerprint = Fingerprint::of("the next leaf");
    let mut document = Document::default();
    document.advance_to(&SharedCertificate {
        issued,
        chain: String::new(),
        key: None,
    });

    for (day, is_fetched) in [(62, false), (80, false), (81, true)] {
        let newer = compare::newer(&scene.facts(day * DAY), &document);
        assert_eq!(newer.is_some(), is_fetched, "day {day}");
    }
}

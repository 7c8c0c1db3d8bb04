use std::cell::Cell;
use std::collections::BTreeMap;

use super::*;
use crate::model::fleet::AloneBefore;
use crate::model::{
    Delivery, Draft, EventKind, Fingerprint, Identifier, Issued, Limits, OwnedOutput, Pause,
    Reception, ReissueReason, Removal, Revision, Rollback, Senders,
};
use crate::plan::certificate_set::CertificateSet;
use crate::plan::forecast::{Before, forecast};
use crate::plan::reconcile::samples::{DAY, config, declared, installed, now};
use crate::plan::tests::Scene;
use crate::plan::{Sharing, delivery};

type Records = BTreeMap<CertificateName, Arc<Record>>;

fn name(text: &str) -> CertificateName {
    text.parse().unwrap()
}

fn current(record: &mut Record) -> &mut Issued {
    record.current.as_mut().unwrap()
}

fn find(declaration: &Declaration, records: &Records) -> Option<CertificateName> {
    let mut index = RetiredIndex::new(records.keys().cloned().collect());
    let own = Record::default();
    let found = index.find(declaration, &own, |name| records[name].clone(), now());
    found.map(|predecessor| predecessor.name)
}

#[test]
fn after_an_edit_only_a_certificate_that_is_valid_and_as_declared_is_taken_over() {
    type Change = fn(&mut Record);
    let cases: [(&str, Change); 6] = [
        ("fits", |_| ()),
        ("expired", |record| current(record).not_after = now()),
        ("other names", |record| {
            current(record)
                .request
                .names
                .push("b.test".parse().unwrap());
        }),
        ("other issuer", |record| current(record).directory.push('x')),
        ("key lost", |record| {
            record.reissue_reason = Some(ReissueReason::KeyLost);
        }),
        ("being removed", |record| {
            record.owned.removal = Some(Removal { force: false });
        }),
    ];

    let declaration = declared("").declaration;
    for (case, change) in cases {
        let mut record = installed(&declaration, 1);
        change(&mut record);
        let records = Records::from([(name("old"), Arc::new(record))]);
        let is_found = find(&declaration, &records).is_some();
        assert_eq!(is_found, case == "fits", "{case}");
    }
}

#[test]
fn the_one_that_ends_last_is_taken_even_if_it_lacks_an_optional_name() {
    let mut declaration = declared("").declaration;
    let mut partial = installed(&declaration, 1);
    current(&mut partial).not_after = now() + 40 * DAY;

    let optional: Identifier = "optional.test".parse().unwrap();
    declaration.optional.insert(optional.clone());
    declaration.sources[0].request.names.insert(0, optional);
    let records = Records::from([
        (name("partial"), Arc::new(partial)),
        (name("whole"), Arc::new(installed(&declaration, 1))),
    ]);

    assert_eq!(find(&declaration, &records), Some(name("partial")));
}

#[test]
fn a_record_that_is_rebuilt_after_the_first_search_is_found() {
    let declaration = declared("").declaration;
    let rebuilt = Arc::new(installed(&declaration, 1));
    let mut index = RetiredIndex::new(vec![name("old")]);

    let own = Record::default();
    let mut find = |record: Arc<Record>| index.find(&declaration, &own, |_| record.clone(), now());
    assert!(find(Arc::default()).is_none());
    assert!(find(rebuilt).is_some());
}

#[test]
fn renaming_every_section_reads_each_record_a_few_times() {
    const SECTIONS: usize = 4000;
    let section =
        |number| format!("[certificate.new-{number}]\nnames = ['all.test', 'n{number}.test']\n");
    let config = config(&(0..SECTIONS).map(section).collect::<String>());
    let mut records = Records::new();
    for (new, certificate) in &config.certificates {
        let record = installed(&Declaration::of(certificate, &config), 1);
        records.insert(name(&new.as_str().replace("new", "old")), Arc::new(record));
    }
    let set = CertificateSet::new(Arc::new(config), records.clone(), None);

    let reads = Cell::new(0);
    let record_of = |name: &CertificateName| {
        reads.set(reads.get() + 1);
        records[name].clone()
    };
    for new in set.config.certificates.keys() {
        let found = set.predecessor(&set.managed[new], &Record::default(), record_of, now());
        let expected = new.as_str().replace("new", "old");
        assert_eq!(found.unwrap().name.as_str(), expected);
    }
    assert!(reads.get() <= 4 * SECTIONS, "{} reads", reads.get());

    let before = Before {
        records: &records,
        config_statuses: &BTreeMap::new(),
        limits: &Limits::new(),
        revocations: &Revocations::default(),
    };
    let forecast = forecast(&set, &before, now());
    assert_eq!(forecast.adopt.len(), SECTIONS);
    assert!(forecast.order.is_empty());
}

const TARGETS: &str = "services = 'reloaded'\ndeploy_hook = 'true'\n\
                       output = [{ path = '/web', format = 'key' }]";

/// Revision 2, which every target has.
fn in_use(declaration: &Declaration) -> Record {
    let mut record = installed(declaration, 2);
    record.settings = Some(declaration.settings);
    record
        .owned
        .outputs
        .insert("/web".into(), OwnedOutput::default());
    for wanted in delivery::wanted(declaration, &record) {
        let delivery = Delivery {
            done: Some(wanted.content),
            ..Delivery::default()
        };
        record.deliveries.insert(wanted.target, delivery);
    }
    record
}

fn pause() -> Pause {
    Pause {
        since: now(),
        until: None,
    }
}

fn take_over(
    declaration: &Declaration,
    old: Record,
    own: &Record,
    revocations: &Revocations,
) -> Option<Record> {
    let old = Arc::new(old);
    let mut index = RetiredIndex::new(vec![name("old")]);
    let predecessor = index.find(declaration, own, |_| old.clone(), now())?;
    predecessor.successor_record(own, declaration, revocations)
}

#[test]
fn a_section_that_is_only_renamed_keeps_its_whole_record() {
    type Change = fn(&mut Record);
    let cases: [(&str, Change); 8] = [
        ("in use", |_| ()),
        ("expired", |record| current(record).not_after = now()),
        ("key lost", |record| {
            record.reissue_reason = Some(ReissueReason::KeyLost);
        }),
        ("paused", |record| record.owned.pause = Some(pause())),
        ("paused before the first issuance", |record| {
            record.current = None;
            record.owned.pause = Some(pause());
        }),
        ("forced", |record| {
            record.forced = true;
            record.wants_new_key = true;
        }),
        ("undelivered", Record::forget_holdings),
        ("rolled back to other names", |record| {
            current(record).request.names.clear();
            record.counter = Revision(3);
            record.owned.rollback = Some(Rollback {
                to: Revision(2),
                counter: Revision(3),
                at: now(),
                declared: Fingerprint::default(),
            });
        }),
    ];

    let declaration = declared(TARGETS).declaration;
    for (case, change) in cases {
        let mut old = in_use(&declaration);
        change(&mut old);

        let none = Revocations::default();
        let new = take_over(&declaration, old.clone(), &Record::default(), &none);
        assert_eq!(new, Some(old), "{case}");
    }
}

fn receive_from(record: &mut Record, document: &str) {
    record.owned.received_from = Some(format!("certificate/{document}"));
    record.reception = Some(Box::new(Reception {
        senders: Senders::Running,
        clash: None,
    }));
}

#[test]
fn a_receiver_takes_over_only_a_section_that_received_the_same_request() {
    // It changes the retired record, and the new section's.
    type Change = fn(&mut Record, &mut Record);
    let cases: [(&str, Change, bool); 8] = [
        ("only renamed", |_, _| (), true),
        ("also edited", |old, _| old.settings = None, true),
        (
            "renamed back",
            |_, own| own.owned.renamed_to = Some(name("old")),
            true,
        ),
        (
            "not shared yet",
            |_, own| own.owned.received_from = None,
            false,
        ),
        (
            "another request",
            |_, own| receive_from(own, "new/other"),
            false,
        ),
        ("no longer receiving", |old, _| old.reception = None, false),
        (
            "passed on",
            |old, _| old.owned.renamed_to = Some(name("other")),
            false,
        ),
        (
            "after a placeholder",
            |_, own| {
                own.deliveries.insert(TargetId::Files, Delivery::default());
            },
            false,
        ),
    ];

    let mut declaration = declared(TARGETS).declaration;
    declaration.sharing = Some(Box::new(Sharing {
        request: None,
        names: Fingerprint::default(),
        alone_before: AloneBefore::ByLifetime,
        phase: Fingerprint::default(),
    }));
    for (case, change, is_taken) in cases {
        let mut old = in_use(&declaration);
        old.owned.pause = Some(pause());
        receive_from(&mut old, "old/request");
        let mut own = Record::default();
        receive_from(&mut own, "new/request");
        change(&mut old, &mut own);

        let mut expected = old.clone();
        receive_from(&mut expected, "new/request");

        let mut new = None;
        if needs_predecessor(&declaration, &own) {
            new = take_over(&declaration, old, &own, &Revocations::default());
        }
        assert_eq!(new, is_taken.then_some(expected), "{case}");
    }
}

#[test]
fn neither_the_name_nor_the_file_is_a_setting() {
    let config = config("[certificate.a]\nnames = 'a.test'\n[certificate.b]\nnames = 'a.test'\n");
    let mut moved = (*config.certificates[&name("b")]).clone();
    moved.file = std::path::Path::new("/elsewhere.toml").into();

    let original = Declaration::of(&config.certificates[&name("a")], &config);
    assert_eq!(Declaration::of(&moved, &config).settings, original.settings);
}

#[test]
fn a_revoked_certificate_is_not_taken_to_other_targets() {
    let declaration = declared(TARGETS).declaration;
    for (is_edited, is_paused, is_taken) in [
        (false, false, true),
        (true, false, false),
        (true, true, true),
    ] {
        let mut old = in_use(&declaration);
        old.settings = old.settings.filter(|_| !is_edited);
        old.owned.pause = is_paused.then(pause);
        let mut revocations = Revocations::default();
        revocations.revoke(current(&mut old).fingerprint, now() + DAY, now());

        let new = take_over(&declaration, old, &Record::default(), &revocations);
        assert_eq!(new.is_some(), is_taken, "{is_edited} {is_paused}");
    }
}

#[test]
fn the_last_holder_is_taken_and_of_twins_the_one_with_these_settings() {
    let declaration = declared(TARGETS).declaration;
    let mut passed_on = in_use(&declaration);
    passed_on.owned.renamed_to = Some(name("a"));
    let mut twin = in_use(&declaration);
    twin.settings = None;

    for mut other in [passed_on, twin] {
        current(&mut other).not_after = now() + 40 * DAY;
        let records = Records::from([
            (name("a"), Arc::new(in_use(&declaration))),
            (name("z"), Arc::new(other)),
        ]);
        assert_eq!(find(&declaration, &records), Some(name("a")));
    }
}

#[test]
fn what_was_passed_on_gives_a_further_section_only_its_certificate() {
    let declaration = declared(TARGETS).declaration;
    let mut old = in_use(&declaration);
    old.owned.pause = Some(pause());
    old.owned.renamed_to = Some(name("other"));

    let new = take_over(
        &declaration,
        old,
        &Record::default(),
        &Revocations::default(),
    )
    .unwrap();

    assert_eq!(new.owned.pause, None);
    let pending = delivery::pending(&declaration, &new);
    let notified = pending.iter().filter(|next| next.target.stage().notifies());
    assert_eq!(notified.count(), 2);
}

#[test]
fn a_section_that_is_renamed_back_takes_the_newer_facts() {
    let declaration = declared(TARGETS).declaration;
    let none = Revocations::default();
    for (own_revision, is_taken) in [(1, true), (2, true), (3, false)] {
        let mut own = installed(&declaration, own_revision);
        own.owned.pause = Some(pause());
        assert!(!needs_predecessor(&declaration, &own));
        own.owned.renamed_to = Some(name("old"));
        assert!(needs_predecessor(&declaration, &own));

        let new = take_over(&declaration, in_use(&declaration), &own, &none);
        assert_eq!(
            new,
            is_taken.then(|| in_use(&declaration)),
            "{own_revision}"
        );
    }
}

#[test]
fn an_output_that_is_no_longer_declared_stays_with_the_retired_section() {
    let mut old = in_use(&declared(TARGETS).declaration);
    old.owned.pause = Some(pause());
    let none = Revocations::default();

    for (keys, is_moved) in [(TARGETS, true), ("", false)] {
        let declaration = declared(keys).declaration;
        let new = take_over(&declaration, old.clone(), &Record::default(), &none).unwrap();
        let mut left = old.owned.clone();
        pass_on(&mut left, &name("new"), &new.owned);

        assert_eq!(new.owned.outputs.len(), usize::from(is_moved));
        assert_eq!(left.outputs.is_empty(), is_moved);
        assert_eq!(left.pause.is_none(), is_moved);
    }
}

#[test]
fn an_open_order_goes_on_under_the_new_name_if_it_is_as_declared() {
    type Change = fn(&mut Record);
    let cases: [(&str, Change, bool); 6] = [
        ("a renewal", |_| (), true),
        ("a first order", |record| record.current = None, true),
        (
            "not placed",
            |record| record.attempt_mut(7).unwrap().order = None,
            false,
        ),
        (
            "at another CA",
            |record| record.attempt_mut(7).unwrap().directory.push('x'),
            false,
        ),
        (
            "a fleet's",
            |record| record.fleet = Some(Box::default()),
            false,
        ),
        (
            "passed on",
            |record| record.owned.renamed_to = Some(name("other")),
            false,
        ),
    ];

    let scene = Scene::new(90 * DAY, "");
    let response = ChallengeResponse::Webroot {
        path: "/www/token".into(),
        key_authorization: String::new(),
        folders: Vec::new(),
    };
    for (case, change, is_taken) in cases {
        let mut old = scene.record.clone();
        old.attempts = 7;
        old.attempt = Some(scene.placed_attempt().into());
        old.processing = Some((7, now()));
        old.owned.published.push(PublishedResponse {
            attempt: NeededBy::Attempt(7),
            response: response.clone(),
            retry: None,
        });
        change(&mut old);

        let none = Revocations::default();
        let new = take_over(scene.declaration(), old.clone(), &Record::default(), &none).unwrap();

        assert_eq!(new == old, is_taken, "{case}");
        assert_eq!(new.attempt.is_some(), is_taken, "{case}");
        assert_ne!(new.attempts, 0, "{case}");
        assert_eq!(new.attempts == 7, is_taken, "{case}");
        let passed_on = responses_passed_on(&old, &new);
        assert_eq!(passed_on.len(), usize::from(is_taken), "{case}");
    }
}

#[test]
fn a_history_is_copied_from_where_the_successors_own_ends() {
    let history = |messages: &str| -> Vec<Event> {
        let mut draft = Draft::new(Record::default(), now());
        for message in messages.split_whitespace() {
            draft.tell(EventKind::Attempt, message);
        }
        let events = draft.new_events().iter();
        events.map(|new| new.event.clone()).collect()
    };
    // The successor's own history, and what it gains.
    for (own, expected) in [("", "a b c"), ("a b x", "c"), ("b x", "c"), ("c", "")] {
        let own = history(own);
        let record = Record {
            events: 5,
            ..Record::default()
        };
        let mut draft = Draft::new(record, now() + DAY);

        for event in new_events(&history("a b c"), &own) {
            draft.copy_event(event);
        }

        let mut messages = Vec::new();
        for (number, new) in (5..).zip(draft.new_events()) {
            assert_eq!((new.event.number, new.event.at), (number, now()));
            messages.push(new.event.message.as_str());
        }
        assert_eq!(messages.join(" "), expected);
    }
}

//! What each command means for a record.
//!
//! A command only stores a wish, and the ordinary jobs then meet it. All of one wish is one
//! function over a `Draft`, and so one transaction: a crash leaves all of it or none.

pub mod backoff;
pub mod cancel;
pub mod deploy;
pub mod force;
pub mod pause;
pub mod revoke;
pub mod rollback;

use crate::model::Timestamp;

/// Whether something happened after a command began. A request may be sent twice, and what was
/// done since then counts as done for it. A time in the future is a clock's error.
fn happened_since(event: Timestamp, asked_at: Timestamp, now: Timestamp) -> bool {
    (asked_at..=now).contains(&event)
}

#[cfg(test)]
mod fixtures {
    use crate::model::{Attempt, Draft, TargetId, Timestamp};
    use crate::plan::tests::{DAY, HOUR, Scene};

    /// A certificate at revision 1, whose service has a reload window.
    pub fn scene() -> Scene {
        let settings =
            "services = ['app']\n[service.app]\ncommand = 'true'\nwindow = '02:00-04:00'";
        Scene::new(DAY, settings)
    }

    /// An hour after the issuance.
    pub fn draft(scene: &Scene) -> Draft {
        Draft::new(scene.record.clone(), scene.start + HOUR)
    }

    pub fn open_attempt(draft: &mut Draft, finalized_at: Option<Timestamp>) {
        let current = draft.current.clone().unwrap();
        draft.attempt = Some(Box::new(Attempt {
            number: 1,
            revision: current.revision.next(),
            reason: "a test".into(),
            opened_at: draft.now,
            request: current.request,
            issuer: current.issuer,
            directory: current.directory,
            endpoint: None,
            early: 0,
            order: None,
            finalized_at,
        }));
    }

    pub fn is_window_waived(draft: &Draft) -> bool {
        let delivery = draft.deliveries.get(&TargetId::Service("app".into()));
        delivery.is_some_and(|delivery| delivery.is_urgent)
    }

    pub fn messages(draft: &Draft) -> Vec<&str> {
        let events = draft.new_events().iter();
        events.map(|new| new.event.message.as_str()).collect()
    }
}

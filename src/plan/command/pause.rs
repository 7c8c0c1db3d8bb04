//! `pause` and `resume`.

use crate::model::{Draft, EventKind, Pause};

/// `None` resumes.
pub fn set_pause(draft: &mut Draft, pause: Option<Pause>) {
    if draft.owned.pause == pause {
        return;
    }

    let message = if pause.is_some() { "paused" } else { "resumed" };
    draft.tell(EventKind::Paused, message);
    draft.owned.pause = pause;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::command::fixtures::{draft, messages, scene};

    #[test]
    fn only_a_change_is_an_event() {
        let scene = scene();
        let pause = Some(Pause {
            since: scene.start,
            until: None,
        });
        let cases: [(_, _, &[&str]); 4] = [
            (None, pause, &["paused"]),
            (pause, None, &["resumed"]),
            (pause, pause, &[]),
            (None, None, &[]),
        ];

        for (before, after, events) in cases {
            let mut draft = draft(&scene);
            draft.owned.pause = before;

            set_pause(&mut draft, after);

            assert_eq!(draft.owned.pause, after);
            assert_eq!(messages(&draft), events);
        }
    }
}

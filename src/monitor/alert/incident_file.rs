//! `alerts.json`, which keeps the incidents across restarts and from one `renew` to the next.

use super::incidents::Incidents;
use crate::engine::Handle;
use crate::jobs::Context;
use crate::model::Problem;
use crate::monitor::deadline::with_deadline;
use crate::monitor::warning::Warning;
use crate::os::file::{self, Access};

const FILE: &str = "alerts.json";
/// Room for 100,000 certificates with the longest names.
const LIMIT: u64 = 64 << 20;

pub struct IncidentFile {
    incidents: Incidents,
    /// What the file holds. `None` until it has been read.
    saved: Option<Incidents>,
    warning: Warning,
}

impl IncidentFile {
    pub fn new() -> Self {
        Self {
            incidents: Incidents::default(),
            saved: None,
            warning: Warning::about("alert file"),
        }
    }

    /// Reads the file, the first time. Without a good one, the worst that follows is a repeated
    /// alert.
    pub async fn incidents(&mut self, handle: &Handle) -> &mut Incidents {
        if self.saved.is_none() {
            let bytes = read(&handle.shared().cx).await.unwrap_or_default();
            self.incidents = serde_json::from_slice(&bytes).unwrap_or_default();
            self.saved = Some(self.incidents.clone());
        }
        &mut self.incidents
    }

    /// Writes the file if anything has changed. A disk that is full or hangs stops no alert.
    pub async fn save(&mut self, handle: &Handle) {
        if self.saved.as_ref() != Some(&self.incidents) {
            let bytes = serde_json::to_vec(&self.incidents).unwrap_or_default();
            if let Err(problem) = write(&handle.shared().cx, bytes).await {
                let problem = problem.context("alerts may be repeated after a restart");
                self.warning.set(handle, Some(problem));
                return;
            }
            self.saved = Some(self.incidents.clone());
        }
        self.warning.set(handle, None);
    }
}

async fn read(cx: &Context) -> Result<Vec<u8>, Problem> {
    let path = cx.state.path().join(FILE);
    with_deadline(&path.clone(), |turn| {
        cx.read_blocking(move || {
            let _turn = turn;
            Ok(file::read(&path, LIMIT)?)
        })
    })
    .await
}

async fn write(cx: &Context, bytes: Vec<u8>) -> Result<(), Problem> {
    let path = cx.state.path().join(FILE);
    with_deadline(&path.clone(), |turn| {
        cx.write_blocking(move || {
            let _turn = turn;
            Ok(file::replace(&path, &bytes, Access::PRIVATE)?)
        })
    })
    .await
}

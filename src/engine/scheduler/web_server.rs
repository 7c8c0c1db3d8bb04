//! Turns at the host's web server. Some orders stop it to borrow its port, and others validate
//! through it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ticket::{ServerNeed, Ticket};
use crate::model::{Fingerprint, Timestamp, Wait};

/// How long one side may go on starting orders while the other waits.
const TURN: Duration = Duration::from_secs(30);

pub(super) struct WebServer {
    /// Whose turn it is.
    current: ServerNeed,
    turn: Option<Wait>,
    needs_running: Side,
    needs_stopped: Side,
    /// How many active steps need a port that the server may want back.
    port_users: usize,
    /// How many active steps each `after` command waits for.
    delayed: BTreeMap<Fingerprint, usize>,
}

#[derive(Default)]
struct Side {
    /// How many steps are queued or running.
    active: usize,
    /// The steps that wait for this side's turn.
    parked: Vec<Ticket>,
}

impl Default for WebServer {
    fn default() -> Self {
        Self {
            // An earlier process may have left the server stopped.
            current: ServerNeed::Stopped,
            turn: None,
            needs_running: Side::default(),
            needs_stopped: Side::default(),
            port_users: 0,
            delayed: BTreeMap::new(),
        }
    }
}

impl WebServer {
    /// Counts a step from when it is queued.
    pub(super) fn enter(&mut self, ticket: &Ticket) {
        if let Some(need) = ticket.server {
            self.side(need).active += 1;
        }
        if ticket.uses_port {
            self.port_users += 1;
        }
        for command in &ticket.delays {
            *self.delayed.entry(*command).or_default() += 1;
        }
    }

    pub(super) fn leave(&mut self, ticket: &Ticket) {
        if let Some(need) = ticket.server {
            self.side(need).active -= 1;
        }
        if ticket.uses_port {
            self.port_users -= 1;
        }
        for command in &ticket.delays {
            self.delayed.entry(*command).and_modify(|count| *count -= 1);
        }
    }

    /// Whether the step may start now. If not, it is kept for its side's turn.
    pub(super) fn admit(&mut self, ticket: &Ticket, now: Timestamp) -> bool {
        let Some(need) = ticket.server else {
            return true;
        };
        let has_time = self.turn.is_some_and(|turn| turn.end(now).is_some());
        let others_wait = !self.side(opposite(need)).parked.is_empty();
        if need == self.current && (has_time || !others_wait) {
            return true;
        }

        self.leave(ticket);
        self.side(need).parked.push(ticket.clone());
        false
    }

    /// The steps whose turn begins now, counted again. `is_stopped` says that the server still
    /// waits for an `after` command.
    pub(super) fn next_turn(&mut self, is_stopped: bool, now: Timestamp) -> Vec<Ticket> {
        let next = opposite(self.current);
        if self.side(self.current).active > 0
            || self.side(next).parked.is_empty()
            || (next == ServerNeed::Running && is_stopped)
        {
            return Vec::new();
        }

        self.current = next;
        self.turn = Some(Wait::new(now, TURN));
        let tickets = std::mem::take(&mut self.side(next).parked);
        for ticket in &tickets {
            self.enter(ticket);
        }
        tickets
    }

    /// Whether this `after` command has to wait for a step.
    pub(super) fn is_delayed(&self, command: Fingerprint) -> bool {
        self.delayed.get(&command).is_some_and(|count| *count > 0)
    }

    pub(super) fn is_port_in_use(&self) -> bool {
        self.port_users > 0
    }

    fn side(&mut self, need: ServerNeed) -> &mut Side {
        match need {
            ServerNeed::Running => &mut self.needs_running,
            ServerNeed::Stopped => &mut self.needs_stopped,
        }
    }
}

fn opposite(need: ServerNeed) -> ServerNeed {
    match need {
        ServerNeed::Running => ServerNeed::Stopped,
        ServerNeed::Stopped => ServerNeed::Running,
    }
}

//! Turns at the host's web server. Some orders stop it to borrow its port, and others validate through it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ticket::{Side, Ticket};
use crate::model::{Fingerprint, Timestamp, Wait};

/// How long one side may go on starting orders while the other waits.
const TURN: Duration = Duration::from_secs(30);

pub(super) struct WebServer {
    side: Side,
    turn: Option<Wait>,
    /// For each side, the steps that are queued or running, and those that wait for its turn.
    active: [usize; 2],
    parked: [Vec<Ticket>; 2],
    port_users: usize,
    /// How many active steps each `after` command waits for.
    delayed: BTreeMap<Fingerprint, usize>,
}

impl WebServer {
    /// An earlier process may have left it stopped.
    pub(super) fn new() -> Self {
        let (parked, delayed) = Default::default();
        Self {
            side: Side::Stopped,
            turn: None,
            active: [0; 2],
            parked,
            port_users: 0,
            delayed,
        }
    }

    /// Counts a step from when it is queued.
    pub(super) fn enter(&mut self, ticket: &Ticket) {
        ticket
            .server
            .iter()
            .for_each(|side| self.active[*side as usize] += 1);
        self.port_users += usize::from(ticket.uses_port);
        ticket
            .delays
            .iter()
            .for_each(|command| *self.delayed.entry(*command).or_default() += 1);
    }

    pub(super) fn leave(&mut self, ticket: &Ticket) {
        ticket
            .server
            .iter()
            .for_each(|side| self.active[*side as usize] -= 1);
        self.port_users -= usize::from(ticket.uses_port);
        for command in &ticket.delays {
            self.delayed.entry(*command).and_modify(|count| *count -= 1);
        }
    }

    /// Whether the step may start now. If not, it is kept for its side's turn.
    pub(super) fn admit(&mut self, ticket: &Ticket, now: Timestamp) -> bool {
        let Some(side) = ticket.server else {
            return true;
        };
        let has_time = self.turn.is_some_and(|turn| turn.end(now).is_some());
        if side == self.side && (has_time || self.parked[other(side) as usize].is_empty()) {
            return true;
        }
        self.leave(ticket);
        self.parked[side as usize].push(ticket.clone());
        false
    }

    /// The steps whose turn begins now, counted again. `is_stopped` says that it waits for an `after` command.
    pub(super) fn next_turn(&mut self, is_stopped: bool, now: Timestamp) -> Vec<Ticket> {
        let next = other(self.side);
        let is_over =
            self.active[self.side as usize] == 0 && !(is_stopped && next == Side::Running);
        if !is_over || self.parked[next as usize].is_empty() {
            return Vec::new();
        }
        (self.side, self.turn) = (next, Some(Wait::new(now, TURN)));
        let tickets = std::mem::take(&mut self.parked[next as usize]);
        tickets.iter().for_each(|ticket| self.enter(ticket));
        tickets
    }

    /// Whether an owed command has nothing to wait for. One that starts the server needs the port back too.
    pub(super) fn may_run(&self, command: Fingerprint, needs_port: bool) -> bool {
        self.delayed.get(&command).is_none_or(|count| *count == 0)
            && !(needs_port && self.port_users > 0)
    }
}

fn other(side: Side) -> Side {
    match side {
        Side::Running => Side::Stopped,
        Side::Stopped => Side::Running,
    }
}

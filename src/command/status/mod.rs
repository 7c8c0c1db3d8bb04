//! The one builder of the view that `health` judges.
//!
//! `status` for any user, exit codes, `/healthz`, metrics and alerts all start from
//! [`Board::view`]: directly, or from the snapshot that is written of it.

mod board;
mod check;
pub mod listing;
mod outside;
mod retirement;
mod servers;
mod verdict;

pub use self::board::{Board, Topic};
pub use self::check::{add_config_errors, check_files};
pub use self::outside::{KnownErrors, forecast, view_from_outside};
pub use self::retirement::guard_retirement;
pub use self::verdict::judge_command;

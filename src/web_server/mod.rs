//! The configs of nginx and Apache: reading them as the servers do, and the edits of `attach` and
//! `detach`. Only a person's command edits. The daemon only reads.
//!
//! A config is parsed into a `tree` of directives, in which `sites` finds who answers for a name.
//! `wanted` says what a certificate lacks there. `plan` adds that to a `draft` in memory, between
//! the comments of `marks`. `commit` writes the draft, and undoes it unless the server takes it.
//! `running` finds the servers that run, and whose files they name.

mod apache;
mod commit;
mod draft;
mod edit;
mod editor;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod inspect;
mod journal;
mod list;
mod locate;
mod marks;
mod nginx;
mod plan;
mod running;
mod self_test;
mod sites;
#[cfg(test)]
mod tests;
mod tree;
mod wanted;

pub use self::edit::{Report, attach, detach, edited_files};
pub use self::inspect::{attachment, places_naming, served_pair};
pub use self::list::{ListedSite, list_sites};
pub use self::plan::Options;
pub use self::running::{QUICK_SURVEY_LIMIT, SURVEY_LIMIT, SurveyRequest, binds, survey};
pub use self::self_test::{TEST_TOKEN, test_token_path};

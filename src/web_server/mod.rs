//! The configs of nginx and Apache: reading them as the servers do, and the edits of `attach` and
//! `detach`. Only a person's command edits. The daemon only reads.
//!
//! A config is parsed into a `tree` of directives, in which `sites` finds who answers for a name.
//! `wanted` and `needs` say what a certificate lacks there. `plan` adds that to a `draft` in memory,
//! between the comments of `marks`. `commit` writes the draft, and undoes it unless the server takes
//! it and passes the `proof`.
//! `running` finds the servers that run, and whose files they name.

mod apache;
mod commit;
mod control;
mod copy;
mod draft;
mod edit;
mod editor;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod inspect;
mod journal;
mod list;
mod locate;
mod loops;
mod marks;
mod needs;
mod nginx;
mod notes;
mod plan;
mod proof;
mod running;
mod self_test;
mod server_edit;
mod sites;
mod sockets;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod wanted;
mod write;

pub use self::commit::lock_folder;
pub use self::edit::{
    Mode, Options, Receipt, Report, attach, detach, edited_files, recover, revert, unfinished_edits,
};
pub use self::inspect::{attachment, places_naming, served_pair};
pub use self::list::{
    ListedSite, PlainSite, key_type_for, list_sites, names_of_sites, plain_sites,
};
pub use self::plan::Scope;
pub use self::running::{QUICK_SURVEY_LIMIT, SURVEY_LIMIT, SurveyRequest, binds, survey};
pub use self::self_test::{TEST_TOKEN, test_token_path};
pub use self::template::template_lines;

//! Other paths to types of `model`.

#[deprecated(note = "use model::ExternalFiles")]
pub type ExternalFiles = super::ExternalFiles;
#[deprecated(note = "use model::Pause")]
pub type Pause = super::Pause;

//! Other paths to types of `model`.

#[deprecated(note = "use model::OmittedName")]
pub type OmittedName = super::OmittedName;
#[deprecated(note = "use model::NextKey")]
pub type NextKey = super::NextKey;
#[deprecated(note = "use model::ExternalFiles")]
pub type ExternalFiles = super::ExternalFiles;
#[deprecated(note = "use model::Pause")]
pub type Pause = super::Pause;

use crate::{config::Config, model::CertificateName};
#[derive(Default)]
pub struct Options {
    pub redirect: bool,
    pub dry_run: bool,
    pub route_only: bool,
}
#[derive(Default)]
pub struct Report {
    pub problems: Vec<String>,
    pub deferred: Vec<String>,
    pub stopped: Vec<String>,
}
pub async fn attach(_: &Config, _: &[CertificateName], _: Options) -> Report {
    Report::default()
}
pub async fn detach(_: &Config, _: &[CertificateName], _: bool) -> Report {
    Report::default()
}
pub fn edited_files(_: &Config) -> Vec<(std::path::PathBuf, CertificateName)> {
    vec![]
}

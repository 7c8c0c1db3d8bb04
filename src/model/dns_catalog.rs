//! The hosted DNS providers, and the config keys of each.

pub const TSIG_ALGORITHMS: &[&str] = &["hmac-sha256", "hmac-sha384", "hmac-sha512"];

pub const HOSTED: &[HostedProvider] = &[];

#[derive(Debug)]
pub struct HostedProvider {
    /// The value of `provider`.
    pub name: &'static str,
    /// Plain strings, such as `access_key_id`.
    pub options: &'static [Key],
    /// Each is given as `NAME_file`, `NAME_env` or `NAME_credential`.
    pub secrets: &'static [Key],
}

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub required: bool,
}

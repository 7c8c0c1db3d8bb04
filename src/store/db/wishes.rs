//! See `plan::issuance::wishes`.

//! See `model::issuance`.

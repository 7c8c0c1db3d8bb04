//! Setting a certificate up for the operator: `add`, `attach` and `detach`.

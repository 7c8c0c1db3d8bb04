//! Keys, certificates and the formats that hold them.

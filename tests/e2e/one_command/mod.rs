//! From a site on port 80 to HTTPS with `add`, and through its renewals.

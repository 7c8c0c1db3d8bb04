//! Something outside hangs or runs out, and costs only the certificates that need it.

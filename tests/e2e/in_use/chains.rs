//! One check of a chain, for every source and for what a server presents.

//! The solvers, through their trait.

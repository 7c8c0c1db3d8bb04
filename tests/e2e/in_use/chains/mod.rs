//! A chain is good if a path that is valid now can be built from it, wherever it comes from.

mod from_a_ca;
mod from_others;
mod given_files;
mod on_disk;
mod roots;
mod scene;
mod served;

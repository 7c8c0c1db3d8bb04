//! With no `verify` line, a service is seen in use at its own ports, and at no others.

mod harmless;
mod real_servers;
mod scene;
mod search;

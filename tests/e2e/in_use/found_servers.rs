//! A web server that names our files is found with no config.

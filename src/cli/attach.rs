pub fn print(_: &crate::web_server::Report) -> super::Exit {
    super::Exit::Success
}

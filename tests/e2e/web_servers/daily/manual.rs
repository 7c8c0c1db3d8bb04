//! The commands of `docs/web-servers.md`.

use super::printed::run_line;
use super::sites::{add_site, assert_served};
use crate::web_servers::scene::Scene;

const MANUAL: &str = include_str!("../../../../docs/web-servers.md");

with_both!(the_commands_run_in_their_order);

fn the_commands_run_in_their_order(scene @ Scene { stock, host, ca }: &Scene<'_>) {
    add_site(stock, &["example.org", "www.example.org"]);
    add_site(stock, &["blog.example.org"]);
    let original = stock.tree();
    stock.start();

    for line in shell_lines() {
        let line = line.strip_prefix("sudo ").unwrap();
        assert!(line.starts_with("certkeeper "), "{line}");
        let line = line.replace("--nginx", &format!("--{}", stock.name()));

        run_line(host, &line).expect_success();

        if line.contains("--all") {
            assert_served(scene, "example.org", "web");
            assert_served(scene, "www.example.org", "web");
            assert_served(scene, "blog.example.org", "blog.example.org");
        }
    }

    assert_eq!(ca.issued(), 3);
    // The manual ends with going back.
    stock.assert_tree(&original);
}

fn shell_lines() -> impl Iterator<Item = &'static str> {
    MANUAL
        .split("```sh\n")
        .skip(1)
        .flat_map(|rest| rest.lines().take_while(|line| *line != "```"))
}

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::draft::Direction;
use super::marks::{Edit, Kind, Mark};
use super::tree::{Node, Parse};
use super::{apache, fuzzing, marks, nginx, tree};
use crate::config::WebServer;

/// Our own markers, and the characters that mean something to a parser.
const TRICKY_TEXT: &str = concat!(
    r#"([a\u{e9} {};#'"\\$<>/\r\n=\[\]-]|x_by_lua_block \{|"#,
    r"# certkeeper (begin: a tls( inline| last)?|end|was: )\n){0,30}",
);

/// Which node to edit, and how.
type Choice = (usize, u8);

fn choices() -> impl Strategy<Value = Vec<Choice>> {
    prop::collection::vec(any::<Choice>(), 1..4)
}

fn nginx_config() -> impl Strategy<Value = String> {
    let blank = || {
        prop::sample::select(vec![
            "",
            " ",
            "\n",
            "\r\n",
            "\t",
            " # a { comment\n",
            "\n\n    ",
        ])
    };
    let arg = prop::sample::select(vec![
        "80", "\"a; b\"", "'}'", "${host}x", "a#b", "\u{e9}", "~^a\\.b$",
    ]);
    let plain = (blank(), arg, blank())
        .prop_map(|(before, arg, after)| format!("{before}key {arg};{after}"));
    let nested = plain.prop_recursive(3, 20, 4, move |inner| {
        (blank(), prop::collection::vec(inner, 0..4), blank())
            .prop_map(|(open, inside, after)| format!("block {{{open}{}}}{after}", inside.concat()))
    });
    prop::collection::vec(nested, 1..4).prop_map(|nodes| nodes.concat())
}

fn apache_config() -> impl Strategy<Value = String> {
    let lines = vec![
        "Key a",
        "\tKey \"a b\"  ",
        "Key a \\\n  b",
        "# a <comment>",
        "",
        "Key \u{e9}#",
    ];
    let nested = prop::sample::select(lines)
        .prop_map(String::from)
        .prop_recursive(3, 20, 4, |inner| {
            prop::collection::vec(inner, 0..4)
                .prop_map(|inside| format!("<Section *:80>\n{}\n</section>", inside.join("\n")))
        });
    (
        prop::collection::vec(nested, 1..5),
        any::<bool>(),
        any::<bool>(),
    )
        .prop_map(|(nodes, has_break, is_crlf)| {
            (nodes.join("\n") + if has_break { "\n" } else { "" })
                .replace('\n', if is_crlf { "\r\n" } else { "\n" })
        })
}

/// Makes one edit for each choice: it replaces a directive, or inserts at the top of a block or
/// after a node. Then undoes them all.
fn check_round_trip(
    original: &str,
    parse: Parse,
    line: &str,
    choices: &[Choice],
) -> Result<(), TestCaseError> {
    let mut text = original.to_owned();
    for (which, how) in choices {
        let root = Node::root(parse(&text, 0).unwrap());
        let mut nodes = root.descendants();
        nodes.retain(|node| node.name != "ours");
        let Some(node) = nodes.get(which % nodes.len().max(1)) else {
            continue;
        };

        let span = match (how % 3, &node.body) {
            (0, None) => node.span.clone(),
            (1, Some(body)) => body.start..body.start,
            _ => node.span.end..node.span.end,
        };
        let edit = Edit {
            file: 0,
            span,
            mark: Mark {
                owner: "web".into(),
                kind: Kind::Tls,
            },
            lines: vec![line.into()],
            indent: "  ".into(),
        };
        let edited = marks::apply(&text, &[&edit]).unwrap();

        prop_assert_eq!(
            count_ours(&edited, parse),
            count_ours(&text, parse) + 1,
            "{}",
            edited
        );
        text = edited;
    }

    prop_assert_eq!(marks::undo(&text, |_| true, |_| true), original, "{}", text);
    Ok(())
}

fn count_ours(text: &str, parse: Parse) -> usize {
    let root = Node::root(parse(text, 0).unwrap());
    root.descendants()
        .iter()
        .filter(|node| node.name == "ours")
        .count()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1500,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_makes_a_parser_panic(text in TRICKY_TEXT) {
        let _ = nginx::parse(&text, 0);
        let _ = apache::parse(&text, 0);
        marks::undo(&text, |_| true, |_| false);
    }

    #[test]
    fn edits_of_an_nginx_config_can_be_undone(text in nginx_config(), choices in choices()) {
        check_round_trip(&text, nginx::parse, "ours 1;", &choices)?;
    }

    #[test]
    fn edits_of_an_apache_config_can_be_undone(text in apache_config(), choices in choices()) {
        check_round_trip(&text, apache::parse, "Ours 1", &choices)?;
    }
}

#[test]
fn lines_that_were_added_between_ours_are_kept() {
    let text = "# certkeeper begin: web tls\nours;\ntheirs;\n\
                server {\nours;\nlocation / {\nours;\n}\n}\n# certkeeper end\nlast;\n";

    let undone = marks::undo(
        text,
        |_| true,
        |line| ["ours;", "server {", "}"].contains(&line.trim()),
    );

    assert_eq!(undone, "theirs;\n# location / {\n# ours;\n# }\nlast;\n");
}

#[test]
fn lua_may_hold_braces_in_its_strings_and_comments() {
    let text = "content_by_lua_block { t = {'}'} -- }\n s = [=[ } ]=] } next 1;";

    let names: Vec<_> = nginx::parse(text, 0)
        .unwrap()
        .into_iter()
        .map(|node| node.name)
        .collect();

    assert_eq!(names, ["content_by_lua_block", "next"]);
}

#[test]
fn a_copied_address_keeps_letters_beyond_ascii() {
    let nginx = "http { server {\nlisten 443 ssl;\nlisten unix:/run/éψ ssl;\n\
                 server_name a.test www.a.test b.test;\n} }\n";
    let apache = "Listen 443\nLoadModule ssl_module mod_ssl.so\n\
                  LoadModule alias_module mod_alias.so\n\
                  <VirtualHost éψ:443>\nServerName b.test\nServerAlias a.test www.a.test\n\
                  SSLEngine on\n</VirtualHost>\n";
    for (server, config, line) in [
        (WebServer::Nginx, nginx, "listen unix:/run/éψ ssl;"),
        (WebServer::Apache, apache, "<VirtualHost éψ:443>"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("main"), config).unwrap();
        let changes = fuzzing::attached(server, folder.path())
            .unwrap()
            .changes(Direction::Attach);
        let edited = tree::decoded(&changes[0].after);
        assert_eq!(edited.matches(line).count(), 2, "{edited}");
    }
}

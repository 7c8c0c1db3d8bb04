//! Files that are not TOML.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn the_cause_is_named() {
    refuses(
        &[ACME, "[certificate.web]\n"],
        &[
            (
                "names = [“a.test”, “b.test”] #!\n",
                "smart",
                "straight quotes",
            ),
            (
                "names\u{a0}= 'a.test' #!\n",
                "no-break space",
                "plain spaces",
            ),
            ("names = a.test #!\n", "not valid TOML", "in quotes"),
            ("names = ['a.test' #!\n\n", "not valid TOML", "close"),
            (
                "names = \"a.test #!\nissuer = 'ca'\n",
                "not valid TOML",
                "close",
            ),
            ("reuse_key = True #!\n", "not valid TOML", "lower case"),
            ("mode = 0640 #!\n", "not valid TOML", "\"0640\""),
            ("webroot = \"C:\\www\" #!\n", "not valid TOML", "backslash"),
            ("``` #!\n", "Markdown", "remove"),
            ("; note #!\n", "not valid TOML", "`#`"),
            ("<<<<<<< HEAD #!\n", "merge conflict", "finish"),
            (
                "names = 'a'\nnames = 'b' #!\n",
                "here and at /etc/ck/config.toml:5",
                "remove one",
            ),
            (
                "names = 'a'\n[certificate.web] #!\nnames = 'b'\n",
                "here and at /etc/ck/config.toml:4",
                "rename",
            ),
        ],
    );
}

#[test]
fn a_slip_in_one_section_neither_hides_nor_causes_others() {
    bad(&[
        "[issuer.ca]\ndirectory = https://ca.test #!\naccept_terms = yes #!\n",
        "[certificate.a]\nissuer = 'ca'\nnames = ['a.test' #!\n",
        "[[certificate.a.output]]\npath = '/a'\nformat = 'key'\n",
        "[certificate.b]\nnames = 'b.test'\nissuer = 'ca'\n",
        "deploy_hook = '''\n[ -f x ]\n'''\nservices = 'nope' #!\n",
    ]);
}

#[test]
fn the_state_directory_is_salvaged() {
    for text in [
        "state_dir = '/s'\n[oops #!\n",
        "what is this #!\nstate_dir = '/s'\n",
    ] {
        assert_eq!(
            bad(&[text]).state_dir.as_deref(),
            Some(Path::new("/s")),
            "{text}"
        );
    }
    assert_eq!(bad(&["state_dir = /s #!\n"]).state_dir, None);
}

#[test]
fn a_huge_section_or_file_is_refused_before_it_is_parsed() {
    let refusal = |text: &str| parse(text, Path::new("/")).unwrap_err().problems;

    let items = "1,".repeat(30 << 20);
    let problems = refusal(&format!("{ACME}[certificate.web]\nnames = [{items}]"));
    assert_eq!(problems.len(), 1);
    assert_eq!(line(&problems[0]), 5);
    says(&problems[0], "section is too large", "1000 entries");

    let keys: String = (0..1_000_000).map(|n| format!("k{n}=1\n")).collect();
    says(&refusal(&keys)[0], "section is too large", "shorten");

    let sections = "[a]\n".repeat(4_000_000);
    says(&refusal(&sections)[0], "file is too large", "conf.d");
}

#[test]
fn signs_in_strings_and_comments_do_not_count_towards_the_size() {
    let signs = ",".repeat(limits::SECTION_TOKENS + 1);
    good(&[
        LOCAL,
        WEB,
        &format!("# {signs}\ndeploy_hook = 'echo {signs}'"),
    ]);
}

#[test]
fn only_the_first_mistakes_of_a_file_are_shown() {
    let mistakes: [fn(usize) -> String; 4] = [
        |n| format!("k{n} = 1\n"),
        |n| format!("k{n} = oops\n"),
        |n| format!("[certificate.c{n}]\nnames = 'a.test'\nk = 1\n"),
        |n| format!("[certificate.c{n}\n"),
    ];
    for mistake in mistakes {
        let text = ACME.to_owned() + &(0..5000).map(mistake).collect::<String>();
        let problems = parse(&text, Path::new("/")).unwrap_err().problems;
        assert_eq!(problems.len(), limits::MISTAKES + 1);
        says(
            &problems[limits::MISTAKES],
            "first 200 mistakes",
            "check it again",
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1500,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mangled_config_is_read_or_explained(edits in prop::collection::vec(edit(), 1..4)) {
        let text = mangled_config(edits);

        match parse(&text, Path::new("/")) {
            Ok(config) => prop_assert_eq!(config.certificates.len(), count_certificates(&text)),
            Err(rejected) => {
                let all_have_a_line = rejected.problems.iter().all(|problem| line(problem) > 0);
                prop_assert!(all_have_a_line, "{rejected}");
            }
        }
    }
}

#[derive(Debug)]
struct Edit {
    start: usize,
    removed: usize,
    inserted: String,
}

fn edit() -> impl Strategy<Value = Edit> {
    let parts = (0..330_usize, 0..6_usize, "[\\[\\]{}'\"=.,#\n\r é“a0]{0,3}");
    parts.prop_map(|(start, removed, inserted)| Edit {
        start,
        removed,
        inserted,
    })
}

fn mangled_config(edits: Vec<Edit>) -> String {
    let parts = [
        "state_dir = 's'\n",
        ACME,
        DNS,
        WEB,
        "template = 't'\n[[certificate.web.output]]\npath = '/o'\nformat = 'key'\n",
        "[template.t]\nwebroots = { 'web.test' = '/{name}' }\nverify = ['a:1', 'b']\n",
    ];

    let mut text: Vec<char> = parts.concat().chars().collect();
    for edit in edits {
        let start = edit.start.min(text.len());
        let end = (edit.start + edit.removed).min(text.len());
        text.splice(start..end, edit.inserted.chars());
    }
    String::from_iter(text)
}

fn count_certificates(text: &str) -> usize {
    let table: toml::Table = text.parse().unwrap();
    match table.get("certificate") {
        Some(sections) => sections.as_table().unwrap().len(),
        None => 0,
    }
}

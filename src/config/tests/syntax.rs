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
        "[certificate.b]\nnames = 'b.test'\nissuer = 'ca'\ndeploy_hook = '''\n[ -f x ]\n'''\nservices = 'nope' #!\n",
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
    let refusal = |text: String| parse(&text, Path::new("/")).unwrap_err().problems;
    let list = refusal(format!(
        "{ACME}[certificate.web]\nnames = [{}]",
        "1,".repeat(30 << 20)
    ));
    assert_eq!((list.len(), line(&list[0])), (1, 5));
    says(&list[0], "section is too large", "1000 entries");
    says(
        &refusal((0..1_000_000).map(|n| format!("k{n}=1\n")).collect())[0],
        "section is too large",
        "shorten",
    );
    says(
        &refusal("[a]\n".repeat(4_000_000))[0],
        "file is too large",
        "conf.d",
    );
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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_config_is_read_or_explained(
        edits in prop::collection::vec((0..330usize, 0..6usize, "[\\[\\]{}'\"=.,#\n\r é“a0]{0,3}"), 1..4),
    ) {
        let tail = "template = 't'\n[[certificate.web.output]]\npath = '/o'\nformat = 'key'\n\
            [template.t]\nwebroots = { 'web.test' = '/{name}' }\nverify = ['a:1', 'b']\n";
        let mut text: Vec<char> = ["state_dir = 's'\n", ACME, DNS, WEB, tail].concat().chars().collect();
        for (at, removed, inserted) in edits {
            text.splice(at.min(text.len())..(at + removed).min(text.len()), inserted.chars());
        }
        let text = String::from_iter(text);
        match parse(&text, Path::new("/")) {
            Ok(config) => {
                let table: toml::Table = text.parse().unwrap();
                let declared = table.get("certificate").map_or(0, |all| all.as_table().unwrap().len());
                prop_assert_eq!(config.certificates.len(), declared);
            }
            Err(rejected) => prop_assert!(rejected.problems.iter().all(|problem| line(problem) > 0), "{rejected}"),
        }
    }
}

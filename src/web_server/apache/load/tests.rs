use std::{fs, ptr};

use super::*;

/// The main file is the first.
fn load_with(files: &[(&str, &str)], startup: &Startup) -> Result<LoadedConfig, Problem> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    load(&folder.path().join(files[0].0), &Overlay::new(), startup)
}

fn loaded(files: &[(&str, &str)]) -> LoadedConfig {
    load_with(files, &Startup::default()).unwrap()
}

/// The arguments of each `Key` directive, joined by `|`.
fn keys(config: &LoadedConfig) -> Vec<String> {
    let nodes = config.root.all("key");
    nodes.map(|node| node.args.join("|")).collect()
}

#[test]
fn sites_share_a_list_unless_a_variable_makes_it_differ() {
    let main = r"
        Define V one
        Include site
        Include site
        Define V two
        Include site
    ";
    let site = "<VirtualHost *>\nInclude list\nInclude varying\n</VirtualHost>";
    let list = "<IfModule !absent>\nRequire not ip 192.0.2.1\n</IfModule>";

    let config = loaded(&[
        ("main", main),
        ("site", site),
        ("list", list),
        ("varying", "Key ${V}"),
    ]);

    let hosts: Vec<_> = config.root.all("virtualhost").collect();
    let rule = |site: usize| hosts[site].all("require").next().unwrap();
    let key = |site: usize| hosts[site].all("key").next().unwrap();
    assert!(ptr::eq(rule(0), rule(2)));
    assert!(ptr::eq(key(0), key(1)));
    assert_eq!([key(1).arg(0), key(2).arg(0)], ["one", "two"]);
    assert_eq!(config.files.sources[rule(0).file].times_included, 3);
}

#[test]
fn arguments_are_put_in_as_text() {
    let main = r#"
        <Macro Site $a $ab ${c} @d $line>
            Key $a-$ab ${c} @d ${LATE}
            $line
        </Macro>
        Define LATE late
        use site $ab 2 "3 4" "5 \"6" "Key whole"
    "#;

    let config = loaded(&[("main", main)]);

    assert_eq!(keys(&config), ["$ab-2|3|4|5 \"6|late", "whole"]);
}

#[test]
fn only_the_body_of_a_macro_with_parameters_is_expanded() {
    let macros = r"
        <Macro Plain>
            Key plain
        </Macro>
        <Macro Site $name>
            <VirtualHost $name:80>
                Key own
                Use Plain
                Include other
            </VirtualHost>
        </Macro>
    ";
    let main = "Include macros\nUse Site a\nUse Site b";

    let config = loaded(&[("main", main), ("macros", macros), ("other", "Key $name")]);

    let host = &config.root.children[2].children[0];
    assert!(config.root.children[2].is_include());
    assert!(host.is_expanded);
    assert_eq!(host.args, ["b:80"]);
    assert!(config.files.text_of(host).starts_with("<VirtualHost $name"));

    let nodes: Vec<_> = host.all("key").collect();
    let found: Vec<_> = nodes
        .iter()
        .map(|key| (key.arg(0), key.is_expanded))
        .collect();
    assert_eq!(found, [("own", true), ("plain", false), ("$name", false)]);
    assert!(nodes.iter().all(|key| config.files.is_shared(key)));
    assert!(
        config
            .root
            .all("macro")
            .all(|node| node.children.is_empty())
    );
}

#[test]
fn a_macro_may_define_another_until_that_is_undefined() {
    let main = r"
        <Macro Outer $name>
            <Macro $name $value>
                Key $name $value
            </Macro>
        </Macro>
        Use Outer Inner
        Use Inner 1
        Use Inner too many
        UndefMacro INNER
        Use Inner 2
    ";

    assert_eq!(keys(&loaded(&[("main", main)])), ["Inner|1"]);
}

#[test]
fn a_macro_that_uses_itself_is_refused() {
    let main = "<Macro Loop $a>\nUse Loop $a$a\nUse Loop $a$a\n</Macro>\nUse Loop x";

    let problem = load_with(&[("main", main)], &Startup::default())
        .err()
        .unwrap();

    assert!(problem.to_string().contains("too deeply"), "{problem}");
}

#[test]
fn a_define_is_no_variable_and_a_variable_no_define() {
    let main = r"
        Define BARE
        Key ${NAMES} ${BARE} ${TLS}
        <IfDefine NAMES>
            Key wrong
        </IfDefine>
        <IfDefine TLS>
            Key tls
        </IfDefine>
    ";
    let envvars = "export NAMES='a b'\nexport APACHE_ARGUMENTS=-DTLS";
    let files = [("main", main), ("envvars", envvars)];

    let stopped = loaded(&files);
    assert_eq!(keys(&stopped), ["a|b|${BARE}|${TLS}", "tls"]);
    assert!(
        stopped
            .files
            .watched
            .iter()
            .any(|path| path.ends_with("envvars"))
    );

    // A reload keeps what the server was started with.
    let startup = Startup {
        is_observed: true,
        environment: vec![("NAMES".into(), "c".into())],
        ..Startup::default()
    };
    let running = load_with(&files, &startup).unwrap();
    assert_eq!(keys(&running), ["c|${BARE}|${TLS}"]);
}

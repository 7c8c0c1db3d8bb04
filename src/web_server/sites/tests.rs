use super::*;
use crate::web_server::tree::Overlay;
use crate::web_server::{apache, nginx};

/// A site on port 80 for each of these names.
fn layout_with(server: WebServer, names: &[&str]) -> Layout {
    let site = |name: &&str| match server {
        WebServer::Nginx => format!("server {{ listen 80; server_name {name}; }}\n"),
        WebServer::Apache => format!("<VirtualHost *:80>\nServerAlias {name}\n</VirtualHost>\n"),
    };
    let sites: String = names.iter().map(site).collect();

    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("main.conf");
    let overlay = Overlay::new();
    let layout = match server {
        WebServer::Nginx => {
            std::fs::write(&main, format!("http {{ {sites} }}")).unwrap();
            nginx::read(&main, &overlay)
        }
        WebServer::Apache => {
            std::fs::write(&main, format!("Listen 80\n{sites}")).unwrap();
            apache::read(&main, &overlay, &apache::Startup::default())
        }
    };
    layout.unwrap()
}

#[test]
fn a_name_finds_every_kind_of_pattern() {
    let nginx = [
        "*.a.test",
        "*.b.a.test",
        ".c.test",
        "mail.*",
        r"~^w\d\.d\.test$",
    ];
    let apache = ["*x.a.test", "w?.*.test", "*.b.te?t", "*.c.test"];
    let cases = [
        (WebServer::Nginx, "www.a.test", Some("*.a.test")),
        (WebServer::Nginx, "x.y.b.a.test", Some("*.b.a.test")),
        (WebServer::Nginx, "*.a.test", Some("*.a.test")),
        (WebServer::Nginx, "www.c.test", Some("*.c.test")),
        (WebServer::Nginx, "mail.e.test", Some("mail.*")),
        (WebServer::Nginx, "w1.d.test", Some(nginx[4])),
        (WebServer::Nginx, "a.test", None),
        (WebServer::Apache, "box.a.test", Some("*x.a.test")),
        (WebServer::Apache, "w1.e.test", Some("w?.*.test")),
        (WebServer::Apache, "www.b.text", Some("*.b.te?t")),
        (WebServer::Apache, "a.b.c.test", Some("*.c.test")),
        (WebServer::Apache, "www.a.test", None),
    ];

    for (server, name, expected) in cases {
        let layout = match server {
            WebServer::Nginx => layout_with(server, &nginx),
            WebServer::Apache => layout_with(server, &apache),
        };
        let servings = layout.named(&name.parse().unwrap()).unwrap();
        let site = servings.first().map(|serving| &layout.sites[serving.site]);
        let pattern = site.and_then(|site| site.names.last());
        assert_eq!(pattern.map(|found| &*found.text), expected, "{name}");
    }
}

#[test]
fn the_names_under_a_parent_are_one_label_longer() {
    let names = ["b.a.test", "a.test", "c.b.a.test", "*.a.test", "b.ba.test"];
    let layout = layout_with(WebServer::Nginx, &names);

    let under = layout.names_under("a.test").map(Identifier::to_string);
    assert_eq!(Vec::from_iter(under), ["*.a.test", "b.a.test"]);
}

//! The modules that our lines need. One is loaded only if that wakes no line of the operator's.

use super::load::module_name;
use crate::model::Problem;
use crate::web_server::editor::{Editor, INDENT, enclosed, indented, path_text};
use crate::web_server::sites::Layout;
use crate::web_server::tree::Node;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Module {
    Ssl,
    Rewrite,
    Macro,
    Http2,
}

/// Where a module is loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    /// Debian's `Listen 443` follows, and depends on mod_ssl.
    WithOthers,
    BeforeSites,
}

impl Module {
    fn name(self) -> &'static str {
        match self {
            Self::Ssl => "ssl",
            Self::Rewrite => "rewrite",
            Self::Macro => "macro",
            Self::Http2 => "http2",
        }
    }

    pub fn is_loaded(self, layout: &Layout) -> bool {
        has_module(layout, self.name())
    }

    /// Whether the node does something only once the module is loaded.
    fn wakes(self, node: &Node) -> bool {
        if node.name == "ifmodule" {
            return module_name(node.arg(0).trim_start_matches('!')) == self.name();
        }

        match self {
            Self::Ssl => false,
            Self::Macro => node.name == "macro",
            Self::Http2 => node.name == "protocols",
            // We do not read `.htaccess` files, and most have such rules.
            Self::Rewrite => {
                let allows_htaccess = node.name.starts_with("allowoverride")
                    && !node.arg(0).eq_ignore_ascii_case("none");
                allows_htaccess || node.name.starts_with("rewrite")
            }
        }
    }

    fn count_users(self, layout: &Layout) -> usize {
        let is_user = |node: &&Node| self.wakes(node) && layout.files.region_of(node).is_none();
        layout
            .root
            .distinct_descendants()
            .into_iter()
            .filter(is_user)
            .count()
    }

    /// `None` if it is not installed.
    fn load_lines(self, layout: &Layout) -> Option<Vec<String>> {
        let name = self.name();
        if layout
            .folder
            .join(format!("mods-available/{name}.load"))
            .exists()
        {
            let mut files = vec![format!("{name}.load")];
            if self == Self::Ssl {
                files.push("ssl.conf".into());
                if !has_module(layout, "socache_shmcb") {
                    files.insert(0, "socache_shmcb.load".into());
                }
            }
            let includes = files
                .iter()
                .map(|file| format!("Include mods-available/{file}"));
            return Some(includes.collect());
        }

        let other = layout.root.all("loadmodule").next()?;
        let library = layout
            .folder
            .join(other.arg(1))
            .with_file_name(format!("mod_{name}.so"));
        let line = format!("LoadModule {name}_module \"{}\"", path_text(&library));
        library.exists().then(|| vec![line])
    }
}

/// Loads a module that we can do without, if that is harmless.
pub(super) fn load_if_harmless(editor: &mut Editor<'_>, module: Module) {
    let layout = editor.layout;
    // mod_http2 does not work under prefork.
    let is_useless = module == Module::Http2 && has_module(layout, "mpm_prefork");
    if module.is_loaded(layout) || is_useless || module.count_users(layout) > 0 {
        return;
    }
    if let Some(lines) = module.load_lines(layout) {
        insert(editor, module, &lines, Position::WithOthers);
    }
}

pub(super) fn load_ssl(editor: &mut Editor<'_>, position: Position) {
    if Module::Ssl.is_loaded(editor.layout) {
        return;
    }

    match Module::Ssl.load_lines(editor.layout) {
        Some(lines) => insert(editor, Module::Ssl, &lines, position),
        None => {
            let fix = "install it (on RHEL: dnf install mod_ssl)";
            editor.refuse(Problem::new("Apache has no mod_ssl").with_fix(fix));
        }
    }
}

fn insert(editor: &mut Editor<'_>, module: Module, lines: &[String], position: Position) {
    let opening = format!("<IfModule !{}_module>", module.name());
    let lines = enclosed(&opening, indented(INDENT, lines), "</IfModule>");

    let is = |node: &Node, name: &str| node.name == name || (node.is_transparent && node.has(name));
    let nodes = &editor.layout.root.children;
    let first_site = nodes.iter().position(|node| is(node, "virtualhost"));
    let before_sites = &nodes[..first_site.unwrap_or(nodes.len())];
    let last_module = before_sites.iter().rfind(|node| is(node, "loadmodule"));

    editor.shared(|editor| match (last_module, first_site) {
        (Some(node), _) if position == Position::WithOthers => editor.after(node, lines),
        (_, Some(site)) => editor.before(&nodes[site], lines),
        _ => editor.at_end_of_main_file(lines),
    });
}

/// The operator's lines that work only through a module which we may have loaded.
pub(in crate::web_server) fn count_module_users(layout: &Layout) -> usize {
    let modules = [Module::Rewrite, Module::Macro, Module::Http2].into_iter();
    let loaded = modules.filter(|module| module.is_loaded(layout));
    loaded.map(|module| module.count_users(layout)).sum()
}

pub(super) fn has_module(layout: &Layout, module: &str) -> bool {
    let mut loads = layout.root.all("loadmodule");
    loads.any(|node| module_name(node.arg(0)) == module)
}

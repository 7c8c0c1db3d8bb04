//! Makes Apache's config for a seed.

use std::fs;

use fastrand::Rng;

use super::apache_parts::CATALOG;
use super::case::{
    Case, EXTRA_PORT, NEIGHBOUR_PAIR, Neighbour, OLD_PAIR, Part, SHOP, block, one_in,
};
use crate::web_servers::stock::Stock;

const BACKEND: &str = r"
Listen 127.0.0.1:8081
<VirtualHost 127.0.0.1:8081>
    DocumentRoot /var/www/backend
    FallbackResource /index.html
</VirtualHost>
";

const CLOSED_MACRO: &str = r"
<Macro Closed $path>
    <Location $path>
        Require all denied
    </Location>
</Macro>
";

/// One child is enough, but a proxied request takes two of its threads.
const SMALL_MPM: &str = r"
StartServers 1
ServerLimit 8
ThreadLimit 32
ThreadsPerChild 32
MinSpareThreads 1
MaxSpareThreads 128
MaxRequestWorkers 128
";

/// The modules that a config with this text needs. mod_rewrite and mod_ssl may also be idle.
const NEEDED_MODULES: [(&str, &[&str]); 4] = [
    ("ProxyPass", &["proxy", "proxy_http"]),
    ("Header ", &["headers"]),
    ("VirtualDocumentRoot", &["vhost_alias"]),
    ("Use ", &["macro"]),
];

/// Changes what all seeds have in common.
pub fn prepare(stock: &Stock) {
    stock.write("mods-available/mpm_event.conf", SMALL_MPM);
}

pub fn generate(stock: &Stock, seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed);
    let has_rewrite = rng.bool();
    let is_usable = |part: &Part| {
        if has_rewrite {
            !part.text.contains("<IfModule mod_rewrite.c>")
        } else {
            !part.text.starts_with("RewriteEngine")
        }
    };
    let mut case = Case::choose(seed, &mut rng, &CATALOG, is_usable);
    // `*` stands for both families.
    case.has_ipv6 |= !case.has_specific_addresses;

    let mut written = write_sites(stock, &case, &mut rng);
    written += &case.local_text();
    if written.contains("ProxyPass") {
        stock.write("conf-enabled/backend.conf", BACKEND);
    }
    if written.contains("Use Closed") {
        stock.write("conf-enabled/macros.conf", CLOSED_MACRO);
    }

    for (text, modules) in NEEDED_MODULES {
        if written.contains(text) {
            stock.enable_modules(modules);
        }
    }
    if written.contains("SSLEngine") || one_in(&mut rng, 3) {
        stock.enable_modules(&["ssl", "socache_shmcb"]);
    }
    if has_rewrite {
        stock.enable_modules(&["rewrite"]);
    }
    case
}

/// Returns the text of all sites.
fn write_sites(stock: &Stock, case: &Case, rng: &mut Rng) -> String {
    if !case.has_stock_site {
        fs::remove_file(stock.path("sites-enabled/000-default.conf")).unwrap();
    }
    if case.has_extra_port {
        stock.write("conf-enabled/port.conf", format!("Listen {EXTRA_PORT}\n"));
    }

    let mut local = case.local_text();
    if case.has_include {
        stock.write("includes/site.conf", &local);
        local = "Include includes/site.conf".to_owned();
    }
    let site = site_text(case, &local);
    let mut written = match rng.u8(..6) {
        0 | 1 if case.is_hostile => as_macro(&site, "Site", SHOP),
        2 => with_defines(&site),
        3 => with_defines(&site) + "UnDefine site_name\nUnDefine site_folder\n",
        4 => block("<IfDefine !MAINTENANCE>", &[&site], "</IfDefine>"),
        _ => site,
    };
    stock.add_site(case.file, &written);

    for neighbour in &case.neighbours {
        let mut text = neighbour_text(case, neighbour);
        if one_in(rng, 5) {
            let label = neighbour.label;
            text = as_macro(&text, label, &format!("{label}.test"));
        }
        stock.add_site(neighbour.file, &text);
        written += &text;
    }
    written
}

fn site_text(case: &Case, local: &str) -> String {
    let families = if case.has_ipv6 { 2 } else { 1 };
    let mut plain = addresses(case, families, 80);
    if case.has_extra_port {
        plain = format!("{plain} {}", addresses(case, families, EXTRA_PORT));
    }

    let names = case.names.text;
    let redirect = case.own_redirect_text();
    let whole_site = case.whole_site.text;
    if !case.has_tls {
        return virtual_host(&plain, &[names, local, redirect, whole_site]);
    }

    let http = match case.own_redirect {
        Some(_) => virtual_host(&plain, &[names, redirect]),
        None => virtual_host(&plain, &[names, local, whole_site]),
    };
    let secure = addresses(case, families, 443);
    http + &virtual_host(&secure, &[names, &tls_lines(OLD_PAIR), local, whole_site])
}

fn neighbour_text(case: &Case, neighbour: &Neighbour) -> String {
    let label = neighbour.label;
    let names = format!("ServerName {label}.test\nDocumentRoot /var/www/{label}");

    let mut text = virtual_host(&addresses(case, 2, 80), &[&names]);
    if neighbour.has_tls {
        let tls = tls_lines(NEIGHBOUR_PAIR);
        text += &virtual_host(&addresses(case, 2, 443), &[&names, &tls]);
    }
    text
}

fn addresses(case: &Case, families: usize, port: u16) -> String {
    if !case.has_specific_addresses {
        return format!("*:{port}");
    }
    [format!("127.0.0.1:{port}"), format!("[::1]:{port}")][..families].join(" ")
}

fn tls_lines(pair: &str) -> String {
    format!("SSLEngine on\nSSLCertificateFile {pair}.pem\nSSLCertificateKeyFile {pair}.key")
}

fn virtual_host(addresses: &str, texts: &[&str]) -> String {
    let opening = format!("<VirtualHost {addresses}>");
    block(&opening, texts, "</VirtualHost>")
}

fn with_defines(site: &str) -> String {
    let site = site
        .replace(SHOP, "${site_name}")
        .replace("/var/www/shop", "${site_folder}");
    format!("Define site_name {SHOP}\nDefine site_folder /var/www/shop\n{site}")
}

fn as_macro(site: &str, name: &str, domain: &str) -> String {
    let opening = format!("<Macro {name} $domain>");
    let definition = block(&opening, &[&site.replace(domain, "$domain")], "</Macro>");
    format!("{definition}Use {name} {domain}\n")
}

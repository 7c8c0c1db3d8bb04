//! DNS updates by RFC 2136, and the TSIG keys that sign them.

use std::net::Ipv6Addr;
use std::path::Path;

use crate::config::dns_catalog::TSIG_ALGORITHMS;
use crate::import::clients::disk;
use crate::import::tree::Dns;
use crate::model::Problem;
use crate::model::text::one_line;

pub struct TsigKey {
    pub name: String,
    pub algorithm: String,
    pub secret: String,
}

pub fn rfc2136(
    server: Option<String>,
    port: Option<String>,
    key: Option<TsigKey>,
) -> Result<Dns, Problem> {
    let Some(server) = server else {
        return Err(Problem::new("no server was found for the DNS updates"));
    };
    if server.contains([',', ' ']) {
        return Err(Problem::new(
            "the DNS updates went to several servers, and certkeeper sends them to one",
        ));
    }

    let address = match port {
        Some(port) if server.parse::<Ipv6Addr>().is_ok() => format!("[{server}]:{port}"),
        Some(port) => format!("{server}:{port}"),
        None => server,
    };
    let mut dns = Dns::new("rfc2136");
    dns.set("server", address);

    if let Some(key) = key {
        let algorithm = key.algorithm.trim_end_matches('.').to_ascii_lowercase();
        if !TSIG_ALGORITHMS.contains(&algorithm.as_str()) {
            return Err(Problem::new(format!(
                "the TSIG key uses {}, and certkeeper needs hmac-sha256 or stronger",
                one_line(&algorithm, 40)
            )));
        }
        dns.set("tsig.name", key.name);
        dns.set("tsig.algorithm", algorithm);
        dns.secrets.push(("tsig.secret".into(), key.secret));
    }
    Ok(dns)
}

impl TsigKey {
    /// `None` unless both the name and the secret are given.
    pub fn from_parts(
        name: Option<String>,
        secret: Option<String>,
        algorithm: String,
    ) -> Option<Self> {
        Some(Self {
            name: name?,
            algorithm,
            secret: secret?,
        })
    }

    /// Reads a file as `tsig-keygen` writes it.
    pub fn read(path: &Path) -> Result<Self, Problem> {
        let text = disk::text(path)?;
        let words: Vec<_> = text
            .lines()
            .filter(|line| !line.trim_start().starts_with(['#', '/']))
            .flat_map(|line| line.split([' ', '\t', '"', ';', '{', '}']))
            .filter(|word| !word.is_empty())
            .collect();

        match words[..] {
            ["key", name, "algorithm", algorithm, "secret", secret, ..]
            | ["key", name, "secret", secret, "algorithm", algorithm, ..] => Ok(Self {
                name: name.into(),
                algorithm: algorithm.into(),
                secret: secret.into(),
            }),
            _ => Err(Problem::new(format!(
                "{} is not a TSIG key as `tsig-keygen` writes one",
                path.display()
            ))),
        }
    }
}

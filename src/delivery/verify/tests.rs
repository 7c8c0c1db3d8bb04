use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;
use crate::config::Protocol;
use crate::delivery::output::Material;
use crate::delivery::test_servers::{PATIENCE, Server, listen, material, write_combined};
use crate::model::KeyType::{EcdsaP256, Rsa2048};
use crate::model::Problem;
use crate::pki::tests::{DAY, request, sh};

async fn ask(target: &VerifyTarget, material: &Material) -> Result<Leaf, Problem> {
    let leaf = material.chain.leaf();
    served(target, &leaf.names, leaf.key_type.unwrap(), PATIENCE).await
}

/// Says each line, and waits for one after all but the last. Then it speaks TLS, if it has a certificate.
fn scripted(protocol: Protocol, lines: &[&str], tls: Option<&Material>) -> VerifyTarget {
    let (listener, target) = listen(protocol);
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let lines: Vec<String> = lines.iter().map(|line| line.to_string()).collect();
    let acceptor = tls.map(|material| {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(
            material.key.pkcs8_der().to_vec().into(),
        ));
        let pair = CertifiedKey::new(vec![material.chain.leaf().der.clone().into()], key.unwrap());
        let config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let config = config
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        tokio_rustls::TlsAcceptor::from(Arc::new(config))
    });
    tokio::spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            for (index, line) in lines.iter().enumerate() {
                if index > 0 {
                    let _ = stream.read_line(&mut String::new()).await;
                }
                let _ = stream.write_all(line.as_bytes()).await;
            }
            match &acceptor {
                Some(acceptor) => drop(acceptor.accept(stream).await),
                None => drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await),
            }
        }
    });
    target
}

#[test]
fn the_server_name_is_one_that_the_certificate_covers() {
    for (host, names, expected) in [
        (
            "Mail.example.org",
            &["example.org", "*.example.org"][..],
            "mail.example.org",
        ),
        (
            "a.b.example.org",
            &["*.example.org", "example.org"],
            "example.org",
        ),
        (
            "192.0.2.1",
            &["192.0.2.1", "*.example.org"],
            "certkeeper-probe.example.org",
        ),
        ("localhost", &["192.0.2.1"], "0.0.0.0"),
    ] {
        assert_eq!(server_name(host, &request(names).names).to_str(), expected);
    }
}

#[tokio::test]
async fn nginx_shows_the_certificate_for_each_name_and_key_type() {
    let folder = tempfile::tempdir().unwrap();
    let materials = [
        material(&["127.0.0.1"], EcdsaP256),
        material(&["*.example.org"], EcdsaP256),
        material(&["twin.example.org"], EcdsaP256),
        material(&["twin.example.org"], Rsa2048),
    ];
    for (index, material) in materials.iter().enumerate() {
        write_combined(&folder.path().join(index.to_string()), material);
    }
    let pair = |index| format!("ssl_certificate {index}; ssl_certificate_key {index};");
    let sites = [
        ("_", pair(0)),
        ("*.example.org", pair(1)),
        ("twin.example.org", pair(2) + &pair(3)),
    ];
    let sites = sites
        .map(|(name, pairs)| format!("server {{ listen LISTEN ssl; server_name {name}; {pairs} }}"))
        .concat();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let nginx = Server::nginx(folder.path(), &format!("ssl_protocols {version}; {sites}"));
        for material in &materials {
            assert_eq!(
                ask(&nginx.target, material).await.as_ref(),
                Ok(material.chain.leaf()),
                "{version}"
            );
        }
        let wildcard = materials[1].chain.leaf();
        assert_eq!(
            served(&nginx.target, &wildcard.names, Rsa2048, PATIENCE)
                .await
                .as_ref(),
            Ok(wildcard)
        );
    }
}

#[tokio::test]
async fn haproxy_shows_its_certificate_before_it_demands_ours() {
    let folder = tempfile::tempdir().unwrap();
    let twins = [EcdsaP256, Rsa2048].map(|key_type| material(&["example.org"], key_type));
    write_combined(&folder.path().join("ecdsa.pem"), &twins[0]);
    write_combined(&folder.path().join("rsa.pem"), &twins[1]);
    std::fs::write(folder.path().join("ca.pem"), twins[0].chain.chain_pem()).unwrap();
    for version in ["force-tlsv12", "force-tlsv13"] {
        let bind =
            format!("ssl crt rsa.pem crt ecdsa.pem ca-file ca.pem verify required {version}");
        let haproxy = Server::haproxy(folder.path(), &bind);
        for twin in &twins {
            assert_eq!(
                ask(&haproxy.target, twin).await.as_ref(),
                Ok(twin.chain.leaf()),
                "{version}"
            );
        }
    }
}

#[tokio::test]
async fn an_expired_or_version_1_certificate_is_reported_as_it_is() {
    let (key, chain) =
        crate::pki::placeholder(&request(&["example.org"]), crate::os::now() - 999 * DAY).unwrap();
    let expired = Material {
        key,
        chain,
        trust: None,
        alias: String::new(),
    };
    let folder = tempfile::tempdir().unwrap();
    write_combined(&folder.path().join("key"), &expired);
    let version_1 = sh(
        folder.path(),
        "openssl req -new -key key -subj /CN=old | openssl x509 -req -key key",
    );
    let old = Material {
        chain: crate::pki::Chain::from_pem(version_1.as_bytes()).unwrap(),
        ..expired.clone()
    };
    for material in [expired, old] {
        let target = scripted(Protocol::Tls, &[], Some(&material));
        assert_eq!(
            ask(&target, &material).await.as_ref(),
            Ok(material.chain.leaf())
        );
    }
}

#[tokio::test]
async fn a_certificate_served_with_the_wrong_key_does_not_count() {
    let [right, other] = [(); 2].map(|()| material(&["example.org"], EcdsaP256));
    let target = scripted(
        Protocol::Tls,
        &[],
        Some(&Material {
            key: other.key,
            ..right.clone()
        }),
    );
    assert!(
        ask(&target, &right)
            .await
            .unwrap_err()
            .to_string()
            .contains("signature does not fit")
    );
}

#[tokio::test]
async fn starttls_reads_replies_of_several_lines() {
    let material = material(&["mail.example.org"], EcdsaP256);
    for (protocol, lines) in [
        (
            Protocol::Smtp,
            &[
                "220-mail\r\n220 ready\r\n",
                "250-mail\r\n250-STARTTLS\r\n250\r\n",
                "220 go\r\n",
            ][..],
        ),
        (
            Protocol::Imap,
            &["* OK ready\r\n", "* CAPABILITY IMAP4rev2\r\na OK go\r\n"],
        ),
    ] {
        let target = scripted(protocol, lines, Some(&material));
        assert_eq!(
            ask(&target, &material).await.as_ref(),
            Ok(material.chain.leaf())
        );
    }
}

#[tokio::test]
async fn a_failure_names_the_address_and_the_cause() {
    let endless = "220-and more\r\n".repeat(10_000);
    for (protocol, lines, cause) in [
        (Protocol::Tls, &["220 mail ready\r\n"][..], "smtp://"),
        (
            Protocol::Smtp,
            &["220 x\r\n", "250 x\r\n", "454 no \x1bTLS\r\n"],
            "454 no \\u{1b}TLS",
        ),
        (Protocol::Smtp, &[endless.as_str()], "limit"),
        (
            Protocol::Imap,
            &["* OK\r\n", "a BAD unknown\r\n"],
            "turn TLS on",
        ),
        (Protocol::Postgres, &["N"], "ssl = on"),
    ] {
        let target = scripted(protocol, lines, None);
        let error = served(&target, &[], EcdsaP256, PATIENCE).await.unwrap_err();
        assert!(
            error.to_string().contains(&target.to_string()) && error.to_string().contains(cause),
            "{error}"
        );
    }
    let (_silent, target) = listen(Protocol::Tls);
    assert!(
        served(&target, &[], EcdsaP256, Duration::from_millis(100))
            .await
            .unwrap_err()
            .to_string()
            .contains("within")
    );
}

use std::fs;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{HandshakeKind, NamedGroup, ServerConfig};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::delivery::output::Material;
use crate::delivery::test_support::{PATIENCE, material};
use crate::model::KeyType::{EcdsaP256, Rsa2048};
use crate::os;
use crate::pki::tests::{DAY, request, sh};
use crate::pki::{self, Chain};
use crate::plan::delivery::search::{Expected, OwnPort, Spoken};

async fn listen(protocol: Protocol) -> (TcpListener, VerifyTarget) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (
        listener,
        VerifyTarget::new(protocol, "127.0.0.1".into(), port),
    )
}

/// A server that says each line, and waits for one after all but the last. Then it speaks TLS, if
/// it has a certificate.
async fn scripted(protocol: Protocol, lines: &[&str], tls: Option<&Material>) -> VerifyTarget {
    let (listener, target) = listen(protocol).await;
    let lines: Vec<String> = lines.iter().map(ToString::to_string).collect();
    let acceptor = tls.map(acceptor);

    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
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

/// It does not check that the key fits the certificate.
fn acceptor(material: &Material) -> TlsAcceptor {
    acceptor_with(material, default_provider())
}

fn acceptor_with(material: &Material, provider: CryptoProvider) -> TlsAcceptor {
    let key = material.key.as_ref().unwrap().pkcs8_der().to_vec();
    let key = provider
        .key_provider
        .load_private_key(PrivateKeyDer::Pkcs8(key.into()));
    let pair = CertifiedKey::new(vec![material.chain.leaf().der.clone().into()], key.unwrap());

    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    TlsAcceptor::from(Arc::new(config))
}

async fn assert_serves(target: &VerifyTarget, material: &Material, asked_for: KeyType) {
    let leaf = material.chain.leaf();
    let presented = presented(target, &leaf.names, asked_for, PATIENCE).await;
    assert_eq!(&presented.unwrap().leaf, leaf);
}

async fn error_at(target: &VerifyTarget, timeout: Duration) -> String {
    let result = presented(target, &[], EcdsaP256, timeout).await;
    result.unwrap_err().to_string()
}

#[test]
fn the_server_name_is_one_that_the_certificate_covers() {
    let wildcard = "*.example.org";
    for (host, names, expected) in [
        (
            "Mail.example.org",
            &["example.org", wildcard][..],
            "mail.example.org",
        ),
        ("a.b.example.org", &[wildcard, "example.org"], "example.org"),
        (
            "192.0.2.1",
            &["192.0.2.1", wildcard],
            "certkeeper-probe.example.org",
        ),
        ("localhost", &["192.0.2.1"], "0.0.0.0"),
    ] {
        assert_eq!(server_name(host, &request(names).names).to_str(), expected);
    }
}

#[tokio::test]
async fn a_server_with_only_the_other_type_of_key_shows_that_one() {
    let material = material(&["example.org"], EcdsaP256);
    let target = scripted(Protocol::Tls, &[], Some(&material)).await;
    assert_serves(&target, &material, Rsa2048).await;
}

#[tokio::test]
async fn the_usual_key_exchanges_take_one_round_trip_and_the_others_still_work() {
    let material = material(&["example.org"], EcdsaP256);
    for (only, expected) in [
        (NamedGroup::X25519MLKEM768, HandshakeKind::Full),
        (NamedGroup::X25519, HandshakeKind::Full),
        (
            NamedGroup::secp256r1,
            HandshakeKind::FullWithHelloRetryRequest,
        ),
        (
            NamedGroup::secp384r1,
            HandshakeKind::FullWithHelloRetryRequest,
        ),
    ] {
        let mut provider = default_provider();
        provider.kx_groups.retain(|group| group.name() == only);
        let acceptor = acceptor_with(&material, provider);
        let (listener, target) = listen(Protocol::Tls).await;

        let server = async {
            let (stream, _) = listener.accept().await.unwrap();
            let session = acceptor.accept(stream).await.unwrap();
            session.get_ref().1.handshake_kind()
        };
        let (kind, ()) = tokio::join!(server, assert_serves(&target, &material, EcdsaP256));
        assert_eq!(kind, Some(expected), "{only:?}");
    }
}

#[tokio::test]
async fn an_expired_or_version_1_certificate_is_reported_as_it_is() {
    let (key, chain) = pki::placeholder(&request(&["example.org"]), os::now() - 999 * DAY).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("key"), key.to_pem()).unwrap();
    let script = "openssl req -new -key key -subj /CN=old | openssl x509 -req -key key";
    let version_1 = Chain::from_pem(sh(folder.path(), script).as_bytes()).unwrap();

    for chain in [chain, version_1] {
        let material = Material::of(key.clone(), chain);
        let target = scripted(Protocol::Tls, &[], Some(&material)).await;
        assert_serves(&target, &material, EcdsaP256).await;
    }
}

#[tokio::test]
async fn a_certificate_served_with_the_wrong_key_does_not_count() {
    let mismatched = Material {
        key: material(&["example.org"], EcdsaP256).key,
        ..material(&["example.org"], EcdsaP256)
    };
    let target = scripted(Protocol::Tls, &[], Some(&mismatched)).await;

    let error = error_at(&target, PATIENCE).await;
    assert!(error.contains("signature does not fit"), "{error}");
}

#[tokio::test]
async fn starttls_reads_replies_of_several_lines() {
    let material = material(&["mail.example.org"], EcdsaP256);
    let smtp = [
        "220-mail\r\n220 ready\r\n",
        "250-mail\r\n250-STARTTLS\r\n250\r\n",
        "220 go\r\n",
    ];
    let imap = ["* OK ready\r\n", "* CAPABILITY IMAP4rev2\r\na OK go\r\n"];

    for (protocol, lines) in [(Protocol::Smtp, &smtp[..]), (Protocol::Imap, &imap)] {
        let target = scripted(protocol, lines, Some(&material)).await;
        assert_serves(&target, &material, EcdsaP256).await;
    }
}

#[tokio::test]
async fn a_failure_names_the_address_and_the_cause() {
    let endless = "220-and more\r\n".repeat(10_000);
    let with_escape = ["220 x\r\n", "250 x\r\n", "454 no \x1bTLS\r\n"];

    for (protocol, lines, cause) in [
        (Protocol::Tls, &["220 mail ready\r\n"][..], "smtp://"),
        (Protocol::Smtp, &with_escape, "454 no \\u{1b}TLS"),
        (Protocol::Smtp, &[endless.as_str()], "limit"),
        (
            Protocol::Imap,
            &["* OK\r\n", "a BAD unknown\r\n"],
            "turn TLS on",
        ),
        (Protocol::Postgres, &["N"], "ssl = on"),
    ] {
        let target = scripted(protocol, lines, None).await;
        let error = error_at(&target, PATIENCE).await;
        assert!(error.contains(&target.to_string()), "{error}");
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_silent_server_is_given_up_in_time() {
    let (_listener, target) = listen(Protocol::Tls).await;
    let error = error_at(&target, Duration::from_millis(100)).await;
    assert!(error.contains("within"), "{error}");
}

#[tokio::test]
async fn a_server_that_greets_says_what_it_speaks() {
    let material = material(&["mail.example.org"], EcdsaP256);
    let tls = Spoken::Tls;

    for (lines, expected) in [
        (
            &["220 x ESMTP\r\n", "250 x\r\n", "220 go\r\n"][..],
            tls(Protocol::Smtp),
        ),
        (&["220 (vsFTPd 3)\r\n", "234 go\r\n"], tls(Protocol::Ftp)),
        (&["* OK\r\n", "a OK\r\n"], tls(Protocol::Imap)),
        (&["+OK\r\n", "+OK\r\n"], tls(Protocol::Pop3)),
        (&["220 x\r\n", "250 x\r\n", "502 no\r\n"], Spoken::NoTls),
        (&["421 too busy\r\n"], Spoken::NoAnswer),
        (&["SSH-2.0-x\r\n"], Spoken::NoTls),
    ] {
        let target = scripted(Protocol::Tls, lines, Some(&material)).await;
        let port = OwnPort {
            address: (Ipv4Addr::LOCALHOST, target.port).into(),
            socket: 0,
            expected: Expected::Anything {
                greeting_within: PATIENCE,
            },
            proxy_protocol: false,
        };
        assert_eq!(identify(&port, &[]).await, expected, "{lines:?}");
    }
}

#[tokio::test]
async fn a_server_that_refuses_tls_is_still_told_goodbye() {
    for (protocol, lines, goodbye) in [
        (Protocol::Smtp, "554 go away\r\n", "QUIT\r\n"),
        (Protocol::Pop3, "-ERR no\r\n", "QUIT\r\n"),
        (Protocol::Imap, "* PREAUTH\r\n", "b LOGOUT\r\n"),
    ] {
        let (listener, target) = listen(protocol).await;
        let server = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(lines.as_bytes()).await.unwrap();
            let mut heard = String::new();
            BufReader::new(stream).read_line(&mut heard).await.unwrap();
            heard
        };
        let (heard, _) = tokio::join!(server, error_at(&target, PATIENCE));
        assert_eq!(heard, goodbye);
    }
}

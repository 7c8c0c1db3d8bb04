//! Checks what we make with OpenSSL, and reads what OpenSSL makes.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use super::chain::ChainError;
use super::key::KeyError;
use super::root::RootError;
use super::{Chain, Key, Leaf, Root, blocks, bundle, placeholder};
use crate::model::{KeyType, Request, Usage};
use crate::os::now;

pub const DAY: Duration = Duration::from_secs(86_400);

pub fn request(names: &[&str]) -> Request {
    Request {
        names: names.iter().map(|name| name.parse().unwrap()).collect(),
        ..Request::default()
    }
}

pub fn issue(root: &Root, request: &Request) -> (Key, Chain) {
    let key = Key::generate(request.key_type).unwrap();
    let pem = root
        .sign(&key.csr(request).unwrap(), request, now(), DAY)
        .unwrap();
    (key, Chain::from_pem(pem.as_bytes()).unwrap())
}

/// Runs a shell line that must succeed, and gives its stdout.
pub fn sh(folder: &Path, line: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", line])
        .current_dir(folder)
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{line}: {stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn sh(&self, line: &str) -> String {
        sh(self.0.path(), line)
    }
}

fn new_root() -> Root {
    Root::generate("internal", now(), 30 * DAY).unwrap()
}

#[test]
fn every_key_type_gets_a_strictly_valid_certificate() {
    let folder = Folder::new();
    let old_root = new_root();
    let root = new_root();
    assert_eq!(old_root.leaf().subject, root.leaf().subject);
    folder.write("ca.pem", old_root.cert_pem() + &root.cert_pem());

    for key_type in KeyType::ALL {
        let request = Request {
            key_type,
            ..request(&["192.0.2.1", "*.example.org", "::1"])
        };
        let (key, chain) = issue(&root, &request);
        let leaf = chain.leaf();

        let reread = Key::from_pem(key.to_pem().as_bytes()).unwrap();
        assert_eq!(chain.check(&reread, &request), Ok(()));
        assert_eq!(key.key_type(), Some(key_type));
        assert_eq!(leaf.key_type, Some(key_type));
        assert_eq!(leaf.names, request.names);
        assert_eq!(leaf.subject, "CN=*.example.org");
        assert_eq!(leaf.authority_key_id, root.leaf().subject_key_id);

        folder.write("cert.pem", chain.cert_pem());
        folder.write("chain.pem", chain.chain_pem());
        folder.sh(
            "openssl verify -x509_strict -purpose sslserver -verify_ip ::1 \
                   -CAfile ca.pem -untrusted chain.pem cert.pem",
        );
        let serial = folder.sh("openssl x509 -in cert.pem -noout -serial");
        assert_eq!(serial.to_lowercase(), format!("serial={}\n", leaf.serial));
    }
}

#[test]
fn a_client_subject_reads_back_as_written() {
    let folder = Folder::new();
    let root = new_root();
    let subject = "CN=admin,OU=a,OU=b,O=Example\\, Inc.,C=DE,DC=example,DC=org";
    let request = Request {
        subject: Some(subject.into()),
        usages: [Usage::Client].into(),
        ..request(&[])
    };

    let (_, chain) = issue(&root, &request);
    assert_eq!(chain.leaf().subject, subject);

    folder.write("ca.pem", root.cert_pem());
    folder.write("cert.pem", chain.cert_pem());
    let openssl = folder.sh("openssl x509 -in cert.pem -noout -subject -nameopt RFC2253");
    assert_eq!(openssl, format!("subject={subject}\n"));

    let java = folder.sh("keytool -J-Duser.language=en -printcert -file cert.pem");
    let owner = "Owner: CN=admin, OU=a, OU=b, O=\"Example, Inc.\", C=DE, DC=example, DC=org";
    assert!(java.contains(owner), "{java}");

    folder.sh("openssl verify -x509_strict -purpose sslclient -CAfile ca.pem cert.pem");
    folder.sh("! openssl verify -purpose sslserver -CAfile ca.pem cert.pem");
}

#[test]
fn a_given_intermediate_signs_within_its_chain() {
    let folder = Folder::new();
    folder.sh("
        ca='-x509 -nodes -addext keyUsage=critical,keyCertSign'
        openssl req $ca -newkey ec -pkeyopt ec_paramgen_curve:P-384 -days 2 -subj /CN=Top \
            -keyout top.key -out top.pem
        openssl req $ca -newkey rsa:2048 -days 9 -subj /DC=org/DC=example/CN=Sub \
            -CA top.pem -CAkey top.key -keyout sub.key -out sub.pem
        cat top.pem sub.pem > both.pem");
    let root = Root::from_pem(&folder.read("both.pem"), &folder.read("sub.key")).unwrap();
    let key = Key::generate(KeyType::EcdsaP256).unwrap();
    let request = request(&["node.example.org"]);
    let csr = key.csr(&request).unwrap();

    let pem = root.sign(&csr, &request, now(), 5 * DAY).unwrap();
    let chain = Chain::from_pem(pem.as_bytes()).unwrap();
    let top = bundle(&folder.read("top.pem")).unwrap().remove(0);
    assert_eq!(chain.check(&key, &request), Ok(()));
    assert_eq!(chain.top_issuer().as_deref(), Some("Top"));
    assert_eq!(chain.leaf().not_after, top.not_after);
    folder.write("full.pem", chain.fullchain_pem());
    folder.sh("openssl verify -x509_strict -CAfile top.pem -untrusted full.pem full.pem");

    let too_late = root.sign(&csr, &request, now() + 3 * DAY, DAY);
    assert!(matches!(too_late, Err(RootError::Expired { .. })));
    let mismatched = Root::from_pem(&folder.read("top.pem"), &folder.read("sub.key"));
    assert!(matches!(mismatched, Err(RootError::WrongKey)));
    let from_leaf = Root::from_pem(chain.cert_pem().as_bytes(), key.to_pem().as_bytes());
    assert!(matches!(from_leaf, Err(RootError::NotACa { .. })));
}

#[test]
fn a_root_signs_only_names_within_its_constraints() {
    let folder = Folder::new();
    folder.sh(
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=CA \
               -keyout ca.key -out ca.pem -addext 'nameConstraints=permitted;DNS:example.org,\
               excluded;DNS:secret.example.org,excluded;IP:192.0.2.0/255.255.255.0'",
    );
    let root = Root::from_pem(&folder.read("ca.pem"), &folder.read("ca.key")).unwrap();
    let key = Key::generate(KeyType::EcdsaP256).unwrap();

    for (name, is_allowed) in [
        ("example.org", true),
        ("www.example.org", true),
        ("badexample.org", false),
        ("a.secret.example.org", false),
        ("192.0.2.7", false),
        ("198.51.100.7", true),
        ("2001:db8::1", true),
    ] {
        let request = request(&[name]);
        let signed = root.sign(&key.csr(&request).unwrap(), &request, now(), DAY);
        assert_eq!(signed.is_ok(), is_allowed, "{name}");
    }
}

#[test]
fn keys_of_other_clients_become_pkcs8() {
    let folder = Folder::new();
    for (make, key_type) in [
        ("ecparam -name prime256v1 -genkey", Some(KeyType::EcdsaP256)),
        (
            "ecparam -name secp384r1 -genkey -noout | sed 's/$/\r/'",
            Some(KeyType::EcdsaP384),
        ),
        ("ecparam -name secp521r1 -genkey", None),
        ("genrsa -traditional 2048", Some(KeyType::Rsa2048)),
    ] {
        let pem = folder.sh(&format!("openssl {make} | tee old.pem"));
        let key = Key::from_pem(pem.as_bytes()).unwrap();
        assert_eq!(key.key_type(), key_type);

        folder.write("new.der", key.pkcs8_der());
        let public =
            folder.sh("openssl pkcs8 -nocrypt -inform DER -in new.der | openssl pkey -pubout");
        assert_eq!(public, folder.sh("openssl pkey -in old.pem -pubout"));
    }

    for encrypt in ["pkey", "rsa -traditional"] {
        let pem = folder.sh(&format!(
            "openssl {encrypt} -in old.pem -aes128 -passout pass:word"
        ));
        let error = Key::from_pem(pem.as_bytes()).unwrap_err();
        assert_eq!(error, KeyError::Encrypted);
    }
}

#[test]
fn a_name_too_long_for_a_common_name_leaves_the_csr_without_a_subject() {
    let folder = Folder::new();
    let long = format!("{}.example.org", "a".repeat(60));
    let key = Key::generate(KeyType::EcdsaP256).unwrap();
    folder.write("csr", key.csr(&request(&[&long])).unwrap());

    let text = folder.sh("openssl req -inform DER -in csr -verify -noout -subject -text");

    assert!(text.contains("subject=\n"), "{text}");
    assert!(text.contains(&format!("DNS:{long}")), "{text}");
}

#[test]
fn a_chain_must_fit_its_key_and_its_names() {
    let wanted = request(&["a.example.org"]);
    let (key, chain) = issue(&new_root(), &wanted);

    let (other_key, placeholder) = placeholder(&wanted, now()).unwrap();
    assert_eq!(placeholder.check(&other_key, &wanted), Ok(()));
    assert_eq!(chain.check(&other_key, &wanted), Err(ChainError::WrongKey));

    let wider = request(&["a.example.org", "b.example.org"]);
    let error = chain.check(&key, &wider).unwrap_err();
    assert!(
        error.to_string().ends_with("cover b.example.org"),
        "{error}"
    );
}

#[test]
fn a_damaged_chain_is_refused() {
    let (key, chain) = issue(&new_root(), &request(&["a.example.org"]));
    let full = chain.fullchain_pem();
    let junk = blocks::encode("CERTIFICATE", b"junk");

    for (text, cause) in [
        ("<html>".to_owned(), "no certificate"),
        (full[..full.len() - 100].to_owned(), "cut off"),
        (full.clone() + &key.to_pem(), "only certificates"),
        (full.clone() + &junk, "block 3"),
        (full.repeat(9), "limit"),
    ] {
        let error = Chain::from_pem(text.as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_chain_that_is_cut_anywhere_within_a_block_is_refused() {
    let (_, chain) = issue(&new_root(), &request(&["a.example.org"]));
    let full = chain.fullchain_pem();

    for length in chain.cert_pem().len() + 1..full.len() - 1 {
        for rest in ["", "\n"] {
            let cut = format!("{}{rest}", &full[..length]);
            assert!(Chain::from_pem(cut.as_bytes()).is_err(), "{cut}");
        }
    }

    let with_notes = format!(
        "---\n{}-----\n{}# end\n",
        chain.cert_pem(),
        chain.chain_pem()
    );
    assert_eq!(Chain::from_pem(with_notes.as_bytes()), Ok(chain));
}

#[test]
fn no_damaged_byte_causes_a_panic() {
    let (_, chain) = issue(&new_root(), &request(&["example.org", "192.0.2.1"]));
    let intact = chain.leaf();

    for index in 0..intact.der.len() {
        for flipped_bit in [0x01, 0x80] {
            let mut der = intact.der.clone();
            der[index] ^= flipped_bit;
            if let Ok(damaged) = Leaf::from_der(&der) {
                assert_ne!(damaged.fingerprint, intact.fingerprint);
            }
        }
    }
}

#[test]
fn the_ari_id_keeps_the_sign_byte_that_the_serial_drops() {
    // The key id and serial of the example in RFC 9773, section 4.1.
    let pem = Folder::new().sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key \
         -subj /CN=x -set_serial 0x87654321 \
         -addext 2.5.29.35=DER:3016801469885B6B87464041E1B37B847BA0AE2CDE01C8D4",
    );

    let leaf = bundle(pem.as_bytes()).unwrap().remove(0);
    assert_eq!(leaf.serial, "87654321");
    assert_eq!(
        leaf.ari_id.as_deref(),
        Some("aYhba4dGQEHhs3uEe6CuLN4ByNQ.AIdlQyE")
    );
}

//! The bytes of each output format.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1_SIGNING, ECDSA_P384_SHA384_ASN1_SIGNING, ECDSA_P521_SHA512_ASN1_SIGNING,
    EcdsaKeyPair,
};
use p12_keystore::{
    Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry, MacAlgorithm, PrivateKey,
    PrivateKeyChain,
};
use pem::{EncodeConfig, LineEnding, Pem};

use crate::config::{Format, Output};
use crate::model::Problem;
use crate::os::secret;
use crate::pki::{Chain, Key};

/// All that the outputs of one revision are made from.
#[derive(Clone, Debug)]
pub struct Material {
    pub key: Key,
    pub chain: Chain,
    /// PEM for the `ca` format.
    pub trust: Option<String>,
    /// The entry's name in a PKCS#12 file.
    pub alias: String,
}

impl Material {
    pub fn of(key: Key, chain: Chain) -> Self {
        Self {
            key,
            chain,
            trust: None,
            alias: String::new(),
        }
    }
}

/// PKCS#12 is salted, so it comes out differently each time; the other formats do not.
pub fn render(output: &Output, material: &Material) -> Result<Vec<u8>, Problem> {
    let mut material = Material {
        alias: output.alias.clone().unwrap_or(material.alias.clone()),
        ..material.clone()
    };
    if output.include_root {
        let roots = material
            .trust
            .as_ref()
            .and_then(|pem| crate::pki::bundle(pem.as_bytes()).ok())
            .unwrap_or_default();
        let unknown = || {
            format!(
                "cannot make {}: the chain's root is not in the issuer's `root_file`",
                output.path.display()
            )
        };
        material.chain = material.chain.with_root(&roots).ok_or_else(unknown)?;
    }
    let material @ Material {
        key, chain, trust, ..
    } = &material;
    let rendered = match output.format {
        Format::Cert => Ok(chain.cert_pem().into()),
        Format::Chain => Ok(chain.chain_pem().into()),
        Format::Fullchain => Ok(chain.fullchain_pem().into()),
        Format::Key => Ok(key.to_pem().into()),
        Format::KeyPkcs1 => traditional_pem(key).map(Vec::from).ok_or("this key has no traditional form".into()),
        // Postfix needs the key first; HAProxy and the others take either order.
        Format::Combined => Ok((key.to_pem() + &chain.fullchain_pem()).into()),
        Format::Der => Ok(chain.leaf().der.clone()),
        Format::Ca => trust.clone().map(Vec::from).ok_or("the issuer's root is unknown; set its `root_file`".into()),
        Format::Pkcs12 | Format::Pkcs12Legacy => {
            output.password.as_ref().map(secret::read).transpose().and_then(|password| {
                if password.as_ref().is_some_and(|password| password.contains('\n')) {
                    tracing::warn!(
                        "the password of {} has several lines, and OpenSSL's `file:` reads only the first",
                        output.path.display()
                    );
                }
                let made = pkcs12(material, &password.unwrap_or_default(), output.format == Format::Pkcs12Legacy);
                made.map_err(|error| format!("PKCS#12 cannot hold this key, name or password: {error}"))
                    .map_err(Problem::from)
            })
        }
    };
    rendered
        .map_err(|error| format!("cannot make {}: {error}", output.path.display()))
        .map_err(Problem::from)
}

/// SEC1 for an ECDSA key. For RSA, PKCS#1 is the key that PKCS#8 wraps (RFC 5208, section 5).
fn traditional_pem(key: &Key) -> Option<String> {
    let curves = [
        &ECDSA_P256_SHA256_ASN1_SIGNING,
        &ECDSA_P384_SHA384_ASN1_SIGNING,
        &ECDSA_P521_SHA512_ASN1_SIGNING,
    ];
    let block = match curves
        .into_iter()
        .find_map(|curve| EcdsaKeyPair::from_pkcs8(curve, key.pkcs8_der()).ok())
    {
        Some(pair) => Pem::new("EC PRIVATE KEY", pair.private_key().as_der().ok()?.as_ref()),
        None => {
            let fields = yasna::parse_der(key.pkcs8_der(), |info| {
                info.collect_sequence_of(|it| it.read_tagged_der())
            });
            Pem::new("RSA PRIVATE KEY", fields.ok()?.get(2)?.as_bytes()?)
        }
    };
    Some(pem::encode_config(
        &block,
        EncodeConfig::new().set_line_ending(LineEnding::LF),
    ))
}

fn pkcs12(material: &Material, password: &str, legacy: bool) -> p12_keystore::Result<Vec<u8>> {
    let certificates = material
        .chain
        .ders()
        .map(Certificate::from_der)
        .collect::<Result<Vec<_>, _>>()?;
    let key = PrivateKey::from_der(material.key.pkcs8_der())?;
    let entry = PrivateKeyChain::new(
        material.chain.leaf().fingerprint.to_string(),
        key,
        certificates,
    );
    let mut store = KeyStore::new();
    store.add_entry(&material.alias, KeyStoreEntry::PrivateKeyChain(entry));
    // Old readers know 3DES, and OpenSSL 3 still does; the RC2 that they also know needs its legacy provider.
    let (cipher, mac) = match legacy {
        true => (
            EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc,
            MacAlgorithm::HmacSha1,
        ),
        false => (
            EncryptionAlgorithm::PbeWithHmacSha256AndAes256,
            MacAlgorithm::HmacSha256,
        ),
    };
    store
        .writer(password)
        .encryption_algorithm(cipher)
        .mac_algorithm(mac)
        .write()
}

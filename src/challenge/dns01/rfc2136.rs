//! Dynamic updates (RFC 2136), signed with TSIG (RFC 8945).

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hickory_proto::op::{Message, OpCode, Query, ResponseCode, UpdateMessage};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::rdata::tsig::{TsigAlgorithm, TsigError};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType, TSigner};
use tokio::time::timeout;

use super::{Change, ChangeError, Txt, read_secret};
use crate::model::dns::Tsig;
use crate::model::{Problem, text};
use crate::net::dns;
use crate::net::dns::{Ask, DNS_PORT, wire};

/// Seconds. A CA does not cache, but the `resolvers` that we poll do.
const DEFAULT_TTL: u32 = 1;
/// The seconds by which the clocks may differ, as RFC 8945, section 10, recommends.
const FUDGE: u16 = 300;
/// The C library's own tries end before this.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

/// Adding a value that is there, or deleting one that is not, succeeds (RFC 2136, section 3.4.2).
pub async fn change(
    server: &str,
    tsig: Option<&Tsig>,
    txt: Txt<'_>,
    change: Change,
) -> Result<(), ChangeError> {
    let addresses = addresses(server).await?;
    match update(&addresses, tsig, txt, change).await {
        // A wrong key fails the removal as it failed the addition, and nothing is left to remove.
        Err(_) if change == Change::Remove && is_absent(&addresses, txt).await => Ok(()),
        updated => updated,
    }
}

pub async fn addresses(server: &str) -> Result<Vec<SocketAddr>, Problem> {
    if let Ok(address) = server.parse::<IpAddr>() {
        return Ok(vec![(address, DNS_PORT).into()]);
    }
    let with_port = if server.contains(':') {
        server.to_owned()
    } else {
        format!("{server}:{DNS_PORT}")
    };
    let found = timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(with_port))
        .await
        .unwrap_or_else(|late| Err(late.into()));
    Ok(found
        .map_err(|error| {
            format!(
                "cannot find the `server` {}: {error}",
                text::one_line(server, 260)
            )
        })?
        .collect())
}

async fn update(
    addresses: &[SocketAddr],
    tsig: Option<&Tsig>,
    txt: Txt<'_>,
    change: Change,
) -> Result<(), ChangeError> {
    let zone = txt
        .zone
        .ok_or_else(|| ChangeError::Refused("its zone is not known".into()))?;
    let ttl = match change {
        Change::Add => ttl_in_use(addresses, txt.fqdn)
            .await
            .or(txt.dns.ttl)
            .unwrap_or(DEFAULT_TTL),
        Change::Remove => 0,
    };
    let mut request = request(zone, txt, change, ttl)?;
    let verifier = match tsig {
        Some(tsig) => {
            let now = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs();
            request
                .finalize(&signer(tsig).await?, now)
                .map_err(|error| format!("cannot sign the update: {error}"))?
        }
        None => None,
    };
    let mut silence = "the `server` has no address".to_owned();
    for &server in addresses {
        match wire::update(server, &request).await {
            Err(error) => silence = format!("{server} gave no answer: {error}"),
            Ok(reply) if reply.message.response_code != ResponseCode::NoError => {
                let code = dns::mnemonic(reply.message.response_code);
                let reason = format!(
                    "{server} answered {code}{}",
                    advice(&reply.message, zone, tsig.is_some())
                );
                return Err(match reply.message.response_code {
                    ResponseCode::ServFail => ChangeError::Failed(reason),
                    _ => ChangeError::Refused(reason),
                });
            }
            Ok(reply) => {
                let verified = verifier.map_or(Ok(()), |mut verifier| {
                    verifier.verify(&reply.bytes).map(drop)
                });
                return verified.map_err(|error| {
                    format!("the answer of {server} is not signed with the TSIG key: {error}")
                        .into()
                });
            }
        }
    }
    Err(silence.into())
}

fn request(zone: &str, txt: Txt<'_>, change: Change, ttl: u32) -> Result<Message, Problem> {
    let name = |name| dns::parse_name(name).map_err(|error| error.to_string());
    let data = RData::TXT(
        TXT::try_new(std::iter::once(txt.value.as_bytes())).map_err(|error| error.to_string())?,
    );
    let mut record = Record::from_rdata(name(txt.fqdn)?, ttl, data);
    if change == Change::Remove {
        // RFC 2136, section 2.5.4: with a TTL of 0, this deletes the one value.
        record.dns_class = DNSClass::NONE;
    }
    let mut request = Message::query();
    request.metadata.op_code = OpCode::Update;
    request.add_zone(Query::query(name(zone)?, RecordType::SOA));
    request.add_update(record);
    Ok(request)
}

async fn signer(tsig: &Tsig) -> Result<TSigner, ChangeError> {
    let algorithm = match tsig.algorithm.as_str() {
        "hmac-sha256" => TsigAlgorithm::HmacSha256,
        "hmac-sha384" => TsigAlgorithm::HmacSha384,
        "hmac-sha512" => TsigAlgorithm::HmacSha512,
        other => {
            return Err(format!(
                "there is no TSIG algorithm \"{}\"",
                text::one_line(other, 40)
            )
            .into());
        }
    };
    let encoded: String = read_secret(&tsig.secret)
        .await?
        .split_whitespace()
        .collect();
    let key = BASE64_STANDARD.decode(encoded).map_err(|_| {
        let fix = "give only the text between the quotes after `secret` in BIND's key file";
        ChangeError::Refused(format!("the TSIG secret is not base64; {fix}"))
    })?;
    let name = Name::from_ascii(tsig.name.to_ascii_lowercase())
        .map_err(|error| format!("bad TSIG key name: {error}"))?;
    TSigner::new(key, algorithm, name, FUDGE).map_err(|error| error.to_string().into())
}

fn advice(refusal: &Message, zone: &str, signed: bool) -> String {
    match (
        refusal
            .signature()
            .and_then(|signature| signature.data.error),
        refusal.response_code,
    ) {
        (Some(TsigError::BadKey), _) => {
            " (BADKEY); it knows no TSIG key of this `name` and `algorithm`".into()
        }
        (Some(TsigError::BadSig), _) => " (BADSIG); wrong TSIG secret".into(),
        (Some(TsigError::BadTime), _) => {
            " (BADTIME); its clock and ours differ too much for TSIG".into()
        }
        (_, ResponseCode::NotAuth | ResponseCode::NotZone) => {
            format!("; it is not the primary server of the zone {zone}")
        }
        (_, ResponseCode::Refused) if signed => {
            format!("; let the TSIG key update this name's TXT records in the zone {zone}")
        }
        (_, ResponseCode::Refused) => "; it may want a `tsig` key".into(),
        _ => String::new(),
    }
}

/// The values at a name share one TTL (RFC 2181, section 5.2), so a server would give ours to the others for good.
async fn ttl_in_use(addresses: &[SocketAddr], fqdn: &str) -> Option<u32> {
    let answers = values_at(addresses, fqdn).await?.answers;
    answers
        .first()
        .filter(|record| record.record_type() == RecordType::TXT)
        .map(|record| record.ttl)
}

async fn is_absent(addresses: &[SocketAddr], txt: Txt<'_>) -> bool {
    let message = values_at(addresses, txt.fqdn).await;
    message.is_some_and(|message| {
        !dns::txt_values(&message)
            .iter()
            .any(|value| value == txt.value)
    })
}

/// The first answer, if it is given with authority.
async fn values_at(addresses: &[SocketAddr], fqdn: &str) -> Option<Message> {
    for &server in addresses {
        if let Ok(message) = dns::ask(server, fqdn, RecordType::TXT, Ask::Authority).await {
            return message.authoritative.then_some(message);
        }
    }
    None
}

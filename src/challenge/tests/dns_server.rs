//! A small DNS server: the primary of `example.test` and `acme.test`, which takes signed updates.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hickory_proto::op::{Message, OpCode, ResponseCode, UpdateMessage};
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_proto::rr::rdata::{CNAME, NS, SOA, TXT};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType, TSigResponseContext, TSigner};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};

use super::{free_address, section};
use crate::model::Secret;
use crate::model::dns::{DnsProvider, DnsSettings, Tsig};
use crate::net::dns::Resolver;

const ZONES: [&str; 2] = ["example.test", "acme.test"];
const KEY: &[u8] = b"secret of a test, 32 bytes long.";
const TTL: u32 = 60;
const MAX_ALIASES: usize = 8;

pub struct DnsServer {
    pub address: SocketAddr,
    /// Where a section reads its TSIG secret. The server has its own copy.
    pub key_file: NamedTempFile,
    zones: Arc<Zones>,
}

impl DnsServer {
    /// Each zone also has its SOA record, and the name server `ns1` at 127.0.0.1.
    pub async fn start(mut records: Vec<Record>) -> Self {
        for zone in ZONES {
            let server = format!("ns1.{zone}");
            records.extend([soa(zone), ns(zone, &server), address(&server, "127.0.0.1")]);
        }

        let server = Self {
            address: free_address(),
            key_file: NamedTempFile::new().unwrap(),
            zones: Arc::new(Zones(Mutex::new(records))),
        };
        fs::write(&server.key_file, BASE64_STANDARD.encode(KEY)).unwrap();

        server.mirror_by_udp(server.address, |_| {}).await;
        server.mirror_by_tcp(server.address).await;
        server
    }

    /// Also answers at `address`, but for what `edit` does to its answers about TXT records.
    pub async fn mirror_by_udp(
        &self,
        address: SocketAddr,
        edit: impl Fn(&mut Message) + Send + 'static,
    ) {
        let socket = UdpSocket::bind(address).await.unwrap();
        let zones = self.zones.clone();

        tokio::spawn(async move {
            let mut buffer = [0; 1500];
            while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
                let request = Message::from_vec(&buffer[..length]).unwrap();
                let mut response = zones.respond(&buffer[..length]);
                if request.queries[0].query_type == RecordType::TXT {
                    edit(&mut response);
                }

                let mut bytes = response.to_vec().unwrap();
                if bytes.len() > request.max_payload().into() {
                    bytes = response.truncate().to_vec().unwrap();
                }
                socket.send_to(&bytes, peer).await.unwrap();
            }
        });
    }

    pub async fn mirror_by_tcp(&self, address: SocketAddr) {
        let listener = TcpListener::bind(address).await.unwrap();
        let zones = self.zones.clone();

        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let Ok(length) = stream.read_u16().await else {
                    continue;
                };
                let mut request = vec![0; length.into()];
                stream.read_exact(&mut request).await.unwrap();

                let response = zones.respond(&request).to_vec().unwrap();
                let _ = stream.write_u16(response.len().try_into().unwrap()).await;
                let _ = stream.write_all(&response).await;
            }
        });
    }

    /// A section that sends its updates here, and has this server for its `resolvers`.
    pub fn section(&self) -> DnsSettings {
        self.section_updating(self.address)
    }

    pub fn section_updating(&self, server: SocketAddr) -> DnsSettings {
        let tsig = Tsig {
            name: "acme".into(),
            algorithm: "hmac-sha256".into(),
            secret: Secret::File(self.key_file.path().into()),
        };
        let provider = DnsProvider::Rfc2136 {
            server: server.to_string(),
            tsig: Some(tsig),
        };
        section(provider, self.address)
    }

    pub fn add(&self, record: Record) {
        self.zones.0.lock().unwrap().push(record);
    }

    /// The values at a name, sorted.
    pub async fn txt_values(&self, name: &str) -> Vec<String> {
        let resolver = Resolver::new(&[self.address]).await;
        let mut values = resolver.txt(name).await.unwrap();
        values.sort();
        values
    }
}

struct Zones(Mutex<Vec<Record>>);

impl Zones {
    fn respond(&self, bytes: &[u8]) -> Message {
        let request = Message::from_vec(bytes).unwrap();
        let mut response = Message::response(request.id, request.op_code);
        response.add_queries(request.queries.clone());

        if request.op_code == OpCode::Update {
            self.update_if_signed(&request, bytes, &mut response);
        } else {
            self.answer(&request, &mut response);
        }
        response
    }

    fn answer(&self, request: &Message, response: &mut Message) {
        let query = &request.queries[0];
        let Some(zone) = zone_of(&query.name) else {
            response.metadata.response_code = ResponseCode::Refused;
            return;
        };
        response.metadata.authoritative = true;

        // Like BIND, it follows aliases only within the zone.
        let mut owner = query.name.clone();
        for _ in 0..MAX_ALIASES {
            let found = self.find(&owner, query.query_type);
            if !found.is_empty() {
                response.add_answers(found);
                return;
            }

            let Some(alias) = self.find(&owner, RecordType::CNAME).pop() else {
                break;
            };
            if let RData::CNAME(target) = &alias.data {
                owner = target.0.clone();
            }
            response.add_answer(alias);
            if zone_of(&owner) != Some(zone) {
                return;
            }
        }
        response.add_authority(soa(zone));
    }

    fn find(&self, owner: &Name, kind: RecordType) -> Vec<Record> {
        let mut records = self.0.lock().unwrap().clone();
        records.retain(|record| record.name == *owner && record.record_type() == kind);
        records
    }

    fn update_if_signed(&self, request: &Message, bytes: &[u8], response: &mut Message) {
        let Some(signature) = request.signature() else {
            response.metadata.response_code = ResponseCode::Refused;
            return;
        };

        let time = signature.data.time;
        let signer =
            TSigner::new(KEY.into(), TsigAlgorithm::HmacSha256, name("acme"), 300).unwrap();
        let context = match signer.verify_message_byte(bytes, None, true) {
            Ok((mac, ..)) => {
                self.update(request.updates());
                TSigResponseContext::new(request.id, time, signer, mac, None)
            }
            Err(_) => {
                response.metadata.response_code = ResponseCode::NotAuth;
                TSigResponseContext::bad_signature(request.id, time, signer)
            }
        };
        response.set_signature(context.sign(&response.to_vec().unwrap()).unwrap());
    }

    fn update(&self, updates: &[Record]) {
        let mut records = self.0.lock().unwrap();
        for update in updates {
            records.retain(|record| record.name != update.name || record.data != update.data);
            if update.dns_class == DNSClass::NONE {
                continue;
            }

            // Like BIND, it gives the new value's TTL to the whole set.
            for record in records.iter_mut() {
                if record.name == update.name {
                    record.ttl = update.ttl;
                }
            }
            records.push(update.clone());
        }
    }
}

fn zone_of(owner: &Name) -> Option<&'static str> {
    ZONES.into_iter().find(|zone| name(zone).zone_of(owner))
}

/// It takes any bytes in a label, as DNS does.
fn name(text: &str) -> Name {
    Name::from_labels(text.split('.').map(str::as_bytes)).unwrap()
}

pub fn record(owner: &str, data: RData) -> Record {
    Record::from_rdata(name(owner), TTL, data)
}

pub fn soa(zone: &str) -> Record {
    let data = SOA::new(name(zone), name(zone), 1, 60, 60, 600, 3600);
    record(zone, RData::SOA(data))
}

pub fn ns(zone: &str, server: &str) -> Record {
    record(zone, RData::NS(NS(name(server))))
}

pub fn address(owner: &str, ip: &str) -> Record {
    record(owner, ip.parse::<IpAddr>().unwrap().into())
}

pub fn cname(owner: &str, target: &str) -> Record {
    record(owner, RData::CNAME(CNAME(name(target))))
}

pub fn txt(owner: &str, value: &str) -> Record {
    let data = TXT::try_new([value.as_bytes()].into_iter()).unwrap();
    record(owner, RData::TXT(data))
}

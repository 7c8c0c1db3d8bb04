//! Blocking HTTP/1 messages, whole and in memory, so that tests can look at them and change them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::PATIENCE;

/// A plain-HTTP GET.
pub fn get(address: SocketAddr, path: &str) -> io::Result<Answer> {
    Request::new("GET", path, address).send_to(address)
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Request {
    pub fn new(method: &str, path: &str, host: impl ToString) -> Self {
        let headers = Headers(vec![
            ("Host".into(), host.to_string()),
            ("User-Agent".into(), "certkeeper-tests".into()),
        ]);
        Self {
            method: method.into(),
            path: path.into(),
            headers,
            body: Vec::new(),
        }
    }

    pub fn with_json(mut self, body: &Value) -> Self {
        self.headers.set("Content-Type", "application/json");
        self.body = body.to_string().into_bytes();
        self
    }

    /// The decoded payload of an ACME request; `null` for a POST-as-GET.
    pub fn payload(&self) -> Value {
        self.jws_part("payload").unwrap_or_default()
    }

    /// The decoded protected header of an ACME request: `kid` or `jwk`, `nonce` and `url`.
    pub fn protected(&self) -> Value {
        self.jws_part("protected").unwrap_or_default()
    }

    /// The identifiers that a new order asks for, sorted.
    pub fn names(&self) -> Vec<String> {
        let payload = self.payload();
        let identifiers = payload["identifiers"].as_array().into_iter().flatten();
        let mut names: Vec<_> = identifiers
            .map(|id| id["value"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    }

    /// The DER of a finalize request's CSR.
    pub fn csr(&self) -> Vec<u8> {
        BASE64_URL_SAFE_NO_PAD
            .decode(self.payload()["csr"].as_str().unwrap())
            .unwrap()
    }

    /// Sends it over plain HTTP.
    pub fn send_to(&self, address: SocketAddr) -> io::Result<Answer> {
        let socket = TcpStream::connect(address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        self.send_over(socket)
    }

    /// HTTP/1.0, so that the answer is never chunked and ends with the connection.
    pub fn send_over(&self, mut stream: impl Read + Write) -> io::Result<Answer> {
        let mut headers = self.headers.clone();
        headers.set("Connection", "close");
        headers.set("Content-Length", self.body.len());
        stream.write_all(
            &[
                headers.head(&format!("{} {} HTTP/1.0", self.method, self.path)),
                self.body.clone(),
            ]
            .concat(),
        )?;

        let mut stream = BufReader::new(stream);
        let head = read_head(&mut stream)?;
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut fields);
        parsed.parse(&head).map_err(io::Error::other)?;
        let mut body = Vec::new();
        stream.read_to_end(&mut body)?;
        let status = parsed.code.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Answer {
            status,
            headers: Headers::from_parsed(parsed.headers),
            body,
        })
    }

    /// Reads the next request of a connection, for a server played by a test.
    pub fn read_from(stream: &mut impl BufRead) -> io::Result<Self> {
        let head = read_head(stream)?;
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut fields);
        parsed.parse(&head).map_err(io::Error::other)?;
        let (method, path) = parsed
            .method
            .zip(parsed.path)
            .ok_or(io::ErrorKind::InvalidData)?;
        let headers = Headers::from_parsed(parsed.headers);
        let length = headers
            .get("Content-Length")
            .unwrap_or("0")
            .parse()
            .map_err(io::Error::other)?;
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        Ok(Self {
            method: method.into(),
            path: path.into(),
            headers,
            body,
        })
    }

    fn jws_part(&self, part: &str) -> Option<Value> {
        let jws: Value = serde_json::from_slice(&self.body).ok()?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jws[part].as_str()?).ok()?).ok()
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: Headers(vec![("Content-Type".into(), content_type.into())]),
            body: body.into(),
        }
    }

    /// An ACME error (RFC 8555, section 6.7). `kind` is the type's last word, such as `rateLimited`.
    pub fn problem(status: u16, kind: &str, detail: &str) -> Self {
        let body = json!({ "type": format!("urn:ietf:params:acme:error:{kind}"), "detail": detail, "status": status });
        Self::new(status, "application/problem+json", body.to_string())
    }

    pub fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.set(name, value);
        self
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn with_body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    /// Changes the JSON body of a successful answer. An error passes as it is.
    pub fn edit_json(self, edit: impl FnOnce(&mut Value)) -> Self {
        if self.status >= 300 {
            return self;
        }
        let mut body = self.json();
        edit(&mut body);
        self.with_body(body.to_string())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// `null` if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The answer as it goes on the wire.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut headers = self.headers.clone();
        headers.set("Content-Length", self.body.len());
        [
            headers.head(&format!("HTTP/1.1 {} ", self.status)),
            self.body.clone(),
        ]
        .concat()
    }
}

#[derive(Clone, Debug)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.remove(name);
        self.0.push((name.into(), value.to_string()));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(key, _)| !key.eq_ignore_ascii_case(name));
    }

    fn from_parsed(fields: &[httparse::Header]) -> Self {
        Self(
            fields
                .iter()
                .map(|field| {
                    (
                        field.name.into(),
                        String::from_utf8_lossy(field.value).into(),
                    )
                })
                .collect(),
        )
    }

    fn head(&self, first_line: &str) -> Vec<u8> {
        let fields: String = self
            .0
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        format!("{first_line}\r\n{fields}\r\n").into_bytes()
    }
}

fn read_head(stream: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

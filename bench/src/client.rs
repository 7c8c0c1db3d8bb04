//! The ACME clients that are compared.

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    Certkeeper,
    Caddy,
    OneByOne(Tool),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tool {
    Certbot,
    Lego,
    AcmeSh,
}

impl Client {
    pub const CERTBOT: Self = Self::OneByOne(Tool::Certbot);
    pub const LEGO: Self = Self::OneByOne(Tool::Lego);
    pub const ACME_SH: Self = Self::OneByOne(Tool::AcmeSh);
    pub const PEERS: [Self; 4] = [Self::Caddy, Self::CERTBOT, Self::LEGO, Self::ACME_SH];

    pub fn program(self) -> &'static str {
        match self {
            Self::Certkeeper => "certkeeper",
            Self::Caddy => "caddy",
            Self::OneByOne(Tool::Certbot) => "certbot",
            Self::OneByOne(Tool::Lego) => "lego",
            Self::OneByOne(Tool::AcmeSh) => "acme.sh",
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Caddy {
            "Caddy"
        } else {
            self.program()
        }
    }
}

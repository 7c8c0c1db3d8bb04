//! The other clients' DNS settings that have no counterpart.

/// A setting without which a provider refuses us.
pub struct MissingSetting {
    /// Our name for the provider.
    pub provider: &'static str,
    /// The other clients' names for the setting.
    pub names: &'static [&'static str],
    /// What is missing, and what to do.
    pub advice: &'static str,
}

pub const MISSING: &[MissingSetting] = &[
    MissingSetting {
        provider: "inwx",
        names: &["shared_secret", "INWX_SHARED_SECRET", "INWX_Shared_Secret"],
        advice: "INWX's second factor (the shared secret) is not carried over; use \
                 provider = \"acme.sh\", or a login that has none",
    },
    MissingSetting {
        provider: "route53",
        names: &["AWS_SESSION_TOKEN"],
        advice: "the AWS keys come with a session token, so they will expire; use keys that last",
    },
    MissingSetting {
        provider: "route53",
        names: &["AWS_ASSUME_ROLE_ARN"],
        advice: "certkeeper does not assume an AWS role; use keys that may change the zone",
    },
];

/// The settings of a provider without which a renewal usually works.
pub fn dropped(provider: &str) -> &'static [&'static str] {
    match provider {
        "azure" => &["AZUREDNS_PRIVATEZONE", "AZURE_PRIVATE_ZONE"],
        "cloudflare" => &[
            "CF_ZONE_API_TOKEN",
            "CLOUDFLARE_ZONE_API_TOKEN",
            "CLOUDFLARE_BASE_URL",
        ],
        "dnsimple" => &["DNSIMPLE_BASE_URL"],
        "hetzner" => &["HETZNER_API", "HETZNER_TTL"],
        "inwx" => &["INWX_SANDBOX"],
        "powerdns" => &["PDNS_Ttl"],
        "route53" => &["AWS_DNS_SLOWRATE", "AWS_PRIVATE_ZONE"],
        _ => &[],
    }
}

//! The other clients' DNS settings that have no counterpart.

/// Settings without which a provider refuses us: our provider, their names for the setting, and what to do.
#[rustfmt::skip]
pub const MISSING: &[(&str, &[&str], &str)] = &[
    ("inwx", &["shared_secret", "INWX_SHARED_SECRET", "INWX_Shared_Secret"],
        "INWX's second factor (the shared secret) is not carried over; use provider = \"acme.sh\", or a login that has none"),
    ("route53", &["AWS_SESSION_TOKEN"], "the AWS keys come with a session token, so they will expire; use keys that last"),
    ("route53", &["AWS_ASSUME_ROLE_ARN"], "certkeeper does not assume an AWS role; use keys that may change the zone"),
];

/// Settings without which a renewal usually works.
pub const DROPPED: &[(&str, &[&str])] = &[
    ("azure", &["AZUREDNS_PRIVATEZONE", "AZURE_PRIVATE_ZONE"]),
    (
        "cloudflare",
        &[
            "CF_ZONE_API_TOKEN",
            "CLOUDFLARE_ZONE_API_TOKEN",
            "CLOUDFLARE_BASE_URL",
        ],
    ),
    ("dnsimple", &["DNSIMPLE_BASE_URL"]),
    ("hetzner", &["HETZNER_API", "HETZNER_TTL"]),
    ("inwx", &["INWX_SANDBOX"]),
    ("powerdns", &["PDNS_Ttl"]),
    ("route53", &["AWS_DNS_SLOWRATE", "AWS_PRIVATE_ZONE"]),
];

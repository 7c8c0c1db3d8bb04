//! What the other clients call certkeeper's DNS providers and their keys.

/// Our provider, and what the clients call it: certbot's plugins start with `dns-` and acme.sh's with `dns_`.
/// Each of our keys follows, with their names for it: certbot's are in lower case, without the plugin's prefix.
/// Of two entries for one of their providers, the first that has all it needs is taken.
pub type Translation = (&'static str, &'static [&'static str], &'static [(&'static str, &'static [&'static str])]);

#[rustfmt::skip]
pub const TRANSLATIONS: &[Translation] = &[
    ("acme-dns", &["acme-dns", "acmedns", "dns-acmedns", "dns_acmedns"], &[
        ("endpoint", &["api_url", "ACME_DNS_API_BASE", "ACMEDNS_BASE_URL"]), ("accounts", &["ACME_DNS_STORAGE"]),
        ("username", &["ACMEDNS_USERNAME"]), ("password", &["ACMEDNS_PASSWORD"]), ("subdomain", &["ACMEDNS_SUBDOMAIN"]),
    ]),
    ("azure", &["azuredns", "azure", "dns-azure", "dns_azure"], &[
        ("tenant_id", &["tenant_id", "AZURE_TENANT_ID", "AZUREDNS_TENANTID"]), ("client_id", &["sp_client_id", "AZURE_CLIENT_ID", "AZUREDNS_APPID"]),
        ("client_secret", &["sp_client_secret", "AZURE_CLIENT_SECRET", "AZUREDNS_CLIENTSECRET"]),
        ("subscription_id", &["AZURE_SUBSCRIPTION_ID", "AZUREDNS_SUBSCRIPTIONID"]),
        ("resource_group", &["AZURE_RESOURCE_GROUP"]), ("environment", &["environment", "AZURE_ENVIRONMENT"]),
    ]),
    ("bunny", &["bunny", "dns-bunny", "dns_bunny"], &[("api_key", &["api_key", "BUNNY_API_KEY"])]),
    ("cloudflare", &["dns-cloudflare", "cloudflare", "dns_cf"], &[
        ("api_token", &["api_token", "CLOUDFLARE_DNS_API_TOKEN", "CF_DNS_API_TOKEN", "CF_Token"]),
    ]),
    ("cloudflare-global-key", &["dns-cloudflare", "cloudflare", "dns_cf"], &[
        ("email", &["email", "CLOUDFLARE_EMAIL", "CF_API_EMAIL", "CF_Email"]),
        ("api_key", &["api_key", "CLOUDFLARE_API_KEY", "CF_API_KEY", "CF_Key"]),
    ]),
    ("desec", &["desec", "dns-desec", "dns_desec"], &[("token", &["token", "DESEC_TOKEN", "DEDYN_TOKEN"])]),
    ("digitalocean", &["dns-digitalocean", "digitalocean", "dns_dgon"], &[
        ("api_token", &["token", "DO_AUTH_TOKEN", "DO_API_KEY"]),
    ]),
    ("dnsimple", &["dns-dnsimple", "dnsimple", "dns_dnsimple"], &[
        ("account_id", &["DNSimple_ACCOUNT_ID"]), ("api_token", &["token", "DNSIMPLE_OAUTH_TOKEN", "DNSimple_OAUTH_TOKEN"]),
    ]),
    ("duckdns", &["duckdns", "dns-duckdns", "dns_duckdns"], &[("token", &["token", "DUCKDNS_TOKEN", "DuckDNS_Token"])]),
    ("gandi", &["gandiv5", "dns-gandi", "dns_gandi_livedns"], &[
        ("personal_access_token", &["token", "GANDIV5_PERSONAL_ACCESS_TOKEN", "GANDI_LIVEDNS_TOKEN"]),
    ]),
    ("godaddy", &["godaddy", "dns-godaddy", "dns_gd"], &[
        ("api_key", &["key", "GODADDY_API_KEY", "GD_Key"]), ("api_secret", &["secret", "GODADDY_API_SECRET", "GD_Secret"]),
    ]),
    ("google-cloud", &["dns-google", "gcloud"], &[
        ("service_account", &["credentials", "GCE_SERVICE_ACCOUNT"]), ("project_id", &["project", "GCE_PROJECT"]),
        ("managed_zone", &["GCE_ZONE_ID"]), ("impersonate_service_account", &["GCE_IMPERSONATE_SERVICE_ACCOUNT"]),
    ]),
    ("hetzner", &["hetzner", "dns-hetzner", "dns-hetzner-cloud", "dns-hcloud", "dns_hetznercloud"], &[
        ("api_token", &["api_token", "HETZNER_API_TOKEN", "HETZNER_TOKEN"]),
    ]),
    ("infomaniak", &["infomaniak", "dns-infomaniak", "dns_infomaniak"], &[
        ("access_token", &["token", "INFOMANIAK_ACCESS_TOKEN", "INFOMANIAK_API_TOKEN"]),
    ]),
    ("inwx", &["inwx", "dns-inwx", "dns_inwx"], &[
        ("username", &["username", "INWX_USERNAME", "INWX_User"]),
        ("password", &["password", "INWX_PASSWORD", "INWX_Password"]),
    ]),
    ("ionos", &["ionos", "dns-ionos", "dns_ionos"], &[("api_key", &["IONOS_API_KEY"])]),
    ("linode", &["dns-linode", "linode", "linodev4", "dns_linode_v4"], &[
        ("api_token", &["key", "LINODE_TOKEN", "LINODE_V4_API_KEY"]),
    ]),
    ("netcup", &["netcup", "dns-netcup", "dns_netcup"], &[
        ("customer_number", &["customer_id", "NETCUP_CUSTOMER_NUMBER", "NC_CID"]),
        ("api_key", &["api_key", "NETCUP_API_KEY", "NC_Apikey"]),
        ("api_password", &["api_password", "NETCUP_API_PASSWORD", "NC_Apipw"]),
    ]),
    ("ns1", &["dns-nsone", "ns1", "dns_nsone"], &[("api_key", &["api_key", "NS1_API_KEY", "NS1_Key"])]),
    ("ovh", &["dns-ovh", "ovh", "dns_ovh"], &[
        ("endpoint", &["endpoint", "OVH_ENDPOINT", "OVH_END_POINT"]),
        ("application_key", &["application_key", "OVH_APPLICATION_KEY", "OVH_AK"]),
        ("application_secret", &["application_secret", "OVH_APPLICATION_SECRET", "OVH_AS"]),
        ("consumer_key", &["consumer_key", "OVH_CONSUMER_KEY", "OVH_CK"]),
    ]),
    ("porkbun", &["porkbun", "dns-porkbun", "dns_porkbun"], &[
        ("api_key", &["key", "PORKBUN_API_KEY"]), ("secret_api_key", &["secret", "PORKBUN_SECRET_API_KEY"]),
    ]),
    ("powerdns", &["pdns", "dns-powerdns", "dns-pdns", "dns_pdns"], &[
        ("endpoint", &["api_url", "endpoint", "PDNS_API_URL", "PDNS_Url"]),
        ("server_id", &["server_id", "PDNS_SERVER_NAME", "PDNS_ServerId"]),
        ("api_key", &["api_key", "PDNS_API_KEY", "PDNS_Token"]),
    ]),
    ("route53", &["dns-route53", "route53", "dns_aws"], &[
        ("access_key_id", &["AWS_ACCESS_KEY_ID"]), ("secret_access_key", &["AWS_SECRET_ACCESS_KEY"]),
        ("hosted_zone_id", &["AWS_HOSTED_ZONE_ID"]),
    ]),
    ("scaleway", &["scaleway", "dns-scaleway", "dns_scaleway"], &[
        ("secret_key", &["application_token", "SCW_SECRET_KEY", "SCALEWAY_API_TOKEN"]),
    ]),
    ("vultr", &["vultr", "dns-vultr", "dns_vultr"], &[("api_key", &["key", "VULTR_API_KEY"])]),
];

/// Settings without which a provider refuses us: our provider, their names for the setting, and what to do.
#[rustfmt::skip]
pub const MISSING: &[(&str, &[&str], &str)] = &[
    ("inwx", &["shared_secret", "INWX_SHARED_SECRET", "INWX_Shared_Secret"],
        "INWX's second factor (the shared secret) is not carried over; use an INWX login that has none"),
    ("route53", &["AWS_SESSION_TOKEN"], "the AWS keys come with a session token, so they will expire; use keys that last"),
    ("route53", &["AWS_ASSUME_ROLE_ARN"], "certkeeper does not assume an AWS role; use keys that may change the zone"),
];

/// Their settings that have no counterpart, and without which a renewal usually works.
#[rustfmt::skip]
pub const DROPPED: &[(&str, &[&str])] = &[
    ("azure", &["AZUREDNS_PRIVATEZONE", "AZURE_PRIVATE_ZONE"]),
    ("cloudflare", &["CF_Zone_ID", "CF_ZONE_API_TOKEN", "CLOUDFLARE_ZONE_API_TOKEN", "CLOUDFLARE_BASE_URL"]),
    ("dnsimple", &["DNSIMPLE_BASE_URL"]),
    ("hetzner", &["HETZNER_API", "HETZNER_TTL"]),
    ("inwx", &["INWX_SANDBOX"]),
    ("powerdns", &["PDNS_Ttl"]),
    ("route53", &["AWS_DNS_SLOWRATE", "AWS_PRIVATE_ZONE"]),
];

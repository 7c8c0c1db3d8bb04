use std::fs;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use hickory_proto::rr::RecordType;
use serde_json::json;
use tempfile::tempdir;

use super::dns_servers::{Bind, Challtestsrv, impatient, script, section};
use super::{assert_mentions, free_address, locate, place, solvers, solvers_asking};
use crate::challenge::Solver;
use crate::config::Method;
use crate::model::ChallengeResponse;
use crate::model::dns::{DnsProvider, DnsSettings};
use crate::net::dns::{Ask, Caa, LookupError, Resolver, ask};

const NAME: &str = "_acme-challenge.example.test";
/// Of `tok.thumb`, by `openssl dgst -sha256 -binary | basenc --base64url`.
pub const VALUE: &str = "sYAwVrqDtVOuJZvAHurSAYPoEt5fFV_C4bdSOOW-o5Y";

fn parts(response: &ChallengeResponse) -> (&str, Option<&str>) {
    let ChallengeResponse::Txt { fqdn, zone, .. } = response else {
        panic!("{response}")
    };
    (fqdn, zone.as_deref())
}

#[tokio::test]
async fn a_wildcard_and_its_apex_share_a_name_and_leave_the_zone_as_it_was() {
    let bind = Bind::start("_acme-challenge TXT \"+theirs\"").await;
    let solvers = solvers_asking(bind.address.port());
    // Without `resolvers`, the server that takes the updates is asked.
    let dns = Arc::new(DnsSettings {
        resolvers: Vec::new(),
        ..bind.section()
    });
    let apex = place(&solvers, Method::Dns(&dns), "example.test", "tok").await;
    let wildcard = place(&solvers, Method::Dns(&dns), "*.example.test", "other").await;
    assert_eq!(
        [parts(&apex), parts(&wildcard)],
        [(NAME, Some("example.test")); 2]
    );
    solvers.publish(&apex).await.unwrap();
    solvers
        .await_visible(&[apex.clone(), wildcard.clone()])
        .await
        .unwrap();
    assert_eq!(bind.txt(NAME).await.len(), 3);

    solvers.withdraw(&wildcard).await.unwrap();
    assert_eq!(bind.txt(NAME).await, ["+theirs", VALUE]);
    for _ in 0..2 {
        solvers.withdraw(&apex).await.unwrap();
    }
    assert_eq!(bind.txt(NAME).await, ["+theirs"]);
    let left = ask(bind.address, NAME, RecordType::TXT, Ask::Authority)
        .await
        .unwrap();
    assert_eq!(left.answers[0].ttl, 60);
}

#[tokio::test]
async fn aliases_are_followed_into_another_zone_within_bounds() {
    let records = "_acme-challenge CNAME hop\nhop CNAME Web.acme.test.\n\
                   _acme-challenge.loop CNAME _acme-challenge.loop\n_acme-challenge.odd CNAME a/b.acme.test.";
    let (bind, solvers) = (Bind::start(records).await, solvers());
    let dns = Arc::new(bind.section());
    let response = place(&solvers, Method::Dns(&dns), "example.test", "tok").await;
    assert_eq!(parts(&response), ("web.acme.test", Some("acme.test")));
    solvers.await_visible(&[response]).await.unwrap();

    for (name, cause) in [
        ("loop.example.test", "loop"),
        ("odd.example.test", "not a name"),
        ("other.test", "REFUSED"),
    ] {
        assert_mentions(
            &locate(&solvers, Method::Dns(&dns), name, "tok")
                .await
                .unwrap_err()
                .to_string(),
            &[cause, "[dns.office]"],
        );
    }
    let pinned = Arc::new(DnsSettings {
        zone: Some("example.test".into()),
        ..bind.section()
    });
    assert_mentions(
        &locate(&solvers, Method::Dns(&pinned), "example.test", "tok")
            .await
            .unwrap_err()
            .to_string(),
        &["not in the zone"],
    );

    let unfollowed = Arc::new(DnsSettings {
        follow_cname: false,
        ..bind.section()
    });
    let response = locate(&solvers, Method::Dns(&unfollowed), "example.test", "tok")
        .await
        .unwrap();
    assert_eq!(parts(&response), (NAME, Some("example.test")));
    solvers.await_visible(&[response]).await.unwrap();
}

#[tokio::test]
async fn a_refused_update_says_why_and_leaves_nothing_to_clean_up() {
    let (bind, solvers) = (Bind::start("").await, solvers());
    let published = place(
        &solvers,
        Method::Dns(&Arc::new(bind.section())),
        "www.example.test",
        "tok",
    )
    .await;
    let mut unsigned = bind.section();
    unsigned.provider = DnsProvider::Rfc2136 {
        server: bind.address.to_string(),
        tsig: None,
    };
    for (key, dns, cause) in [
        ("d3Jvbmc=", bind.section(), "BADSIG"),
        ("key \"x\" {", bind.section(), "base64"),
        ("", unsigned, "REFUSED"),
    ] {
        fs::write(bind.folder.path().join("key"), key).unwrap();
        let response = locate(&solvers, Method::Dns(&Arc::new(dns)), "example.test", "tok")
            .await
            .unwrap();
        assert_mentions(
            &solvers.publish(&response).await.unwrap_err().to_string(),
            &[cause, NAME],
        );
        solvers.withdraw(&response).await.unwrap();
        assert!(solvers.withdraw(&published).await.is_err());
    }
}

#[tokio::test]
async fn the_resolver_reads_each_kind_of_record() {
    let many: String = (0..40).map(|n| format!("big TXT \"{n:060}\"\n")).collect();
    let bind = Bind::start(&format!(
        "@ CAA 128 issue \"ca.test\"\nwww CNAME ns1\nns1 AAAA ::1\n{many}"
    ))
    .await;
    let resolver = Resolver::new(&[free_address(), bind.address]).await;
    let [v4, v6] = ["127.0.0.1", "::1"].map(|address| address.parse::<IpAddr>().unwrap());
    assert_eq!(resolver.a("www.example.test").await.unwrap(), [v4]);
    assert_eq!(
        resolver.name_servers("example.test").await.unwrap()[0].addresses,
        [v4, v6]
    );
    assert_eq!(
        resolver.caa("example.test").await.unwrap(),
        [Caa {
            has_flag_one: false,
            critical: true,
            tag: "issue".into(),
            value: "ca.test".into()
        }]
    );
    assert_eq!(
        resolver.txt("big.example.test").await.unwrap().len(),
        40,
        "too large for UDP"
    );
    assert_eq!(
        resolver.zone("a.b.example.test").await.unwrap().as_deref(),
        Some("example.test")
    );
    assert_eq!(resolver.cname("none.example.test").await, Ok(None));
    assert!(matches!(
        resolver.a("other.test").await,
        Err(LookupError::Refused { .. })
    ));
}

#[tokio::test]
async fn a_command_is_called_as_lego_calls_it_and_needs_no_zone() {
    let (server, folder, solvers) = (Challtestsrv::start().await, tempdir().unwrap(), solvers());
    server
        .post(
            "/set-cname",
            json!({"host": format!("{NAME}."), "target": "alias.acme.test."}),
        )
        .await;
    let dns = section(script("echo \"$@\" >>calls", &folder), server.address);
    let response = [place(
        &solvers,
        Method::Dns(&impatient(&dns)),
        "*.example.test",
        "tok",
    )
    .await];
    let error = solvers.await_visible(&response).await.unwrap_err();
    assert_mentions(
        &error.to_string(),
        &[&server.address.to_string(), "alias.acme.test"],
    );

    server
        .post(
            "/set-txt",
            json!({"host": "alias.acme.test.", "value": VALUE}),
        )
        .await;
    solvers.await_visible(&response).await.unwrap();
    solvers.withdraw(&response[0]).await.unwrap();
    let calls = fs::read_to_string(folder.path().join("calls")).unwrap();
    assert_eq!(
        calls,
        format!("present alias.acme.test. {VALUE}\ncleanup alias.acme.test. {VALUE}\n")
    );
}

#[tokio::test]
async fn commands_take_turns_and_with_the_check_off_need_no_resolver() {
    let (folder, solvers) = (tempdir().unwrap(), solvers());
    let alone = script(
        "mkdir busy && echo \"$2\" >>calls && sleep 0.02 && rmdir busy",
        &folder,
    );
    let dns = Arc::new(DnsSettings {
        propagation_timeout: Duration::ZERO,
        ..section(alone, free_address())
    });
    let placements = join_all(
        ["a.test", "*.a.test", "b.test"]
            .map(|name| place(&solvers, Method::Dns(&dns), name, "tok")),
    )
    .await;
    solvers.await_visible(&placements).await.unwrap();
    assert_eq!(
        fs::read_to_string(folder.path().join("calls"))
            .unwrap()
            .lines()
            .count(),
        3
    );
}

use std::sync::{Arc, Mutex};

use hickory_proto::op::Message;

use super::dns_server::{DnsServer, address, ns, soa};
use super::{
    assert_fails, free_address, impatient, locate, locate_and_publish, solvers, solvers_asking,
};
use crate::challenge::{Solver, Solvers};
use crate::config::Method;
use crate::model::ChallengeResponse;
use crate::model::dns::DnsSettings;

/// The zone also names `ns2`, which is down until `start_secondary` is called.
async fn primary_with_secondary() -> DnsServer {
    let secondary = "ns2.example.test";
    DnsServer::start(vec![
        ns("example.test", secondary),
        address(secondary, "127.0.0.2"),
    ])
    .await
}

async fn start_secondary(primary: &DnsServer, edit: impl Fn(&mut Message) + Send + 'static) {
    let address = ([127, 0, 0, 2], primary.address.port()).into();
    primary.mirror_by_udp(address, edit).await;
}

fn make_second_hand(answer: &mut Message) {
    answer.metadata.authoritative = false;
    answer.metadata.recursion_available = true;
}

async fn unpublished(solvers: &Solvers, dns: &Arc<DnsSettings>) -> [ChallengeResponse; 1] {
    let located = locate(solvers, Method::Dns(dns), "example.test", "tok").await;
    [located.unwrap()]
}

async fn published(solvers: &Solvers, dns: &Arc<DnsSettings>) -> [ChallengeResponse; 1] {
    [locate_and_publish(solvers, Method::Dns(dns), "example.test", "tok").await]
}

#[tokio::test]
async fn a_slow_secondary_is_awaited_and_named() {
    let primary = primary_with_secondary().await;
    let solvers = solvers_asking(primary.address.port());

    let misses_left = Arc::new(Mutex::new(0_u32));
    let shared_misses = misses_left.clone();
    start_secondary(&primary, move |answer| {
        let mut left = shared_misses.lock().unwrap();
        if *left > 0 {
            *left -= 1;
            answer.answers.clear();
        }
    })
    .await;

    for resolvers in [Vec::new(), vec![primary.address]] {
        let dns = DnsSettings {
            resolvers,
            ..primary.section()
        };

        *misses_left.lock().unwrap() = u32::MAX;
        let responses = published(&solvers, &impatient(dns.clone())).await;
        assert_fails(
            solvers.await_visible(&responses).await,
            &["ns2.example.test at 127.0.0.2", "lacks"],
        );

        *misses_left.lock().unwrap() = 4;
        let responses = published(&solvers, &Arc::new(dns)).await;
        solvers.await_visible(&responses).await.unwrap();
        assert_eq!(*misses_left.lock().unwrap(), 0);
    }
}

#[tokio::test]
async fn a_dead_name_server_does_not_block_a_renewal() {
    let primary = primary_with_secondary().await;
    let solvers = solvers_asking(primary.address.port());
    let dns = impatient(DnsSettings {
        resolvers: Vec::new(),
        ..primary.section()
    });

    let responses = unpublished(&solvers, &dns).await;
    assert_fails(
        solvers.await_visible(&responses).await,
        &["ns1.example.test"],
    );

    solvers.publish(&responses[0]).await.unwrap();
    solvers.await_visible(&responses).await.unwrap();
}

#[tokio::test]
async fn every_one_of_the_resolvers_must_have_the_record() {
    let primary = DnsServer::start(Vec::new()).await;
    let other = DnsServer::start(Vec::new()).await;
    let solvers = solvers();
    let dns = impatient(DnsSettings {
        resolvers: vec![primary.address, other.address],
        ..primary.section()
    });

    let responses = published(&solvers, &dns).await;
    assert_fails(
        solvers.await_visible(&responses).await,
        &[&format!("{} still lacks", other.address)],
    );

    published(&solvers, &Arc::new(other.section())).await;
    solvers.await_visible(&responses).await.unwrap();
}

#[tokio::test]
async fn a_cached_miss_is_passed_over_only_when_the_name_servers_have_the_record() {
    let primary = DnsServer::start(Vec::new()).await;
    let cache = free_address();
    let remember_a_miss = |answer: &mut Message| {
        make_second_hand(answer);
        answer.answers.clear();
        answer.authorities = vec![soa("example.test")];
    };
    primary.mirror_by_udp(cache, remember_a_miss).await;
    let dns = impatient(DnsSettings {
        resolvers: vec![cache],
        ..primary.section()
    });

    let reaching_name_servers = solvers_asking(primary.address.port());
    let responses = published(&reaching_name_servers, &dns).await;
    let awaited = reaching_name_servers.await_visible(&responses).await;
    awaited.unwrap();

    let cut_off = solvers();
    assert_fails(
        cut_off.await_visible(&responses).await,
        &[&cache.to_string()],
    );
}

#[tokio::test]
async fn outside_resolvers_outweigh_a_name_server_that_shows_us_another_view() {
    let primary = primary_with_secondary().await;
    start_secondary(&primary, |answer| answer.answers.clear()).await;
    let outside = free_address();
    primary.mirror_by_udp(outside, make_second_hand).await;

    let solvers = solvers_asking(primary.address.port());
    let dns = impatient(DnsSettings {
        resolvers: vec![outside],
        ..primary.section()
    });

    let responses = unpublished(&solvers, &dns).await;
    assert!(solvers.await_visible(&responses).await.is_err());

    solvers.publish(&responses[0]).await.unwrap();
    solvers.await_visible(&responses).await.unwrap();
}

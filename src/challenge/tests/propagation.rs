use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hickory_proto::op::Message;
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use tokio::net::UdpSocket;

use super::dns_servers::{Bind, impatient};
use super::{assert_mentions, free_address, locate, place, solvers, solvers_asking};
use crate::challenge::Solver;
use crate::config::Method;
use crate::model::dns::DnsSettings;
use crate::net::dns::wire;

const SECONDARY: &str = "@ NS ns2\nns2 A 127.0.0.2";

/// Answers as BIND does, except for what `edit` does to its answers about TXT records.
async fn relay(address: SocketAddr, bind: &Bind, edit: impl Fn(&mut Message) + Send + 'static) {
    let (socket, upstream) = (UdpSocket::bind(address).await.unwrap(), bind.address);
    tokio::spawn(async move {
        let mut buffer = [0; 1500];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
            let request = Message::from_vec(&buffer[..length]).unwrap();
            let mut answer = wire::query(upstream, &request).await.unwrap();
            if request.queries[0].query_type == RecordType::TXT {
                edit(&mut answer);
            }
            socket
                .send_to(&answer.to_vec().unwrap(), peer)
                .await
                .unwrap();
        }
    });
}

#[tokio::test]
async fn a_slow_secondary_is_awaited_and_named() {
    let bind = Bind::start(SECONDARY).await;
    let (solvers, misses) = (
        solvers_asking(bind.address.port()),
        Arc::new(Mutex::new(0_u32)),
    );
    let misses_left = misses.clone();
    let lag = move |answer: &mut Message| {
        let mut left = misses_left.lock().unwrap();
        answer.answers.retain(|_| *left == 0);
        *left = left.saturating_sub(1);
    };
    relay(([127, 0, 0, 2], bind.address.port()).into(), &bind, lag).await;

    for resolvers in [Vec::new(), vec![bind.address]] {
        let dns = DnsSettings {
            resolvers,
            ..bind.section()
        };
        *misses.lock().unwrap() = u32::MAX;
        let response = place(
            &solvers,
            Method::Dns(&impatient(&dns)),
            "example.test",
            "tok",
        )
        .await;
        assert_mentions(
            &solvers
                .await_visible(&[response])
                .await
                .unwrap_err()
                .to_string(),
            &["ns2.example.test at 127.0.0.2", "lacks"],
        );

        *misses.lock().unwrap() = 4;
        let response = place(&solvers, Method::Dns(&Arc::new(dns)), "example.test", "tok").await;
        solvers.await_visible(&[response]).await.unwrap();
        assert_eq!(*misses.lock().unwrap(), 0);
    }
}

#[tokio::test]
async fn a_dead_name_server_does_not_block_a_renewal() {
    let bind = Bind::start(SECONDARY).await;
    let solvers = solvers_asking(bind.address.port());
    let dns = impatient(&DnsSettings {
        resolvers: Vec::new(),
        ..bind.section()
    });
    let response = [locate(&solvers, Method::Dns(&dns), "example.test", "tok")
        .await
        .unwrap()];
    assert_mentions(
        &solvers
            .await_visible(&response)
            .await
            .unwrap_err()
            .to_string(),
        &["ns1.example.test"],
    );
    solvers.publish(&response[0]).await.unwrap();
    solvers.await_visible(&response).await.unwrap();
}

#[tokio::test]
async fn every_one_of_the_resolvers_must_have_the_record() {
    let ((primary, other), solvers) = (tokio::join!(Bind::start(""), Bind::start("")), solvers());
    let dns = impatient(&DnsSettings {
        resolvers: vec![primary.address, other.address],
        ..primary.section()
    });
    let response = [place(&solvers, Method::Dns(&dns), "example.test", "tok").await];
    assert_mentions(
        &solvers
            .await_visible(&response)
            .await
            .unwrap_err()
            .to_string(),
        &[&format!("{} still lacks", other.address)],
    );
    place(
        &solvers,
        Method::Dns(&Arc::new(other.section())),
        "example.test",
        "tok",
    )
    .await;
    solvers.await_visible(&response).await.unwrap();
}

#[tokio::test]
async fn a_cached_miss_is_passed_over_only_when_the_name_servers_have_the_record() {
    let (bind, cache) = (Bind::start("").await, free_address());
    let remember_a_miss = |answer: &mut Message| {
        (
            answer.metadata.authoritative,
            answer.metadata.recursion_available,
        ) = (false, true);
        let soa = RData::SOA(SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, 3600));
        answer.answers.clear();
        answer.authorities = vec![Record::from_rdata(
            "example.test.".parse().unwrap(),
            3600,
            soa,
        )];
    };
    relay(cache, &bind, remember_a_miss).await;
    let dns = impatient(&DnsSettings {
        resolvers: vec![cache],
        ..bind.section()
    });
    let (reaching, cut_off) = (solvers_asking(bind.address.port()), solvers());
    let response = [place(&reaching, Method::Dns(&dns), "example.test", "tok").await];
    reaching.await_visible(&response).await.unwrap();
    assert_mentions(
        &cut_off
            .await_visible(&response)
            .await
            .unwrap_err()
            .to_string(),
        &[&cache.to_string()],
    );
}

#[tokio::test]
async fn outside_resolvers_outweigh_a_name_server_that_shows_us_another_view() {
    let (bind, outside) = (Bind::start(SECONDARY).await, free_address());
    relay(
        ([127, 0, 0, 2], bind.address.port()).into(),
        &bind,
        |answer| answer.answers.clear(),
    )
    .await;
    let second_hand = |answer: &mut Message| {
        (
            answer.metadata.authoritative,
            answer.metadata.recursion_available,
        ) = (false, true)
    };
    relay(outside, &bind, second_hand).await;
    let (solvers, dns) = (
        solvers_asking(bind.address.port()),
        impatient(&DnsSettings {
            resolvers: vec![outside],
            ..bind.section()
        }),
    );
    let response = [locate(&solvers, Method::Dns(&dns), "example.test", "tok")
        .await
        .unwrap()];
    assert!(solvers.await_visible(&response).await.is_err());
    solvers.publish(&response[0]).await.unwrap();
    solvers.await_visible(&response).await.unwrap();
}

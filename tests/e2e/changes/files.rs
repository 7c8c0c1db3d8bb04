//! A certificate that somebody else issues.

use crate::harness::*;

#[test]
fn only_a_good_pair_replaces_the_one_in_use() {
    let (mut host, ca) = (Host::new(), TestCa::generate());
    let web =
        "[certificate.web]\ncert_file = 'bought.pem'\nkey_file = 'bought.key'\nservices = 'app'\n";
    host.write(
        "config.toml",
        format!(
            "state_dir = 'state'\n[issuer.bought]\nkind = 'files'\n{web}{}",
            host.recording_service("app")
        ),
    );
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("bought.key");
    let [(first, first_key), (second, second_key)] = [(); 2].map(|()| ca.issue(&["a.test"]));
    let put = |chain: &str, key: &str| {
        _ = (
            host.write("bought.pem", chain),
            host.write("bought.key", key),
        )
    };
    put(&(first + &ca.root_pem()), &first_key);
    (0..2).for_each(|_| _ = host.renew());
    host.run(&["status", "a.test"]).expect_success();

    let public_key = Certificate::from_pem(&second).public_key();
    let expired = ca.chain_for(
        &public_key,
        &["a.test"],
        std::time::SystemTime::now() - 2 * DAY,
        DAY,
    );
    for (chain, key, cause) in [
        (&*second, &first_key, "does not match"),
        (&second[..second.len() - 99], &second_key, "cut off"),
        (&expired, &second_key, "expired"),
    ] {
        put(chain, key);
        host.run(&["renew"]).expect_code(1).expect_text(cause);
        assert_eq!(host.assert_state("web", "at-risk")["revision"], 1);
    }
    put(
        &ca.chain_for(
            &public_key,
            &["a.test"],
            std::time::SystemTime::now(),
            90 * DAY,
        ),
        &second_key,
    );
    host.renew();
    assert_eq!(
        (
            host.assert_matching_pair("web").public_key(),
            host.reloads("app").len()
        ),
        (public_key, 2)
    );

    let left = host
        .leaf("web")
        .not_after
        .duration_since(std::time::SystemTime::now())
        .unwrap();
    host.set_clock(left.as_secs() as i64 * 9 / 10);
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("put a new pair");
}

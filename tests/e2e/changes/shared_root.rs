//! Three nodes change the root that they share.

use crate::harness::*;

fn make_root(host: &Host, name: &str) -> (String, String) {
    let words = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 999 -keyout k -out c -subj /CN={name} -addext keyUsage=keyCertSign"
    );
    Process::run(
        command("openssl")
            .args(words.split(' '))
            .current_dir(host.path("")),
    )
    .expect_success();
    (host.read("c"), host.read("k"))
}

#[test]
fn every_node_trusts_every_other_after_each_step() {
    let nodes = [Host::new(), Host::new(), Host::new()];
    let ((old, old_key), (new, new_key)) =
        (make_root(&nodes[0], "old"), make_root(&nodes[0], "new"));
    let both = format!("{old}{new}");
    let steps = [
        (&old, &old_key, "healthy"),
        (&both, &old_key, "put the new root's key"),
        (&both, &new_key, "take the old root out"),
        (&new, &new_key, "healthy"),
    ];
    for (step, (roots, key, next)) in steps.into_iter().enumerate() {
        for node in &nodes {
            _ = (node.write("root.pem", roots), node.write("root.key", key));
            let node_section = certificate("node", &["node.test"])
                + "usages = ['server', 'client']\noutput = { path = 'ca.pem', format = 'ca' }\n";
            node.configure_local(&format!(
                "[issuer.local]\nroot_cert_file = 'root.pem'\nroot_key_file = 'root.key'\n{node_section}"
            ));
            node.force("node");
            node.run(&["status"]).expect_success().expect_text(next);
            for (peer, other) in nodes
                .iter()
                .flat_map(|peer| nodes.iter().map(move |other| (peer, other)))
                .filter(|_| step > 0)
            {
                Process::run(
                    command("openssl")
                        .args(["verify", "-CAfile"])
                        .arg(peer.path("ca.pem"))
                        .arg(other.file("node", "cert.pem")),
                )
                .expect_success();
            }
        }
    }
    for node in &nodes {
        assert_eq!(node.read("ca.pem"), new);
    }
}

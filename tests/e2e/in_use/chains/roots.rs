//! A given root that has leaked.

use super::scene::*;
use crate::delivery::scene::{declare_web, output};
use crate::harness::*;

pub const GIVEN_ROOT: &str =
    "[issuer.local]\nroot_cert_file = 'root.pem'\nroot_key_file = 'root.key'\n";

#[test]
fn a_root_that_leaves_the_file_leaves_every_output_at_once() {
    let ca = PrivateCa::new();
    let new_root = Party::ca("New Root");
    let new_pem = new_root.by(&new_root, 900);
    // The signing key is replaced, or only the root above it.
    let replacements = [
        (new_pem.clone(), new_root.key()),
        (ca.sub.by(&new_root, 900) + &new_pem, ca.sub.key()),
    ];

    for (roots, key) in replacements {
        let host = Host::new();
        declare_web(&host, &(output("ca.pem", "ca") + GIVEN_ROOT));
        host.write("root.pem", ca.sub_for(900) + &ca.root_pem());
        host.write("root.key", ca.sub.key());
        host.renew();

        host.write("root.pem", &roots);
        host.write("root.key", key);
        host.renew();

        host.run(&["rollback", "web"])
            .expect_code(1)
            .expect_text("no longer its issuer's");

        assert_eq!(host.read("ca.pem"), roots);
        assert_eq!(host.read(host.file("web", "chain.pem")), roots);
        Certificate::assert_chain(&host.file("web", "fullchain.pem"), &new_pem);
    }
}

//! How the server must answer after an `add` that succeeded.

use rustls::pki_types::CertificateDer;

use super::case::Case;
use super::client::{Answers, Client, Page, Target};

pub struct Intent<'a> {
    pub case: &'a Case,
    pub before: &'a Answers,
    /// What the site served before, if it had TLS.
    pub old_leaf: CertificateDer<'static>,
    pub new_leaf: CertificateDer<'static>,
}

impl Intent<'_> {
    /// A text for each answer that is not as intended.
    pub fn violations(&self, client: &Client) -> Vec<String> {
        let mut violations = Vec::new();
        for (target, now) in client.ask_all(self.case) {
            if let Err(rule) = self.check(client, &target, now.as_ref()) {
                let was = &self.before[&self.reference(&target)];
                violations.push(format!("{target} {rule}\n  was {was:?}\n  is  {now:?}"));
            }
        }
        violations
    }

    fn check(&self, client: &Client, target: &Target, now: Option<&Page>) -> Verdict {
        let was = self.before[&self.reference(target)].as_ref();
        if !self.is_ours(target) {
            return self.check_other(target, was, now);
        }

        let was = was.expect("the site answered before");
        let now = now.ok_or("must answer")?;
        match target.address.port() {
            443 => self.check_https(target, was, now)?,
            80 if self.case.wants_redirect => {
                // Without mod_rewrite, the operator's own redirect of one path comes first.
                let is_own_redirect = now.location.is_some() && now == was;
                require(
                    is_upgrade(target, now) || is_own_redirect,
                    "must redirect to HTTPS",
                )?;
            }
            _ => require(now == was, "must answer as before")?,
        }
        require(client.reaches_a_page(target, now), "must end at a page")
    }

    fn check_https(&self, target: &Target, was: &Page, now: &Page) -> Verdict {
        require(self.has_new_leaf(now), "must have the new certificate")?;
        if self.case.has_tls {
            return require(is_same_page(was, now), "must answer as before");
        }

        if is_upgrade(target, was) {
            // The operator's redirect hid the page, so only its status is known.
            let expected = (target.path.as_str(), now.status);
            let is_expected = self.case.paths().contains(&expected);
            return require(is_expected, "must have the status of the site's own page");
        }

        let is_same = is_same_page(&as_if_plain(was), &as_if_plain(now));
        require(is_same, "must answer as HTTP did")
    }

    fn check_other(&self, target: &Target, was: Option<&Page>, now: Option<&Page>) -> Verdict {
        // Once port 443 is open, some site has to answer for the names that have no TLS.
        if target.address.port() == 443 && was.is_none() {
            return Ok(());
        }

        // If the site is the default one, names that it does not have get its certificate.
        if let (Some(was), Some(now)) = (was, now)
            && was.leaf.as_ref() == Some(&self.old_leaf)
            && self.has_new_leaf(now)
            && !self.case.names.matched.contains(&target.name.as_str())
        {
            return require(is_same_page(was, now), "must answer as before");
        }

        require(now == was, "must answer as before")
    }

    /// Whether this is a name of the certificate, at an address of the site.
    fn is_ours(&self, target: &Target) -> bool {
        self.case.names.certified.contains(&target.name.as_str())
            && (target.address.is_ipv4() || self.case.has_ipv6)
            && [80, 443].contains(&target.address.port())
    }

    /// The request whose earlier answer counts.
    fn reference(&self, target: &Target) -> Target {
        if self.is_ours(target) && !self.case.has_tls {
            return target.on_port(80);
        }
        target.clone()
    }

    fn has_new_leaf(&self, page: &Page) -> bool {
        page.leaf.as_ref() == Some(&self.new_leaf)
    }
}

/// The error is the rule that was broken.
type Verdict = Result<(), &'static str>;

fn require(is_met: bool, rule: &'static str) -> Verdict {
    if is_met { Ok(()) } else { Err(rule) }
}

/// Whether `page` is a permanent redirect to the same name and path over HTTPS.
fn is_upgrade(target: &Target, page: &Page) -> bool {
    let secure = format!("https://{}{}", target.name, target.path);
    // The case of an escape's digits means nothing (RFC 3986, section 2.1).
    let location = page.location.as_ref().map(|url| url.replace("%3f", "%3F"));
    [301, 308].contains(&page.status) && location == Some(secure)
}

fn is_same_page(was: &Page, now: &Page) -> bool {
    was.status == now.status && was.location == now.location && was.content == now.content
}

fn as_if_plain(page: &Page) -> Page {
    let plain = |text: &str| text.replace("https://", "http://").replace("443", "80");
    Page {
        status: page.status,
        location: page.location.as_deref().map(plain),
        content: plain(&page.content),
        leaf: None,
    }
}

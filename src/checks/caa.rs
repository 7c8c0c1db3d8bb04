//! Whether CAA records let the issuer issue (RFC 8659), to our account and by our challenge (RFC 8657).

use super::exam::{Account, Authority, Exam, has_public_ca};
use super::{Level, Verdict};
use crate::config::Certificate;
use crate::model::Identifier;
use crate::model::text::{one_line, some_of};
use crate::net::dns::{Caa, LookupError};

const CHECK: &str = "caa";
/// Any other tag that is marked critical forbids issuance (RFC 8659, section 4.1).
const KNOWN_TAGS: [&str; 7] = [
    "issue",
    "issuewild",
    "iodef",
    "issuemail",
    "issuevmc",
    "contactemail",
    "contactphone",
];

/// One verdict for each of the certificate's issuers.
pub async fn check(exam: &Exam, certificate: &Certificate, name: &Identifier) -> Vec<Verdict> {
    // A baseline asks no CA who it is.
    if exam.depth_of(&certificate.name) == Some(crate::plan::preflight::Depth::Baseline) {
        return Vec::new();
    }
    if matches!(name, Identifier::Ip(_)) {
        return Vec::new();
    }
    let (place, records) = match relevant_set(exam, certificate, &name.base()).await {
        Ok(Some(found)) => found,
        Ok(None) => {
            return vec![Verdict::ok(
                CHECK,
                format!("no CAA record restricts {name}"),
            )];
        }
        Err(error) => return vec![unanswered(&error, name, has_public_ca(certificate))],
    };
    let method = &certificate.challenge.method(name).kind().to_string();
    let verdicts = certificate
        .issuers
        .iter()
        .enumerate()
        .filter_map(|(rank, issuer)| {
            let authority = exam.once.authorities.known(&issuer.name)?;
            let verdict = Case {
                name,
                place: &place,
                issuer: &issuer.name,
                authority: &authority,
                method,
            }
            .judge(&records);
            Some(if rank == 0 {
                verdict
            } else {
                verdict.at_worst(Level::Warning)
            })
        });
    verdicts.collect()
}

/// RFC 8659, section 3: the records of the name, or else of its nearest parent that has any.
async fn relevant_set(
    exam: &Exam,
    certificate: &Certificate,
    name: &str,
) -> Result<Option<(String, Vec<Caa>)>, LookupError> {
    for place in std::iter::successors(Some(name), |name| Some(name.split_once('.')?.1)) {
        let records = exam
            .lookups
            .caa(exam.resolvers_for(certificate), place)
            .await?;
        if !records.is_empty() {
            return Ok(Some((place.to_owned(), records)));
        }
    }
    Ok(None)
}

fn unanswered(error: &LookupError, name: &Identifier, is_public: bool) -> Verdict {
    let message = format!("the CAA records of {name} cannot be looked up: {error}");
    match error {
        _ if error.is_server_failure() => Verdict::new(
            if is_public {
                Level::Error
            } else {
                Level::Warning
            },
            CHECK,
            message,
            "a CA that checks CAA refuses when that happens to it; fix the zone's name servers or its DNSSEC",
        ),
        _ => Verdict::unknown(
            CHECK,
            message,
            "give a recursive resolver that answers with `--resolver`",
        ),
    }
}

struct Case<'a> {
    name: &'a Identifier,
    /// Where the records are.
    place: &'a str,
    issuer: &'a str,
    authority: &'a Authority,
    method: &'a str,
}

/// The value of an `issue` or `issuewild` record (RFC 8659, section 4.2).
struct Grant<'a> {
    /// Empty if it allows nobody.
    identity: &'a str,
    parameters: Vec<(&'a str, &'a str)>,
}

impl Case<'_> {
    fn judge(&self, records: &[Caa]) -> Verdict {
        let Self {
            name,
            place,
            issuer,
            authority,
            ..
        } = self;
        if let Some(record) = records
            .iter()
            .find(|record| record.critical && !KNOWN_TAGS.contains(&&*record.tag))
        {
            let tag = one_line(&record.tag, 50);
            let message = format!(
                "CAA at {place} forbids every CA for {name}: the unknown tag \"{tag}\" is critical"
            );
            return Verdict::error(
                CHECK,
                message,
                "correct the record's tag, or set its flags to 0",
            );
        }
        let has_wild = name.is_wildcard() && records.iter().any(|record| record.tag == "issuewild");
        let tag = if has_wild { "issuewild" } else { "issue" };
        let values: Vec<&str> = records
            .iter()
            .filter(|record| record.tag == tag)
            .map(|it| &*it.value)
            .collect();
        if values.is_empty() {
            return self.oddity(records, &[]).unwrap_or(Verdict::ok(
                CHECK,
                format!("no CAA record restricts {name}"),
            ));
        }
        let grants: Vec<_> = values
            .iter()
            .filter_map(|value| Grant::parse(value))
            .collect();
        let is_ours = |grant: &&Grant| {
            authority
                .identities
                .iter()
                .any(|it| it.eq_ignore_ascii_case(grant.identity))
        };
        // One record that allows it is enough.
        if let Some(best) = grants
            .iter()
            .filter(is_ours)
            .map(|grant| self.judge_grant(grant))
            .max()
        {
            return self
                .oddity(records, &values)
                .filter(|_| best.level == super::Level::Ok)
                .unwrap_or(best);
        }
        let listed = some_of(
            values
                .iter()
                .map(|value| format!("{tag} \"{}\"", one_line(value, 200))),
            8,
        );
        let identity = authority
            .identities
            .first()
            .map_or("THE-CA'S-IDENTITY", String::as_str);
        let record = format!("add the record `{place}. CAA 0 {tag} \"{identity}\"`");
        if authority.identities.is_empty() && grants.iter().any(|grant| !grant.identity.is_empty())
        {
            let message = format!(
                "CAA at {place} allows only {listed} for {name}, and issuer {issuer} has not said who it is"
            );
            return Verdict::warning(
                CHECK,
                message,
                format!("if it checks CAA and is none of these, {record}"),
            );
        }
        Verdict::error(
            CHECK,
            format!("CAA at {place} forbids issuer {issuer} for {name}: it has only {listed}"),
            record,
        )
    }

    /// What the RFC allows, or a lenient reader would, and Let's Encrypt's Boulder refuses.
    fn oddity(&self, records: &[Caa], values: &[&str]) -> Option<Verdict> {
        let is_ours = |value: &&&str| {
            let identity = value.split(';').next().unwrap_or_default().trim();
            self.authority
                .identities
                .iter()
                .any(|it| it.eq_ignore_ascii_case(identity))
        };
        let flaw = |value: &&str| match value.split_once(';').unwrap_or((value, "")) {
            (identity, _) if identity.contains(|it: char| it.is_ascii_uppercase()) => {
                Some(("an issuer in upper case", "write it in lower case"))
            }
            (_, parameters) if parameters.trim_end().ends_with(';') => {
                Some(("`;` after the last parameter", "remove that `;`"))
            }
            _ => None,
        };
        let flagged = records
            .iter()
            .any(|record| record.has_flag_one && !KNOWN_TAGS.contains(&&*record.tag));
        let flaws: Option<Vec<_>> = values.iter().filter(is_ours).map(flaw).collect();
        let unknown_tag = flagged.then_some(("an unknown tag with flag 1", "set its flags to 0"));
        let (what, fix) = unknown_tag.or_else(|| flaws?.first().copied())?;
        Some(Verdict::warning(
            CHECK,
            format!(
                "CAA at {} has {what}, for which Let's Encrypt refuses {}",
                self.place, self.name
            ),
            fix,
        ))
    }

    fn judge_grant(&self, grant: &Grant) -> Verdict {
        let Self {
            name,
            place,
            issuer,
            authority,
            method,
        } = self;
        let allows = format!("CAA at {place} allows issuer {issuer} for {name}");
        for methods in grant.values_of("validationmethods") {
            if !methods.split(',').any(|allowed| allowed.trim() == *method) {
                let message = format!(
                    "{allows} only by {}, and not by {method}",
                    one_line(methods, 200)
                );
                return Verdict::error(
                    CHECK,
                    message,
                    format!("add {method} to its `validationmethods`, or change `challenge`"),
                );
            }
        }
        let wanted = match grant.values_of("accounturi").collect::<Vec<_>>()[..] {
            [] => return Verdict::ok(CHECK, allows),
            [wanted] => wanted,
            // RFC 8657, section 3.
            _ => {
                return Verdict::error(
                    CHECK,
                    format!("{allows} with two `accounturi`, which no account meets"),
                    "give each account a record of its own",
                );
            }
        };
        let only = format!("{allows} only with the account {}", one_line(wanted, 300));
        let show = format!("`certkeeper account show {issuer}`");
        match &authority.account {
            Account::At(ours) if ours == wanted => {
                Verdict::ok(CHECK, format!("{allows}, with our account"))
            }
            Account::At(ours) => Verdict::error(
                CHECK,
                format!("{only}, and ours is {ours}"),
                format!("set its `accounturi` to {ours}"),
            ),
            Account::None => Verdict::error(
                CHECK,
                format!("{only}, and the first order will make another"),
                format!(
                    "give that account's key as `account_key_file`, or set `accounturi` to what {show} prints after the first order"
                ),
            ),
            Account::Unknown => Verdict::unknown(
                CHECK,
                format!("{only}, and ours is not known"),
                format!("compare its `accounturi` with {show}"),
            ),
        }
    }
}

impl<'a> Grant<'a> {
    /// A malformed value allows nobody.
    fn parse(value: &'a str) -> Option<Self> {
        let mut parts = value.split(';').map(str::trim);
        let identity = parts.next()?;
        let parameters = parts
            .filter(|part| !part.is_empty())
            .map(|part| part.split_once('='));
        Some(Self {
            identity,
            parameters: parameters.collect::<Option<_>>()?,
        })
    }

    fn values_of(&self, key: &str) -> impl Iterator<Item = &'a str> {
        self.parameters
            .iter()
            .filter(move |(found, _)| found.trim().eq_ignore_ascii_case(key))
            .map(|(_, value)| value.trim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each record is `tag value`, with `!` before a critical tag.
    fn level(name: &str, account: Account, records: &[&str]) -> Level {
        let record = |text: &&str| {
            let (tag, value) = text.split_once(' ').unwrap();
            Caa {
                has_flag_one: tag.starts_with('1'),
                critical: tag.starts_with('!'),
                tag: tag.trim_start_matches(['!', '1']).into(),
                value: value.into(),
            }
        };
        let authority = Authority {
            identities: vec!["ca.test".into()],
            account,
        };
        let case = Case {
            name: &name.parse().unwrap(),
            place: "a.test",
            issuer: "ca",
            authority: &authority,
            method: "dns-01",
        };
        case.judge(&records.iter().map(record).collect::<Vec<_>>())
            .level
    }

    #[test]
    fn records_are_read_as_a_ca_reads_them() {
        let cases: [(&str, &[&str], Level); 19] = [
            ("a.test", &["issue ca.test", "1odd x"], Level::Warning),
            ("a.test", &["issue ca.test; a=b;"], Level::Warning),
            ("a.test", &["issue CA.test", "issue ca.test"], Level::Ok),
            ("a.test", &["iodef mailto:a@a.test"], Level::Ok),
            (
                "a.test",
                &["issue other.test", "issue  CA.test ; "],
                Level::Warning,
            ),
            ("a.test", &["issue other.test"], Level::Error),
            ("a.test", &["issue ;"], Level::Error),
            ("a.test", &["issue ca.test; nonsense"], Level::Error),
            ("a.test", &["issuewild ;"], Level::Ok),
            ("*.a.test", &["issue ca.test", "issuewild ;"], Level::Error),
            ("*.a.test", &["issue ;", "issuewild ca.test"], Level::Ok),
            ("*.a.test", &["issue other.test"], Level::Error),
            ("a.test", &["issue ca.test", "!future x"], Level::Error),
            ("a.test", &["!issue ca.test", "future x"], Level::Ok),
            (
                "a.test",
                &["issue ca.test; validationmethods=http-01"],
                Level::Error,
            ),
            (
                "a.test",
                &["issue ca.test; validationmethods=http-01,dns-01; accounturi=https://ca/1"],
                Level::Ok,
            ),
            (
                "a.test",
                &["issue ca.test; accounturi=https://ca/2"],
                Level::Error,
            ),
            (
                "a.test",
                &[
                    "issue ca.test; accounturi=https://ca/2",
                    "issue ca.test; accounturi=https://ca/1",
                ],
                Level::Ok,
            ),
            (
                "a.test",
                &["issue ca.test; accounturi=https://ca/1; accounturi=https://ca/1"],
                Level::Error,
            ),
        ];
        for (name, records, expected) in cases {
            assert_eq!(
                level(name, Account::At("https://ca/1".into()), records),
                expected,
                "{name} {records:?}"
            );
        }
    }

    #[test]
    fn an_account_that_does_not_exist_yet_cannot_be_the_one() {
        let records = ["issue ca.test; accounturi=https://ca/1"];
        assert_eq!(level("a.test", Account::None, &records), Level::Error);
        assert_eq!(level("a.test", Account::Unknown, &records), Level::Unknown);
    }
}

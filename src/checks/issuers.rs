//! The CAs: whether they answer and are trusted, what they demand, and what time they have.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::AccessFlags;

use super::exam::{Account, Authority, Exam, on_disk};
use super::{Level, Subject, Verdict, each, needs};
use crate::config::{
    AcmeIssuer, Certificate, Issuer, IssuerKind, LocalIssuer, LocalRoot, well_known,
};
use crate::issuer::acme::{About, AccountStatus, NoDirectory};
use crate::model::Timestamp;
use crate::model::order::IssuerErrorKind;
use crate::model::text::{one_line, relative, some_of, span};
use crate::os;
use crate::store::files::roots;

/// Far more than a synchronised clock is ever off.
const SKEW_WARNING: Duration = Duration::from_secs(30);
/// From here on, TSIG and the signed requests of cloud providers are refused.
const SKEW_ERROR: Duration = Duration::from_secs(300);
const SET_CLOCK: &str =
    "set this host's clock, and keep it set with NTP (`timedatectl set-ntp true`)";

pub async fn check(exam: &Exam) {
    check_those_of(exam, &exam.certificates).await;
}

pub async fn check_those_of(exam: &Exam, certificates: &[Arc<Certificate>]) {
    let first_choices: BTreeSet<_> = certificates
        .iter()
        .filter_map(|it| Some(&it.issuers.first()?.name))
        .collect();
    let used: BTreeSet<_> = certificates
        .iter()
        .flat_map(|it| &it.issuers)
        .map(|issuer| &issuer.name)
        .collect();
    // Before the first certificate is declared, the issuers are all that there is to check.
    let are_all_wanted = exam.config.certificates.is_empty() && exam.names.is_empty();
    let issuers = exam
        .config
        .issuers
        .values()
        .filter(|issuer| are_all_wanted || used.contains(&issuer.name));
    each(issuers, |issuer| {
        let worst = if are_all_wanted || first_choices.contains(&issuer.name) {
            Level::Error
        } else {
            Level::Warning
        };
        async move {
            let mut verdicts = match &issuer.kind {
                IssuerKind::Acme(acme) => check_acme(exam, issuer, acme).await,
                IssuerKind::Files => Vec::new(),
                IssuerKind::Local(local) => vec![check_local(exam, local).await],
            };
            verdicts.extend(check_root_file(exam, issuer).await);
            exam.record(
                &Subject::Issuer(issuer.name.clone()),
                verdicts.into_iter().map(|it| it.at_worst(worst)),
            );
        }
    })
    .await;
}

async fn check_acme(exam: &Exam, issuer: &Issuer, acme: &AcmeIssuer) -> Vec<Verdict> {
    let (directory, asked_at) = (&acme.endpoint.directory, os::now());
    let about = exam.registry.acme(acme).read_directory().await;
    let mut verdicts = match &about {
        Ok(about) => vec![
            Verdict::ok(
                "ca",
                format!("{directory} answers, and its TLS certificate is trusted"),
            ),
            judge_clock(about.time, asked_at, os::now()),
        ],
        Err(fault) => judge_fault(directory, fault),
    };
    let about = about.ok();
    let known = well_known::by_directory(directory);
    let needs_eab = about
        .as_ref()
        .map_or(known.is_some_and(|it| it.needs_eab), |about| {
            about.needs_eab
        });
    let (account, verdict) = check_account(exam, acme, needs_eab, about.is_some()).await;
    verdicts.push(verdict);
    verdicts.extend(
        about
            .iter()
            .flat_map(|about| judge_profiles(exam, issuer, about)),
    );

    let mut identities = about.map(|about| about.caa_identities).unwrap_or_default();
    identities.extend(
        known
            .iter()
            .flat_map(|known| known.caa_identities)
            .map(|identity| identity.to_string()),
    );
    exam.once
        .authorities
        .get(issuer.name.clone(), async {
            Authority {
                identities,
                account,
            }
        })
        .await;
    verdicts
}

fn judge_fault(
    directory: &str,
    NoDirectory {
        fault,
        is_out_of_date,
    }: &NoDirectory,
) -> Vec<Verdict> {
    let message = format!("cannot use {directory}: {fault}");
    let fix = match fault.kind {
        IssuerErrorKind::Unreachable | IssuerErrorKind::TimedOut | IssuerErrorKind::Lost => {
            "check `directory`, this host's DNS and outbound firewall, and `proxy` or $HTTPS_PROXY; or the CA is down"
        }
        IssuerErrorKind::Local => "correct the issuer's `ca_file` or `proxy`",
        _ => {
            "check that `directory` is the URL of the CA's ACME directory; or the CA is in trouble"
        }
    };
    let mut verdicts = vec![Verdict::failed("ca", &message, fix)];
    if *is_out_of_date {
        let message = format!(
            "the CA's TLS certificate is not valid at {}, the time on this host's clock",
            os::now()
        );
        verdicts.push(Verdict::warning(
            "clock",
            message,
            format!("if that time is wrong, {SET_CLOCK}"),
        ));
    }
    verdicts
}

/// The CA read its clock at some time between the question and the answer.
fn judge_clock(theirs: Option<Timestamp>, asked_at: Timestamp, answered_at: Timestamp) -> Verdict {
    let Some(theirs) = theirs else {
        return Verdict::unknown(
            "clock",
            "the CA's answer has no date to compare the clock with",
            "see `timedatectl`",
        );
    };
    let (skew, way) =
        (asked_at.since(theirs), "ahead of").max((theirs.since(answered_at), "behind"));
    if skew < SKEW_WARNING {
        return Verdict::ok("clock", "this host's clock agrees with the CA's");
    }
    let level = if skew < SKEW_ERROR {
        Level::Warning
    } else {
        Level::Error
    };
    Verdict::new(
        level,
        "clock",
        format!("this host's clock is {} {way} the CA's", span(skew)),
        SET_CLOCK,
    )
}

async fn check_account(
    exam: &Exam,
    acme: &AcmeIssuer,
    needs_eab: bool,
    is_reachable: bool,
) -> (Account, Verdict) {
    let files = exam.state.account_for(&acme.endpoint);
    let stored = on_disk(move || {
        let Some(key) = files.key()? else {
            return Ok(Account::None);
        };
        Ok(files.registration(&key)?.map_or(Account::Unknown, |known| {
            Account::At(one_line(&known.url, 300))
        }))
    });
    let mut account = match stored.await {
        Ok(account) => account,
        Err(error) => {
            let verdict = Verdict::failed(
                "account",
                &error.to_string(),
                "put the key there, readable for certkeeper",
            );
            let key = acme
                .endpoint
                .account_key_file
                .clone()
                .unwrap_or_else(|| exam.state.path().join("accounts"));
            return (
                Account::Unknown,
                exam.unless_denied(verdict, &key, AccessFlags::R_OK).await,
            );
        }
    };
    if is_reachable && !matches!(account, Account::None) {
        match exam.registry.acme(acme).account_status().await {
            Ok(Some(AccountStatus::Ended)) => {
                let fix = match acme.endpoint.account_key_file {
                    Some(_) => "put a new key at `account_key_file`",
                    None => {
                        "`certkeeper renew --force NAME` creates a new one; a CA with EAB may want new values for that"
                    }
                };
                return (
                    account,
                    Verdict::error(
                        "account",
                        "the CA has deactivated or revoked the account",
                        fix,
                    ),
                );
            }
            Ok(Some(AccountStatus::Missing)) => account = Account::None,
            Ok(Some(AccountStatus::Valid)) if matches!(account, Account::Unknown) => {
                return (
                    account,
                    Verdict::ok("account", "the CA has an account for the key"),
                );
            }
            _ => {}
        }
    }
    let lacks_eab = match &acme.eab {
        _ if matches!(account, Account::At(_)) => None,
        Some(eab) => needs::secret(exam, "the EAB's `hmac_key`", &eab.hmac_key).await,
        None => needs_eab.then(|| {
            Verdict::error(
                "account",
                "there is no account yet, and the CA requires an external account binding (EAB) to make one",
                "add `eab = { key_id = \"…\", hmac_key_file = \"…\" }` to the issuer, with the values from the CA",
            )
        }),
    };
    let verdict = match (&account, lacks_eab) {
        (Account::At(url), _) => Verdict::ok("account", format!("the stored account is {url}")),
        // The key may have an account already, and then needs no binding.
        (Account::Unknown, Some(verdict)) => verdict.at_worst(Level::Warning),
        (_, Some(verdict)) => verdict,
        (_, None) => Verdict::ok(
            "account",
            "no account is stored yet; the first order creates one",
        ),
    };
    (account, verdict)
}

fn judge_profiles(exam: &Exam, issuer: &Issuer, about: &About) -> Vec<Verdict> {
    let users = exam
        .certificates
        .iter()
        .filter(|it| it.issuers.iter().any(|other| other.name == issuer.name));
    let wanted: BTreeSet<_> = users
        .clone()
        .filter_map(|certificate| certificate.request_to(issuer).profile)
        .collect();
    let fix = match about.profiles.is_empty() {
        true => "it offers none, so leave `profile` out".to_owned(),
        false => format!("set `profile` to one of {}", some_of(&about.profiles, 10)),
    };
    let judge = |profile| match about.profiles.contains(&profile) {
        true => Verdict::ok(
            "profile",
            format!("the CA offers the profile \"{profile}\""),
        ),
        false => Verdict::error(
            "profile",
            format!("the CA has no profile \"{profile}\""),
            &fix,
        ),
    };
    if exam.background.is_none() {
        return wanted.into_iter().map(judge).collect();
    }
    // It concerns only the certificates that ask for it.
    for certificate in users.filter(|certificate| certificate.issuers.len() == 1) {
        exam.record(
            &Subject::of(certificate),
            certificate.request_to(issuer).profile.map(judge),
        );
    }
    Vec::new()
}

async fn check_local(exam: &Exam, local: &LocalIssuer) -> Verdict {
    let LocalRoot::Given {
        cert_file,
        key_file,
    } = local.root.clone()
    else {
        return Verdict::ok("root", "certkeeper makes the root, and rolls it over");
    };
    let fix = "put a valid root and its key at `root_cert_file` and `root_key_file`, on every node";
    let key = key_file.clone();
    let end = match on_disk(move || Ok(roots::given(&cert_file, &key_file)?.not_after())).await {
        Ok(end) => end,
        Err(error) => {
            return exam
                .unless_denied(
                    Verdict::failed("root", &error.to_string(), fix),
                    &key,
                    AccessFlags::R_OK,
                )
                .await;
        }
    };
    let now = os::now();
    let level = match end.since(now) {
        Duration::ZERO => Level::Error,
        left if left < local.validity.saturating_mul(2) => Level::Warning,
        _ => Level::Ok,
    };
    Verdict::new(
        level,
        "root",
        format!("the given root expires at {end} ({})", relative(end, now)),
        fix,
    )
}

async fn check_root_file(exam: &Exam, issuer: &Arc<Issuer>) -> Option<Verdict> {
    let root_file = issuer.acme()?.root_file.as_ref()?;
    let (state, issuer) = (exam.state.clone(), issuer.clone());
    let error = on_disk(move || Ok(state.trust_bundle(&issuer)?))
        .await
        .err()?;
    let verdict = Verdict::failed(
        "root",
        &error.to_string(),
        "point `root_file` at the CA's roots, in PEM",
    );
    Some(
        exam.unless_denied(verdict, root_file, AccessFlags::R_OK)
            .await,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_a_wrong_clock() {
        let at = Timestamp::from_seconds;
        assert_eq!(
            judge_clock(Some(at(1200)), at(1000), at(1400)).level,
            Level::Ok
        );
        assert_eq!(
            judge_clock(Some(at(900)), at(1000), at(1400)).level,
            Level::Warning
        );
        assert!(
            judge_clock(Some(at(2000)), at(1000), at(1400))
                .message
                .contains("10 minutes behind")
        );
    }
}

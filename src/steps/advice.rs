//! Asking the CA when it wants a certificate renewed (RFC 9773). A failure here blocks nothing.

use super::{Context, Control, Halt, Managed};
use crate::model::order::FaultKind;
use crate::plan::{Next, renewal};

pub async fn ask(cx: &Context, managed: &Managed, control: &Control) -> Result<(), Halt> {
    cx.store.settle(&managed.name).await?;
    let record = cx.store.record(&managed.name);
    let (Next::Do(()), Some(current)) = (cx.plan(managed, control.urges, renewal::advice_due), &record.current) else {
        return Ok(());
    };
    let mut issuers = managed.certificate.iter().flat_map(|certificate| &certificate.issuers);
    let (Some(issuer), Some(id)) = (issuers.find(|it| it.directory() == current.directory), &current.ari_id) else {
        return Ok(());
    };

    let answer = control.unless_cancelled(cx.issuers.issuer(issuer).suggestion(id)).await?;
    let (earlier, now) = (record.advice.as_ref(), cx.now());
    let advice = match answer {
        Ok(Some(suggestion)) => renewal::advice(current, earlier, &suggestion, now, cx.effects.jitter()),
        Ok(None) => renewal::no_advice(current, earlier, None, now),
        Err(fault) => {
            tracing::debug!(certificate = managed.name.as_str(), "no renewal information: {fault}");
            let retry_after =
                if let FaultKind::RateLimited { retry_after, .. } = fault.kind { retry_after } else { None };
            renewal::no_advice(current, earlier, retry_after, now)
        }
    };
    Ok(cx.store.advised(&managed.name, current.revision, &advice).await?)
}

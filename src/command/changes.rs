//! Kept until the last caller has moved.

use crate::jobs::Context;
use crate::jobs::reconcile::owned;
use crate::model::{CertificateName, ChallengeResponse, Problem};

#[deprecated(note = "use jobs::reconcile::owned::forget_responses, which has the same arguments")]
pub async fn forget_published(
    cx: &Context,
    name: &CertificateName,
    responses: &[ChallengeResponse],
) -> Result<(), Problem> {
    owned::forget_responses(cx, name, responses).await
}

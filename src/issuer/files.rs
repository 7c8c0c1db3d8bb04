//! An issuer that is somebody else. Its certificates come as files, so it takes no request.

use async_trait::async_trait;

use super::{Issuer, Order};
use crate::model::order::{AriResponse, IssuerError, RevocationReason};
use crate::model::{OrderRef, Request};
use crate::pki::{Chain, Key};

pub(super) struct NoOrders {
    pub is_local: bool,
}

fn refusal<T>() -> Result<T, IssuerError> {
    Err(IssuerError::local(
        "it comes from files, so ask whoever issued it",
    ))
}

#[async_trait]
impl Issuer for NoOrders {
    async fn offers_profile(&self, _: &str) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn is_in_crl(&self, _: &Chain) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn update_contact(&self) -> Result<bool, IssuerError> {
        Ok(false)
    }

    async fn prepare(&self) -> Result<(), IssuerError> {
        refusal()
    }

    async fn place(&self, _: &Request, _: Option<&str>) -> Result<Box<dyn Order>, IssuerError> {
        refusal()
    }

    async fn resume(&self, _: &OrderRef, _: &Request) -> Result<Box<dyn Order>, IssuerError> {
        refusal()
    }

    async fn suggestion(&self, _: &str) -> Result<Option<AriResponse>, IssuerError> {
        Ok(None)
    }

    async fn revoke(
        &self,
        _: &Chain,
        _: Option<&Key>,
        _: RevocationReason,
    ) -> Result<(), IssuerError> {
        if self.is_local { Ok(()) } else { refusal() }
    }
}

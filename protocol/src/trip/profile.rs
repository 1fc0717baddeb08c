//! What one party of a trip sees of the other.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Code, DriverId, Name, Problem, id::RiderId};

pub const LABEL_BYTES_MAX: usize = 256;
pub const TEXT_BYTES_MAX: usize = 2000;

/// The body of `PUT /v1/me/profile`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Profile {
    pub name: String,
    pub vehicle: Option<String>,
    pub description: Option<String>,
    pub picture_url: Option<String>,
}

/// A driver belongs to one market, and a rider to the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Person {
    Rider(RiderId),
    Driver(Name, DriverId),
}

impl Profile {
    pub fn validate(&self) -> Result<(), Problem> {
        if self.name.trim().is_empty() {
            return Err(Code::Invalid.because("name: must not be empty"));
        }
        check_text("name", Some(&self.name), LABEL_BYTES_MAX)?;
        check_text("vehicle", self.vehicle.as_deref(), LABEL_BYTES_MAX)?;
        check_text("description", self.description.as_deref(), TEXT_BYTES_MAX)?;
        check_text("picture_url", self.picture_url.as_deref(), TEXT_BYTES_MAX)?;
        // The other party's app opens it, so it must not be a script or a local file.
        let web = |scheme: &str| ["https", "http"].iter().any(|s| s.eq_ignore_ascii_case(scheme));
        match self.picture_url.as_deref().map(|url| url.split_once("://")) {
            Some(parts) if !parts.is_some_and(|(scheme, _)| web(scheme)) => {
                Err(Code::Invalid.because("picture_url: must start with https:// or http://"))
            }
            _ => Ok(()),
        }
    }
}

/// The rule for all free text that the store keeps.
pub fn check_text(field: &str, text: Option<&str>, bytes_max: usize) -> Result<(), Problem> {
    let text = text.unwrap_or_default();
    let cause = if text.len() > bytes_max {
        format!("must be at most {bytes_max} bytes long, not {}", text.len())
    } else if text.contains('\0') {
        // PostgreSQL cannot store one.
        "must not contain a NUL character".into()
    } else {
        return Ok(());
    };
    Err(Code::Invalid.because(format!("{field}: {cause}")))
}

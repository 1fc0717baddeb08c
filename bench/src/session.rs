//! What every benchmark does with the cluster that it is pointed at.

use hexhail_client::Client;
use hexhail_protocol::auth::{Role, TokenRequest};

/// A new caller in the first market, with a token that `ops` issues.
pub async fn caller(ops: &Client, role: Role, id: &str) -> anyhow::Result<Client> {
    Ok(ops.with_token(&ops.issue_token(&TokenRequest::new(role, id.parse()?)).await?))
}

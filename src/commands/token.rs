//! `hexhail token`.

use anyhow::{Context as _, Result};
use hexhail_protocol::{
    Name, Span,
    auth::{IssuedToken, Role, TokenRequest},
    id::Subject,
};

use super::Context;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// rider, driver, fleet or ops
    #[arg(long)]
    role: Role,
    /// Who the token is for: for a driver, the driver's id
    #[arg(long, value_name = "ID")]
    sub: Subject,
    /// One of the config's markets [default: the first]
    #[arg(long)]
    market: Option<Name>,
    /// One of the config's products [default: the first]
    #[arg(long)]
    product: Option<Name>,
    /// The vehicle's tags
    #[arg(long, value_delimiter = ',', value_name = "TAG,...")]
    tags: Option<Vec<Name>>,
    /// How long the token lasts
    #[arg(long, default_value_t = TokenRequest::DEFAULT_TTL)]
    ttl: Span,
}

pub fn run(Args { role, sub, market, product, tags, ttl }: Args, context: &Context) -> Result<()> {
    let token =
        context.issue(&TokenRequest { role, sub, market, product, tags, ttl: Some(ttl) }).context(
            "cannot make this token with the keys in --dir and the settings in --config",
        )?;
    if context.flags.json { output::json(&IssuedToken { token }) } else { output::line(token) }
}

//! `hexhail driver`.

use std::io::IsTerminal;

use anyhow::{Context as _, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hexhail_protocol::{
    DriverId, Name, Span,
    access::{BlockStatus, LinkRequest, TrackerLink},
    driver::{DriverStatus, RefusalStatus},
    ping::Duty,
};
use qrcode::{EcLevel, QrCode, render::unicode::Dense1x2};
use serde_json::json;
use url::{Host, Url};

use super::Context;
use crate::output;

/// Black on white whatever the terminal's colours, since not every scanner reads the reverse.
const QR_COLOURS: (&str, &str) = ("\x1b[30;107m", "\x1b[0m");

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether a car shows in nearby, and if not, why
    Show(Who),
    /// Keep a driver out of nearby and dispatch, whoever reports them
    Block(Who),
    /// Lift a block
    Unblock(Who),
    /// Print the link and QR code that set up a stock phone tracker
    Link(LinkArgs),
}

#[derive(clap::Args)]
pub struct Who {
    id: DriverId,
    /// The driver's market [default: the first]
    #[arg(long)]
    market: Option<Name>,
}

#[derive(clap::Args)]
pub struct LinkArgs {
    #[command(flatten)]
    who: Who,
    /// The vehicle's product [default: the market's first]
    #[arg(long)]
    product: Option<Name>,
    /// The vehicle's tags
    #[arg(long, value_delimiter = ',', value_name = "TAG,...")]
    tags: Option<Vec<Name>>,
    /// Print only this app's link
    #[arg(long)]
    app: Option<App>,
    /// Where phones reach a gateway [default: --url]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum App {
    Traccar,
    Osmand,
    Owntracks,
}

impl App {
    fn instruction(self) -> &'static str {
        match self {
            Self::Traccar => "Traccar Client: scan this in its settings.",
            Self::Osmand => "OsmAnd: paste this as the web address of online tracking.",
            Self::Owntracks => {
                "OwnTracks: allow external configuration in its settings, then open this."
            }
        }
    }

    /// Each asks for a fix every 4 s, parked or not, where the app lets a link say so.
    fn link(self, url: &str) -> String {
        match self {
            Self::Traccar => format!(
                "{url}?distance=0&interval=4&stop_detection=false&fastest_interval=4&accuracy=high"
            ),
            Self::Osmand => {
                format!(
                    "{url}?lat={{0}}&lon={{1}}&timestamp={{2}}&speed={{5}}&bearing={{6}}&speed_unit=mps"
                )
            }
            Self::Owntracks => {
                // Mode 3 is HTTP, and monitoring 2 is "move".
                let config = json!({
                    "_type": "configuration", "mode": 3, "url": url, "monitoring": 2,
                    "locatorInterval": 4, "moveModeLocatorInterval": 4,
                });
                let inline = BASE64_STANDARD.encode(config.to_string());
                format!("owntracks:///config?inline={}", inline.replace('+', "%2B"))
            }
        }
    }
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let (client, json) = (context.client()?, context.flags.json);
    let blocks = matches!(command, Command::Block(_));
    match command {
        Command::Show(Who { id, market }) => {
            let status = client.driver_status(&id, market.as_ref()).await?;
            if json { output::json(&status) } else { show(&status) }
        }
        Command::Block(Who { id, market }) | Command::Unblock(Who { id, market }) => {
            let status = client.set_blocked(&id, market.as_ref(), blocks).await?;
            let BlockStatus { id, market, blocked } = &status;
            match blocked {
                _ if json => output::json(&status),
                true => output::line(format!("{id:?} is blocked in market {market}.")),
                false => output::line(format!("{id:?} is not blocked in market {market}.")),
            }
        }
        Command::Link(LinkArgs { who, product, tags, app, public_url }) => {
            let base = public_base(public_url.as_ref().unwrap_or(&context.flags.url))?;
            let vehicle = LinkRequest { product, tags };
            let link = client.tracker_link(&who.id, who.market.as_ref(), &vehicle).await?;
            print_link(link, &base, app, json)
        }
    }
}

fn show(status: &DriverStatus) -> Result<()> {
    let ago = |ms| format!("{} ago", Span::from_secs(ms / 1000));
    let yes_or_no = |yes| if yes { "yes" } else { "no" }.to_owned();
    let mut facts = vec![
        ("market", status.market.to_string()),
        ("owner", status.owner.to_string()),
        ("listed", yes_or_no(status.listed)),
        ("blocked", yes_or_no(status.blocked)),
    ];
    facts.extend(status.duty.map(|duty| ("on duty", yes_or_no(duty == Duty::Available))));
    if let Some(fix) = &status.last_fix {
        facts.push(("last fix", format!("{}, {} ({})", fix.lat, fix.lng, ago(fix.age_ms))));
        facts.extend(fix.heading.map(|degrees| ("heading", format!("{degrees}°"))));
        facts.extend(fix.product.as_ref().map(|product| ("product", product.to_string())));
        let tags: Vec<_> = fix.tags.iter().map(Name::as_str).collect();
        facts.extend((!tags.is_empty()).then(|| ("tags", tags.join(", "))));
    }
    facts.extend(status.claim.as_ref().map(|claim| ("busy with", claim.trip_id.to_string())));
    facts.extend(status.reservation.as_ref().map(|kept| ("kept for", kept.rider_id.to_string())));
    facts.push(("trips", status.trips.to_string()));
    let refusal = |last: RefusalStatus| format!("{} ({})", last.reason, ago(last.age_ms));
    facts.extend(status.last_refusal.map(|last| ("last refusal", refusal(last))));
    output::line(format!("{}\n", output::printable(&status.summary)))?;
    let rows = facts.into_iter().map(|(fact, value)| [fact.into(), value]);
    output::table(["DRIVER", &output::printable(status.id.as_str())], rows)
}

fn public_base(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).with_context(|| format!("{text:?} is not a URL"))?;
    let is_plain = url.query().is_none() && url.fragment().is_none();
    ensure!(
        matches!(url.scheme(), "http" | "https") && is_plain,
        "a gateway's URL looks like https://cabs.example, not {text:?}"
    );
    Ok(url)
}

fn print_link(link: TrackerLink, base: &Url, app: Option<App>, json: bool) -> Result<()> {
    let TrackerLink { id, market, path } = link;
    let url = format!("{}{path}", base.as_str().trim_end_matches('/'));
    let all = [App::Traccar, App::Osmand, App::Owntracks];
    if json {
        let [traccar, osmand, owntracks] = all.map(|app| app.link(&url));
        let apps = json!({"traccar": traccar, "osmand": osmand, "owntracks": owntracks});
        return output::json(&json!({"id": id, "market": market, "url": url, "apps": apps}));
    }
    output::line(format!("Whoever has this link reports as {id:?} in market {market}:\n{url}"))?;
    let (ink, reset) = if std::io::stdout().is_terminal() { QR_COLOURS } else { ("", "") };
    for app in app.map_or(all.into(), |app| vec![app]) {
        let link = app.link(&url);
        output::line(format!("\n{}\n{link}", app.instruction()))?;
        let code = QrCode::with_error_correction_level(&link, EcLevel::L);
        let code = code.context("the link is too long for a QR code")?;
        for row in code.render::<Dense1x2>().build().lines() {
            output::line(format!("{ink}{row}{reset}"))?;
        }
    }
    let is_local = match base.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    if is_local {
        eprintln!("A phone cannot reach {base}: give an address that it can with --public-url.");
    }
    Ok(())
}

//! What a gateway keeps for browsers: the `[web]` settings, and the demo's controls.

use std::sync::OnceLock;

use hexhail_protocol::{Name, Point};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use url::Url;

/// The `[web]` section.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    /// The sites whose pages may call the API.
    pub(crate) cors_origins: Vec<Origin>,
    /// The console's base map.
    pub(crate) tiles: Option<Tiles>,
    pub(crate) tiles_credit: Option<String>,
}

/// A site as a browser spells it in `Origin`, or `*` for any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

impl Origin {
    pub fn admits(&self, origin: &[u8]) -> bool {
        self.0 == "*" || self.0.as_bytes() == origin
    }
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self(text));
        }
        let is_bare = |url: &Url| matches!(url.path(), "" | "/") && url.query().is_none();
        // Not `Url::origin`, which knows nothing of an app's own scheme, as in capacitor://localhost.
        let site = Url::parse(&text).ok().filter(is_bare).and_then(|url| site_of(&url));
        site.map(Self).ok_or_else(|| {
            format!("{text:?} must be like https://app.example.com, with no path, or be \"*\"")
        })
    }
}

/// `None` unless the host is plain enough to stand in a header.
fn site_of(url: &Url) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    let host = url.host_str().filter(|host| host.chars().all(is_plain))?;
    let port = url.port().map_or(String::new(), |port| format!(":{port}"));
    Some(format!("{}://{host}{port}", url.scheme()))
}

/// The address of a map's tiles, with `{z}`, `{x}` and `{y}` in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Tiles {
    pub template: String,
    pub site: String,
}

impl TryFrom<String> for Tiles {
    type Error = &'static str;

    fn try_from(template: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&template).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let marks = ["{z}", "{x}", "{y}"];
        let others = marks.iter().fold(template.replace("{r}", ""), |rest, m| rest.replace(m, ""));
        let is_template = marks.iter().all(|m| template.contains(m)) && !others.contains('{');
        let site = url.as_ref().and_then(site_of).filter(|_| is_template);
        let cause = "it must be like https://tiles.example.com/{z}/{x}/{y}.png, on one host";
        Ok(Self { site: site.ok_or(cause)?, template })
    }
}

impl From<Tiles> for String {
    fn from(tiles: Tiles) -> Self {
        tiles.template
    }
}

/// What `up --demo` lends the console.
pub struct Demo {
    pub centre: Point,
    /// Takes the names of workers to kill, and to start again a little later.
    pub kills: mpsc::Sender<Name>,
}

#[derive(Default)]
pub struct Web {
    pub config: WebConfig,
    pub demo: OnceLock<Demo>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_kept_as_a_browser_sends_it() {
        let read = |text: &str| Origin::try_from(text.to_owned()).ok().map(|origin| origin.0);
        assert_eq!(read("HTTPS://App.Example.com:443/").unwrap(), "https://app.example.com");
        for kept in ["http://localhost:3000", "capacitor://localhost", "*"] {
            assert_eq!(read(kept).unwrap(), kept);
        }
        for bad in ["app.example.com", "localhost:3000", "https://a.com/app", "https://*.a.com"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn tiles_come_from_one_host_that_cannot_rewrite_the_policy() {
        let site = |text: &str| Tiles::try_from(text.to_owned()).ok().map(|tiles| tiles.site);
        assert_eq!(
            site("https://t.example/{z}/{x}/{y}{r}.png?key=1").unwrap(),
            "https://t.example"
        );
        for bad in ["https://{s}.t.example/{z}/{x}/{y}", "https://a;b/{z}/{x}/{y}", "https://a/{z}"]
        {
            assert_eq!(site(bad), None, "{bad}");
        }
    }
}

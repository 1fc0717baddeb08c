//! Who is calling, and what the settings make of the markets and products that they name.

use hexhail_geo_index::Atlas;
use hexhail_protocol::{
    Code, Name, Point, Problem, Timestamp,
    auth::Role,
    id::Subject,
    ping::Vehicle,
    settings::{Edition, Market, Settings},
};

/// What a valid token says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub role: Role,
    pub sub: Subject,
    pub market: Option<Name>,
    pub product: Option<Name>,
    pub tags: Vec<Name>,
    pub issued_at: Timestamp,
    pub expires_at: Timestamp,
}

impl Caller {
    pub fn require(&self, roles: &[Role]) -> Result<(), Problem> {
        if roles.contains(&self.role) {
            return Ok(());
        }
        let roles = roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(" or ");
        Err(Code::Forbidden.because(format!("role: this call is for {roles}, not {}", self.role)))
    }

    /// The others are back ends, which may take more of a gateway.
    pub fn is_phone(&self) -> bool {
        matches!(self.role, Role::Rider | Role::Driver)
    }

    pub fn require_unexpired(&self, now: Timestamp) -> Result<(), Problem> {
        if now < self.expires_at {
            return Ok(());
        }
        Err(Code::Unauthorized.because(format!("token: it expired at {}", self.expires_at)))
    }

    pub fn market<'a>(&self, settings: &'a Settings) -> Result<&'a Market, Problem> {
        market(settings, self.market.as_ref()).map_err(not_of_this_cluster)
    }

    /// The market that the caller reports in, and what its vehicles offer there.
    pub fn vehicle<'a>(&self, edition: &'a Edition) -> Result<(&'a Market, Vehicle), Problem> {
        let market = self.market(&edition.settings)?;
        let vehicle = vehicle(edition, market, self.product.as_ref(), &self.tags);
        Ok((market, vehicle.map_err(not_of_this_cluster)?))
    }
}

/// The token was minted for other settings, so no change to the call would help.
fn not_of_this_cluster(problem: Problem) -> Problem {
    Code::Forbidden.because(format!("the token's {problem}"))
}

/// The market of that name, or without a name the first.
pub fn market<'a>(settings: &'a Settings, name: Option<&Name>) -> Result<&'a Market, Problem> {
    let mut markets = settings.markets.iter();
    markets.find(|market| name.is_none_or(|name| market.name == *name)).ok_or_else(|| {
        let name = name.map_or("", Name::as_str);
        Code::Invalid.because(format!("market: {name:?} is not one of the markets in the settings"))
    })
}

/// The place in the settings of the market that has the point in `field`.
#[inline]
pub fn market_at(atlas: &Atlas, field: &str, point: Point) -> Result<usize, Problem> {
    atlas.market_at(point).ok_or_else(|| {
        Code::OutsideServiceArea.because(format!("{field}: the point is outside every market"))
    })
}

/// The product of that name, or without a name the first that the market offers.
pub fn product<'a>(
    settings: &'a Settings,
    market: &Market,
    name: Option<&Name>,
) -> Result<&'a Name, Problem> {
    let offered = || settings.products.iter().map(|p| &p.name).filter(|p| market.offers(p));
    offered().find(|product| name.is_none_or(|name| *product == name)).ok_or_else(|| {
        let name = name.map_or("", Name::as_str);
        let known = offered().map(Name::as_str).collect::<Vec<_>>().join(", ");
        Code::Invalid.because(format!("product: {name:?} is not one of: {known}"))
    })
}

pub fn vehicle(
    edition: &Edition,
    market: &Market,
    name: Option<&Name>,
    tags: &[Name],
) -> Result<Vehicle, Problem> {
    let product = edition.product_code(product(&edition.settings, market, name)?)?;
    Ok(Vehicle { product, tags: edition.tag_set(tags)? })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub const NOW: i64 = 1_800_000_000_000;

    pub fn now() -> Timestamp {
        Timestamp::from_ms(NOW)
    }

    pub fn edition() -> Edition {
        Edition::new(Settings::default(), None, now())
    }

    pub fn caller(role: Role) -> Caller {
        let (issued_at, expires_at) = (now(), Timestamp::from_ms(NOW + 60_000));
        let sub = "a".parse().unwrap();
        Caller { role, sub, market: None, product: None, tags: vec![], issued_at, expires_at }
    }

    #[test]
    fn a_token_without_a_product_takes_the_first_that_its_market_offers() {
        let mut settings = Settings::default();
        settings.markets[0].products = Some(vec![Name::known("bike")]);
        let edition = Edition::new(settings, None, now());
        let (_, vehicle) = caller(Role::Driver).vehicle(&edition).unwrap();
        assert_eq!(edition.product_name(vehicle.product), Some(&Name::known("bike")));

        let xl = Caller { product: Some(Name::known("xl")), ..caller(Role::Driver) };
        let refusal = xl.vehicle(&edition).unwrap_err();
        assert_eq!(refusal.code, Code::Forbidden);
        assert_eq!(refusal.detail, r#"the token's product: "xl" is not one of: bike"#);
    }
}

//! One version of the settings, with the small codes that products and tags travel and rest as.

use serde::{Deserialize, Serialize};

use super::{PRODUCTS_MAX, Settings, TAGS_MAX};
use crate::{
    Name, Problem, Span, Timestamp,
    ping::{ProductCode, TagSet},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edition {
    pub version: u64,
    pub applied_at: Timestamp,
    pub settings: Settings,
    /// A name's code is its place here. Names keep their place when the settings drop or reorder
    /// them, because positions in RAM hold the codes.
    product_codes: Vec<Name>,
    tag_codes: Vec<Name>,
}

impl Edition {
    /// The edition that follows `previous`, if there is one. `settings` must be valid.
    pub fn new(settings: Settings, previous: Option<&Self>, now: Timestamp) -> Self {
        let (version, mut product_codes, mut tag_codes) = previous
            .map(|old| (old.version, old.product_codes.clone(), old.tag_codes.clone()))
            .unwrap_or_default();
        let products: Vec<_> = settings.products.iter().map(|p| p.name.clone()).collect();
        assign_codes(&mut product_codes, &products, PRODUCTS_MAX);
        assign_codes(&mut tag_codes, &settings.tags, TAGS_MAX);
        Self { version: version + 1, applied_at: now, settings, product_codes, tag_codes }
    }

    pub fn product_code(&self, name: &Name) -> Result<ProductCode, Problem> {
        let products = &self.settings.products;
        code("product", name, &self.product_codes, products.iter().map(|p| &p.name))
            .map(ProductCode)
    }

    pub fn product_name(&self, code: ProductCode) -> Option<&Name> {
        self.product_codes.get(usize::from(code.0))
    }

    #[inline]
    pub fn tag_set(&self, names: &[Name]) -> Result<TagSet, Problem> {
        names.iter().try_fold(TagSet::default(), |set, name| {
            Ok(TagSet(set.0 | 1 << code("tags", name, &self.tag_codes, self.settings.tags.iter())?))
        })
    }

    pub fn tag_names(&self, set: TagSet) -> Vec<Name> {
        let coded = self.tag_codes.iter().enumerate();
        coded.filter(|(code, _)| set.0 >> code & 1 == 1).map(|(_, name)| name.clone()).collect()
    }

    /// How long a position of this product stays fresh.
    pub fn stale_after(&self, code: ProductCode) -> Span {
        let product = self.product_name(code).and_then(|name| self.settings.product(name.as_str()));
        product.and_then(|p| p.stale_after).unwrap_or(self.settings.location.stale_after)
    }
}

fn code<'a>(
    field: &str,
    name: &Name,
    codes: &[Name],
    current: impl Iterator<Item = &'a Name> + Clone,
) -> Result<u8, Problem> {
    match codes.iter().position(|coded| coded == name) {
        Some(code) if current.clone().any(|known| known == name) => Ok(code as u8),
        _ => Err(Problem::not_one_of(field, name, current)),
    }
}

/// Gives each new name a code that was never used, or failing that one whose name is gone.
fn assign_codes(codes: &mut Vec<Name>, names: &[Name], codes_max: usize) {
    for name in names {
        if codes.contains(name) {
            continue;
        }
        if codes.len() < codes_max {
            codes.push(name.clone());
        } else if let Some(retired) = codes.iter_mut().find(|coded| !names.contains(coded)) {
            *retired = name.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_keeps_its_code_when_others_are_dropped() {
        let first = Edition::new(Settings::default(), None, Timestamp::default());
        let mut settings = Settings::default();
        let dropped = settings.products.remove(0).name;
        let second = Edition::new(settings, Some(&first), Timestamp::default());
        let xl = Name::known("xl");
        assert_eq!(second.product_code(&xl), first.product_code(&xl));
        let refusal = second.product_code(&dropped).unwrap_err();
        assert_eq!(refusal.detail, r#"product: "standard" is not one of: xl, bike"#);
    }
}

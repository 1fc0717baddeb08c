//! Ids that callers choose, and names that operators choose.

use compact_str::CompactString;

pub const ID_BYTES_MAX: usize = 128;
pub const NAME_BYTES_MAX: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadId {
    #[error("an id must be 1 to {ID_BYTES_MAX} bytes long, not {0}")]
    Length(usize),
    #[error("an id must not contain a NUL character")]
    Nul,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a name is 1 to {NAME_BYTES_MAX} ASCII letters, digits, '-' or '_', not {0:?}")]
pub struct BadName(String);

/// The rule for every id that a caller chooses.
#[inline]
pub fn check_id(text: &str) -> Result<(), BadId> {
    if !(1..=ID_BYTES_MAX).contains(&text.len()) {
        return Err(BadId::Length(text.len()));
    }
    // PostgreSQL cannot store one.
    if text.as_bytes().contains(&0) { Err(BadId::Nul) } else { Ok(()) }
}

fn check_name(text: &str) -> Result<(), BadName> {
    let plain = text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_');
    let valid = plain && (1..=NAME_BYTES_MAX).contains(&text.len());
    valid.then_some(()).ok_or_else(|| BadName(text.chars().take(NAME_BYTES_MAX + 1).collect()))
}

/// Declares a short string that is checked wherever one is made, decoding included.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:path, $error:ty) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        #[serde(try_from = "compact_str::CompactString")]
        #[schema(value_type = String)]
        pub struct $name(compact_str::CompactString);

        impl $name {
            #[inline]
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<compact_str::CompactString> for $name {
            type Error = $error;
            #[inline]
            fn try_from(text: compact_str::CompactString) -> Result<Self, $error> {
                $check(&text).map(|()| Self(text))
            }
        }

        impl std::str::FromStr for $name {
            type Err = $error;
            #[inline]
            fn from_str(text: &str) -> Result<Self, $error> {
                $check(text).map(|()| Self(text.into()))
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(
    /// A driver or vehicle, within one market.
    DriverId,
    check_id,
    BadId
);
checked_text!(
    /// A rider.
    RiderId,
    check_id,
    BadId
);
checked_text!(
    /// Whoever a token was issued to.
    Subject,
    check_id,
    BadId
);
checked_text!(
    /// A market, worker, product, tag or zone. Safe in a path, a key and a metric label.
    Name,
    check_name,
    BadName
);

impl Name {
    /// For the names that the code itself spells.
    pub fn known(text: &'static str) -> Self {
        assert!(check_name(text).is_ok(), "{text:?} is not a name");
        Self(CompactString::const_new(text))
    }

    /// A sort key that puts `w2` before `w10`.
    pub fn natural_order(&self) -> (&str, usize, &str) {
        (self.0.trim_end_matches(|c: char| c.is_ascii_digit()), self.0.len(), &self.0)
    }
}

impl From<DriverId> for CompactString {
    #[inline]
    fn from(id: DriverId) -> Self {
        id.0
    }
}

impl From<Subject> for DriverId {
    fn from(subject: Subject) -> Self {
        Self(subject.0)
    }
}

impl From<Subject> for RiderId {
    fn from(subject: Subject) -> Self {
        Self(subject.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_1_to_128_bytes_however_it_arrives() {
        assert!("é".repeat(64).parse::<DriverId>().is_ok());
        assert_eq!("é".repeat(65).parse::<DriverId>(), Err(BadId::Length(130)));
        assert!(serde_json::from_str::<DriverId>(r#""""#).is_err());
        assert!(crate::codec::decode::<DriverId>(&crate::codec::encode(&"a\0")).is_err());
    }
}

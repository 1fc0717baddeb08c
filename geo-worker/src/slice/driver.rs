//! One driver's state, and the rules that judge a ping against it.

use hexhail_protocol::{
    Point, Span, Timestamp,
    geo::EARTH_RADIUS_M,
    ping::{Duty, Fix, Heading, JUMP_M, ProductCode, Report, TagSet, Vehicle, Verdict},
    settings::{Edition, PRODUCTS_MAX},
    worker::Among,
};
use serde::{Deserialize, Serialize};

/// An arrival this much before the last is a clock that stepped back, not a ping sent again.
const CLOCK_STEP_MS: i32 = 5000;

/// Two gateways' clocks may differ by this much, so arrivals that are closer have no known order.
const GATEWAY_SKEW: Span = Span::from_ms(100);

/// The settings that pings are judged by.
#[derive(Debug)]
pub(super) struct Rules {
    stale_after: [Span; PRODUCTS_MAX],
    pub stale_after_max: Span,
    metres_per_ms: f64,
    tokens_per_ms: f32,
    burst: f32,
}

impl Rules {
    pub fn new(edition: &Edition) -> Self {
        let location = &edition.settings.location;
        let stale_after = std::array::from_fn(|code| edition.stale_after(ProductCode(code as u8)));
        Self {
            stale_after,
            stale_after_max: stale_after.into_iter().fold(Span::ZERO, Span::max),
            metres_per_ms: location.max_speed_kmh / 3600.0,
            tokens_per_ms: (location.pings_per_s / 1000.0) as f32,
            burst: location.ping_burst as f32,
        }
    }

    #[inline]
    pub fn stale_after(&self, product: ProductCode) -> Span {
        self.stale_after[usize::from(product.0) % PRODUCTS_MAX]
    }

    /// Whether one vehicle could have been at both.
    #[inline]
    fn agree(&self, a: Waypoint, b: Waypoint) -> bool {
        let allowed_m = JUMP_M + self.metres_per_ms * (a.at.ms() - b.at.ms()).abs() as f64;
        // North and then east is never the shorter way, and needs no trigonometry.
        let (from, to) = (a.point.e7(), b.point.e7());
        let detour_e7 = f64::from(from.0.abs_diff(to.0)) + f64::from(from.1.abs_diff(to.1));
        detour_e7 * (EARTH_RADIUS_M * 1e-7_f64.to_radians()) <= allowed_m
            || a.point.distance_m(b.point) <= allowed_m
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Waypoint {
    pub point: Point,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Marks(u8);

impl Marks {
    /// A fix has been applied.
    pub const PLACED: Self = Self(1);
    /// That fix was dated in the future, so its time is only a guess.
    const UNDATED: Self = Self(2);
    pub const OFFLINE: Self = Self(4);
    /// The driver has [`Doubts`].
    pub const DOUBTED: Self = Self(8);
    /// The driver has a last refusal.
    pub const REFUSED: Self = Self(16);
    pub const CLAIMED: Self = Self(32);
    /// Since it was last exported.
    pub const CHANGED: Self = Self(64);

    #[inline]
    pub fn has(self, mark: Self) -> bool {
        self.0 & mark.0 != 0
    }

    #[inline]
    pub fn set(&mut self, mark: Self, on: bool) {
        self.0 = if on { self.0 | mark.0 } else { self.0 & !mark.0 };
    }
}

/// What every driver has. The fields' order puts `marks` at the far end of a row from its id.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[repr(C)]
pub(super) struct Driver {
    /// Like `heading`, it means nothing until the driver is placed.
    pub fix: Waypoint,
    /// The low bits of the last arrival time, which are enough for a difference.
    heard_ms: i32,
    /// Rate tokens in use at that time.
    spent: f32,
    tags: TagSet,
    pub heading: Heading,
    pub product: ProductCode,
    pub marks: Marks,
}

/// What few drivers have: reasons not to take the next ping at its word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Doubts {
    /// The last two teleports since a fix was applied, latest first.
    suspects: [Option<Waypoint>; 2],
    sign_off: Option<SignOff>,
}

/// When a driver last said `offline`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct SignOff {
    arrived: Timestamp,
    /// The time of its fix if that was applied, and otherwise its arrival.
    dated: Timestamp,
}

/// The times that a ping is judged at.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    /// Never after `now`.
    pub arrived: Timestamp,
    pub now: Timestamp,
}

impl Driver {
    pub fn new(arrived: Timestamp) -> Self {
        let point = Point::from_e7(0, 0).expect("it is in range");
        Self {
            fix: Waypoint { point, at: Timestamp::default() },
            heard_ms: arrived.ms() as i32,
            spent: 0.0,
            tags: TagSet::default(),
            heading: Heading::UNKNOWN,
            product: ProductCode::default(),
            marks: Marks::default(),
        }
    }

    #[inline]
    pub fn vehicle(&self) -> Vehicle {
        Vehicle { product: self.product, tags: self.tags }
    }

    /// A fix far in the future is from before the clock stepped back, and its age is unknown.
    #[inline]
    pub fn is_fresh(&self, rules: &Rules, now: Timestamp) -> bool {
        self.marks.has(Marks::PLACED)
            && now.ms().abs_diff(self.fix.at.ms()) <= rules.stale_after(self.product).ms()
    }

    #[inline]
    pub fn among(&self) -> Among {
        if self.marks.has(Marks::CLAIMED) { Among::Claimed } else { Among::Free }
    }

    /// Placed and on duty.
    #[inline]
    pub fn is_available(&self) -> bool {
        self.marks.has(Marks::PLACED) && !self.marks.has(Marks::OFFLINE)
    }

    /// A driver whose pings are all refused is remembered too, so that ops can ask why. So is a
    /// claimed one, whose rider is shown the last position.
    #[inline]
    pub fn is_worth_keeping(&self, rules: &Rules, now: Timestamp) -> bool {
        let silent_ms = (now.ms() as i32).wrapping_sub(self.heard_ms).unsigned_abs();
        self.is_fresh(rules, now)
            || self.marks.has(Marks::CLAIMED)
            || self.marks.has(Marks::REFUSED)
                && u64::from(silent_ms) <= rules.stale_after(self.product).ms()
    }

    /// Takes a rate token, if there is one.
    #[inline]
    pub fn take_token(&mut self, rules: &Rules, arrived: Timestamp) -> bool {
        let elapsed_ms = (arrived.ms() as i32).wrapping_sub(self.heard_ms);
        if !(-CLOCK_STEP_MS..=0).contains(&elapsed_ms) {
            self.heard_ms = arrived.ms() as i32;
            let earned = elapsed_ms.unsigned_abs() as f32 * rules.tokens_per_ms;
            self.spent = (self.spent - earned).max(0.0);
        }
        // The allowance keeps rounding from refusing a ping that comes exactly on time.
        let granted = self.spent + 1.0 <= rules.burst + 1e-4;
        if granted {
            self.spent += 1.0;
        }
        granted
    }

    #[inline]
    pub fn judge(
        &mut self,
        report: &Report,
        has_token: bool,
        doubts: &mut Doubts,
        rules: &Rules,
        moment: Moment,
    ) -> Verdict {
        let verdict = match report.fix {
            Err(verdict) => verdict,
            Ok(_) if !has_token => Verdict::RateLimited,
            Ok(fix) => self.judge_fix(fix, report.vehicle.product, doubts, rules, moment),
        };
        let applied = verdict == Verdict::Applied;
        if applied || !self.marks.has(Marks::PLACED) {
            Vehicle { product: self.product, tags: self.tags } = report.vehicle;
        }
        let Moment { arrived, now } = moment;
        // One from the future was made before the clock stepped back, and orders nothing.
        let earlier = doubts.sign_off.filter(|off| off.arrived <= now);
        // A copy that was held up on its way must not undo what the driver has said since.
        let overtaken = (arrived + GATEWAY_SKEW..=now).contains(&self.fix.at);
        if report.duty == Duty::Offline && !overtaken {
            let dated = if applied { self.fix.at } else { arrived };
            doubts.sign_off = Some(earlier.map_or(SignOff { arrived, dated }, |off| SignOff {
                arrived: off.arrived.max(arrived),
                dated: off.dated.max(dated),
            }));
        } else if applied {
            // Within one buffer the order is known, whatever the dates.
            doubts.sign_off = earlier.filter(|off| {
                let same_buffer = report.follows && arrived == off.arrived;
                !same_buffer && (arrived < off.arrived || self.fix.at < off.dated)
            });
        }
        let offline = doubts.sign_off.is_some();
        self.marks.set(Marks::OFFLINE, offline);
        self.marks.set(Marks::DOUBTED, offline || doubts.suspects[0].is_some());
        verdict
    }

    #[inline]
    fn judge_fix(
        &mut self,
        fix: Fix,
        product: ProductCode,
        doubts: &mut Doubts,
        rules: &Rules,
        Moment { arrived, now }: Moment,
    ) -> Verdict {
        let new = Waypoint { point: fix.point, at: arrived - fix.age.unwrap_or(Span::ZERO) };
        let dated = self.marks.has(Marks::PLACED) && !self.marks.has(Marks::UNDATED);
        if dated && new.at < self.fix.at && self.fix.at <= now {
            return Verdict::OutOfOrder;
        }
        if now.since(new.at) > rules.stale_after(product) {
            return Verdict::Stale;
        }
        // A stale fix is no evidence, or the verdict would depend on when it is swept.
        if self.is_fresh(rules, now) && !rules.agree(self.fix, new) {
            let agrees = |suspect: &Option<_>| suspect.is_some_and(|old| rules.agree(old, new));
            if !doubts.suspects.iter().all(agrees) {
                doubts.suspects = [Some(new), doubts.suspects[0]];
                return Verdict::Teleport;
            }
        }
        doubts.suspects = [None; 2];
        (self.fix, self.heading) = (new, fix.heading);
        self.marks.set(Marks::PLACED, true);
        self.marks.set(Marks::UNDATED, fix.age.is_none());
        Verdict::Applied
    }
}

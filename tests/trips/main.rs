//! Trips, through the binary and two gateways. Those listed here run on both back ends.
//!
//! Those on PostgreSQL start a server of their own, and are ignored unless asked for:
//! `cargo test --test trips -- --include-ignored`.

mod bench;
#[path = "../support/city.rs"]
mod city;
mod faults;
mod offers;
mod promises;
mod races;
mod rides;
mod streams;
#[path = "../support/mod.rs"]
mod support;

macro_rules! on_both_back_ends {
    ($($module:ident::$test:ident,)*) => {
        mod sled {$(
            #[tokio::test(flavor = "multi_thread")]
            async fn $test() {
                crate::$module::$test(crate::city::BackEnd::Sled).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                crate::$module::$test(crate::city::BackEnd::Postgres).await;
            }
        )*}
    };
}

on_both_back_ends! {
    faults::a_dispatcher_that_wakes_after_its_lease_commits_nothing,
    faults::a_driver_on_a_trip_gets_no_offer_after_their_worker_restarts,
    faults::a_killed_store_loses_no_acknowledged_write,
    faults::a_worker_that_stalls_briefly_keeps_its_place_and_its_offer,
    faults::every_trip_is_there_after_every_process_is_killed,
    offers::a_trip_passes_from_driver_to_driver_until_it_is_unfulfilled,
    offers::a_wrong_phone_clock_changes_no_deadline,
    offers::ops_assign_complete_and_cancel,
    races::a_cancel_racing_an_accept_never_leaves_the_driver_busy,
    races::one_rider_confirming_twice_at_once_gets_one_trip,
    races::two_hundred_riders_and_one_driver_give_one_accepted_trip,
    rides::a_confirm_is_made_once_and_only_by_the_quotes_rider,
    rides::a_fare_is_frozen_when_it_is_confirmed,
    rides::a_ride_goes_from_quote_to_completion,
    rides::a_rider_travels_between_markets_and_a_driver_does_not,
    streams::a_driver_is_pushed_offers_trips_and_their_cadence,
    streams::a_rider_follows_the_trip_and_its_car,
}

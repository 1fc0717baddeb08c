//! The store, through its calls. One suite runs on every back end; what needs PostgreSQL starts a
//! server of its own, and is ignored unless asked for.

mod archive;
mod bookings;
mod feed;
mod fixture;
mod offers;
mod postgres;
mod rig;
mod trails;
mod trips;
mod unlocks;
mod writer;

macro_rules! on_every_back_end {
    ($($module:ident::$test:ident,)*) => {
        mod in_memory {$(
            #[tokio::test(start_paused = true)]
            async fn $test() {
                crate::rig::run(crate::rig::Site::memory(), crate::$module::$test).await;
            }
        )*}
        mod on_sled {$(
            #[tokio::test]
            async fn $test() {
                crate::rig::run(crate::rig::Site::sled(), crate::$module::$test).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                crate::rig::run(crate::rig::Site::postgres(), crate::$module::$test).await;
            }
        )*}
    };
}

on_every_back_end! {
    trips::a_ride_goes_from_quote_to_completion_with_an_event_for_each_step,
    trips::a_retry_gives_the_first_result_even_after_a_crash,
    trips::a_quote_is_good_once_for_its_rider_until_it_expires,
    trips::one_rider_confirming_two_quotes_at_once_gets_one_trip,
    trips::a_full_queue_refuses_with_no_capacity,
    trips::nobody_reads_or_changes_what_is_not_theirs,
    trips::a_driver_who_cancels_is_replaced_and_never_sees_by_whom,
    trips::fares_and_fees_follow_the_frozen_tariff,
    trips::a_new_dropoff_needs_a_quote_for_the_whole_ride,
    trips::a_new_dropoff_during_the_ride_never_costs_less_than_the_way_driven,
    trips::lists_page_through_active_and_ended_trips_newest_first,
    trips::any_text_but_a_nul_is_kept_as_it_came,
    offers::two_hundred_riders_and_one_driver_give_one_accepted_trip,
    offers::cancel_and_accept_together_never_leave_a_busy_driver,
    offers::a_late_accept_loses_and_the_last_lost_offer_ends_the_trip,
    offers::no_trip_stays_in_matching_past_its_budget,
    offers::a_dispatcher_that_wakes_late_commits_nothing,
    offers::an_assignment_withdraws_the_open_offer,
    offers::a_checkpoint_is_replaced_only_by_whoever_saw_it_last,
    unlocks::a_vehicle_a_rider_and_a_key_each_start_one_trip_at_once,
    unlocks::no_ride_starts_under_a_lease_that_is_over,
    bookings::a_booking_goes_from_held_to_its_end_with_an_event_for_each_step,
    bookings::a_hundred_riders_and_one_provider_give_one_booking_across_all_listings,
    bookings::a_repeated_call_lists_books_and_cancels_nothing_more_even_after_a_crash,
    bookings::a_late_copy_of_a_refused_reservation_makes_at_most_a_free_hold,
    bookings::only_the_right_party_moves_a_booking_and_only_in_order,
    bookings::what_nobody_answers_runs_out_by_the_writers_clock_and_frees_its_span,
    bookings::a_search_sees_every_acknowledged_write_and_a_changed_listing_keeps_its_bookings,
    bookings::no_driver_gets_a_trip_that_would_run_into_their_confirmed_booking,
    bookings::lists_page_through_bookings_and_listings_newest_first,
    bookings::nobody_has_more_listings_or_bookings_than_their_bound,
    bookings::no_provider_crowds_the_index_by_overlaps_or_the_shard_by_deleting,
    bookings::no_rider_keeps_providers_held_for_ever_or_for_years,
    trails::a_metered_fare_follows_the_trail_which_is_kept_until_its_retention_ends,
    trails::the_audit_log_pages_from_the_newest_and_an_answered_entry_never_changes,
    feed::a_follower_sees_every_change_in_order_and_reloads_when_it_cannot,
    writer::crashes_under_load_lose_no_acknowledged_write,
    archive::a_backup_under_load_is_sound_and_restores_whole,
}

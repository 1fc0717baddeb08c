//! Payments, webhooks, trails and the ping log, on real processes.

mod charging;
mod city;
mod events;
mod oversight;
#[path = "../support/mod.rs"]
mod support;
mod unlocks;

//! Positions and the ring, through the binary and its public interfaces.

mod bad_input;
mod commands;
mod compare;
mod deployment;
mod examples;
mod monitoring;
mod openapi;
mod positions;
mod ring;
mod routing;
mod store;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod web;
mod within;

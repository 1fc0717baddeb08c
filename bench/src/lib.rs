//! Load, replay, comparison and fault benchmarks for Hexhail.

pub mod city;

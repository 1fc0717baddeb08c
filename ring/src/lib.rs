//! Who owns which driver, and how to reach them.
//!
//! [`placement`] maps ids to workers, the [`keeper`] decides who is a member, a [`Cluster`] follows
//! its decisions, and a [`Router`] carries work to the owners. What a worker does with that work
//! is not here.

mod cluster;
pub mod keeper;
pub mod placement;
mod router;
mod store_client;
mod view;

pub use cluster::{Cluster, Miss};
pub use router::Router;
pub use store_client::StoreClient;
pub use view::View;

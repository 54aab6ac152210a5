//! The audit: what each component of an image may do, found by running the loader's own planner on
//! the image's own manifests. It does no I/O, and trusts no text in an image.

mod changes;
mod component;
mod destinations;
mod graph;
mod hardening;
mod html;
mod invariants;
mod live;
mod machine;
mod markup;
mod report;
mod route;
mod text;

pub use changes::changes;
pub use component::Component;
pub use destinations::Destination;
pub use graph::{dot, svg};
pub use html::html;
pub use invariants::Invariant;
pub use live::{compare, machine_in};
pub use machine::Machine;
pub use report::{Change, Report};
pub use text::{size, text};

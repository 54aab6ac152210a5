//! Which of the layers above a connection belongs to.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Handshake,
    /// The handshake has given it up, and is yet to be answered.
    Releasing,
    Unclaimed,
    Record,
    Monitor,
    Nobody,
}

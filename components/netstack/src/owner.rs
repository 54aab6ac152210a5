//! Which of the layers above a connection belongs to.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Handshake,
    /// The handshake has given it up, and is yet to be answered.
    Releasing,
    Unclaimed,
    Record,
    Monitor,
    /// Such a connection is not in the table of those that peers have opened.
    Connector,
    Nobody,
}

//! The rules that another component can break. Those of clients are among the causes of a close.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// From the store or another shard: bytes that are no message, or a topic that is no name.
    InvalidMessage,

    // The record layer.
    SlotOutOfRange,
    SlotInUse,
    /// `Released` is for the component that does handshakes.
    UnaskedRelease,

    // The parser of WebSockets.
    NotAWebSocket,
    DataBeforeUpgrade,

    // A bridge.
    InvalidBridgeRequest,

    // The store.
    KeyChanged,
    AnswerOutOfOrder,
    AnswerOfWrongKind,
    ItemOfWrongKind,
    TooManyItems,
    InvalidFilter,
    ScanCursorTooLong,
    BridgeStateTooLong,
    QueuedAtQos0,
    PositionOutOfRange,
    RetainedOutsideFilter,

    // The telemetry log.
    UnaskedPage,
    PageTooLong,
    PieceBeyondRecord,
    PieceOutOfOrder,
    OffsetOutOfOrder,
}

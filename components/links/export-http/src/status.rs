//! What a status code means for the messages of its request (RFC 9110, 15).

pub enum Meaning {
    Taken,
    /// The server objects to what the request holds, and will do so again.
    Refused,
    /// The fault is not the messages'. With the operator's words for it.
    Failed(&'static str),
}

pub const TOO_LARGE: u16 = 413;

pub fn meaning(status: u16) -> Meaning {
    Meaning::Failed(match status {
        200..=299 => return Meaning::Taken,
        400 | TOO_LARGE | 415 | 422 => return Meaning::Refused,
        // No meaning is registered for these, so they count as 400.
        419 | 420 | 427 | 430 | 432..=450 | 452..=499 => return Meaning::Refused,
        300..=399 => {
            "it redirects, and no redirect is followed. Put the final address into the settings"
        }
        401 | 407 => "it does not accept the login",
        403 => "it does not allow this login to post there",
        404 | 410 => "it has nothing at that path",
        405 => "it takes no POST at that path",
        408 => "the request took too long",
        409 => "it may still be working on the same batch",
        429 => "it asks for fewer requests",
        500..=599 => "it has a fault, or is overloaded",
        _ => "it does not take the request",
    })
}

//! The pass that holds every connection to the present settings and date.

use super::wills::discard_dropped_will;
use crate::auth::Auth;
use crate::connections::Connections;
use crate::peers::Peers;
use crate::subscriptions::Memberships;
use crate::turn::Turn;

/// Goes on with the review, if there is one, as fast as wills can go out.
pub fn review_connections(
    connections: &mut Connections,
    auth: &mut Auth,
    memberships: &Memberships,
    peers: &mut Peers,
    turn: &mut Turn,
) {
    auth.set_time(turn.unix_ms / 1000, !connections.is_empty());
    let Some(cursor) = auth.review_cursor() else { return };
    let slots = connections.advance(cursor, peers.slots_per_pass());
    let is_last = *cursor >= connections.end();
    for slot in slots {
        if connections.get(slot).is_none() {
            continue;
        }
        let address = connections.address(slot).ip();
        let connection = &mut connections[slot];
        let verdict = auth.review(slot, &mut connection.principal, &mut connection.terms, address);
        discard_dropped_will(connection, &mut peers.store);
        let verdict = verdict.and(memberships.review(connection));
        connections.review_account(slot);
        if let Err(cause) = verdict {
            connections.close_later(slot, cause);
        }
    }
    if is_last {
        auth.end_review();
    }
    turn.has_more |= is_last || peers.has_room();
}

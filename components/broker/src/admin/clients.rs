//! Lists a shard's clients for an operator, and closes them, a page at a time.

use alloc::vec::Vec;

use bulkhead_ipc::admin::{
    AdminResponse, Chain, Client, ClientDetails, Login, PAGE_BYTES, PAGE_ROWS, Pattern, SessionName,
};
use bulkhead_mqtt::Version;
use bulkhead_protocol_mqtt::shard::Slot;
use bulkhead_settings::{MARK_BYTES, Mark};

use crate::auth::Auth;
use crate::cause::Cause;
use crate::connections::{Connection, Connections};
use crate::memory::Memory;
use crate::peers::Peers;
use crate::routing::Routing;
use crate::subscriptions::Subscriptions;
use crate::turn::Turn;

/// The slots that one page looks at, whether they match or not.
const SLOTS_PER_PAGE: usize = 16_384;
/// A page with no more clients than this was asked for them in particular, so they get meters.
const MAX_METERED_ON_REQUEST: usize = 16;

/// `subscriptions` is the number that it has.
pub fn describe(slot: Slot, subscriptions: u32, connections: &Connections, auth: &Auth) -> Client {
    let connection = &connections[slot];
    let principal = &connection.principal;
    let (login, names) = (principal.login(), principal.names());
    let issuer = auth.issuer(principal).map_or("", |issuer| &issuer.name);
    let certificate = || (issuer.into(), principal.certificate().last_day);
    Client {
        name: SessionName::listed(login as u8, names.identity, names.client_id),
        address: connections.address(slot),
        listener: principal.listener(),
        role: auth.rights(principal).role.name.clone(),
        protocol: if connection.terms.version == Version::V5 { 5 } else { 4 },
        is_persistent: connection.session.is_some(),
        subscriptions,
        certificate: login.needs_certificate().then(certificate),
    }
}

pub fn list_clients(
    pattern: &Pattern,
    from: u32,
    describe: impl Fn(Slot) -> Client,
    connections: &Connections,
    memory: &Memory,
) -> AdminResponse {
    let mut clients = Vec::new();
    let next = fill_page(from, connections, memory, |connection| {
        if !is_meant(connection.slot(), pattern, connections) {
            return None;
        }
        let client = describe(connection.slot());
        let bytes = client.name.bytes() + client.role.len();
        clients.push(client);
        Some(bytes)
    });
    next.map_or_else(|failure| failure, |next| AdminResponse::Clients { clients, next })
}

pub fn list_detailed_clients(
    (pattern, from): (&Pattern, u32),
    subscriptions: &Subscriptions,
    connections: &mut Connections,
    auth: &Auth,
    routing: &mut Routing,
    peers: &Peers,
    turn: &Turn,
) -> AdminResponse {
    let (mut slots, mut clients) = (Vec::new(), Vec::new());
    let next = fill_page(from, connections, &turn.memory, |connection| {
        let slot = connection.slot();
        if !is_meant(slot, pattern, connections) {
            return None;
        }
        let client = describe(slot, subscriptions.count_of(slot, routing), connections, auth);
        let (filters, tried) = match connection.session {
            None => subscriptions.filters_of(connection, routing, peers),
            Some(_) => (Vec::new(), 0),
        };
        let mut details = ClientDetails { filters, ..ClientDetails::default() };
        details.traffic = connections.meters.read(slot, turn.now);
        if let Some(outbox) = connection.outbox() {
            details.unsent_messages = outbox.backlog_messages() as u64;
            details.unsent_bytes = (outbox.backlog_bytes() + outbox.unsent_bytes()) as u64;
            details.in_flight = outbox.in_flight.count() as u64;
        }
        let filter_bytes: usize = details.filters.iter().map(|filter| filter.len()).sum();
        let bytes = client.name.bytes() + client.role.len() + filter_bytes;
        // Work counts as bytes too, so that no page keeps the shard from its clients.
        let work = 2 * tried + details.unsent_messages as usize / 16;
        slots.push(slot);
        clients.push((client, details));
        Some(bytes + work)
    });
    if slots.len() <= MAX_METERED_ON_REQUEST {
        slots.into_iter().for_each(|slot| connections.meters.reserve(slot, turn.now));
    }
    next.map_or_else(|failure| failure, |next| AdminResponse::DetailedClients { clients, next })
}

pub fn list_logins(
    from: u32,
    connections: &Connections,
    auth: &Auth,
    memory: &Memory,
) -> AdminResponse {
    let (mut logins, mut chains) = (Vec::new(), Vec::<&bulkhead_settings::Chain>::new());
    let next = fill_page(from, connections, memory, |connection| {
        if is_tool(connection, auth) || connection.principal.is_bridge() {
            return None;
        }
        let (principal, names) = (&connection.principal, connection.principal.names());
        let client_id = if principal.has_assigned_id() { "" } else { names.client_id };
        let name = SessionName::listed(principal.login() as u8, names.identity, client_id);
        let mut bytes = name.bytes();
        let chain = auth.issuer(principal).map(|issuer| {
            chains.iter().position(|&known| *known == issuer.chain).unwrap_or_else(|| {
                bytes += issuer.chain.marks().count() * MARK_BYTES;
                chains.push(&issuer.chain);
                chains.len() - 1
            }) as u8
        });
        logins.push(Login {
            name,
            address: connections.address(connection.slot()),
            listener: principal.listener(),
            fingerprint: principal.certificate().fingerprint,
            chain,
        });
        Some(bytes)
    });
    let plain = |marks: &[Mark]| marks.iter().map(|mark| mark.0).collect();
    let chains = chains.iter().map(|chain| Chain {
        authorities: plain(&chain.authorities),
        certificates: plain(&chain.certificates),
    });
    let chains = chains.collect();
    next.map_or_else(|failure| failure, |next| AdminResponse::Logins { logins, chains, next })
}

/// Closes the next connections that match, and gives their number. `from` moves past them.
pub fn close_clients(
    pattern: &Pattern,
    from: &mut u32,
    cause: Cause,
    connections: &mut Connections,
    auth: &Auth,
    peers: &Peers,
) -> u64 {
    let (mut cursor, mut closed) = (Slot(*from), 0);
    for slot in connections.advance(&mut cursor, peers.slots_per_pass()) {
        let Some(connection) = connections.get(slot) else { continue };
        // The tool that kicks is spared, so that it hears the answer.
        let is_spared = cause == Cause::Kicked && is_tool(connection, auth);
        if !is_spared && is_meant(slot, pattern, connections) {
            connections.close_later(slot, cause);
            closed += 1;
        }
    }
    *from = cursor.0;
    closed
}

/// Offers accepted connections to `add_row`, which gives the bytes of the row if it adds one.
/// The result is where the next page starts, if there is one.
fn fill_page<'a>(
    from: u32,
    connections: &'a Connections,
    memory: &Memory,
    mut add_row: impl FnMut(&'a Connection) -> Option<usize>,
) -> Result<Option<u32>, AdminResponse> {
    if !memory.can_spare(16 * PAGE_BYTES) {
        return Err(AdminResponse::Failed("the shard has no memory for a list".into()));
    }
    let (mut next, mut rows, mut bytes) = (Slot(from), 0, 0);
    for slot in connections.advance(&mut next, SLOTS_PER_PAGE) {
        if rows >= PAGE_ROWS || bytes >= PAGE_BYTES {
            return Ok(Some(slot.0));
        }
        let accepted = connections.get(slot).filter(|connection| connection.is_accepted());
        if let Some(row_bytes) = accepted.and_then(&mut add_row) {
            rows += 1;
            bytes += row_bytes;
        }
    }
    Ok((next < connections.end()).then_some(next.0))
}

fn is_meant(slot: Slot, pattern: &Pattern, connections: &Connections) -> bool {
    let names = connections[slot].principal.names();
    pattern.matches(&[names.identity, names.client_id], Some(connections.address(slot)))
}

/// The `bulkhead` command gives no client id.
fn is_tool(connection: &Connection, auth: &Auth) -> bool {
    auth.is_operator(&connection.principal) && !connection.principal.has_client_id()
}

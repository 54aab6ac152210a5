//! Carries operators' commands to `config`, and its answers back.

use bulkhead_ipc::{Inbox, Link, Mail, Mailbox};
use bulkhead_mqtt::Reason;
use bulkhead_protocol_control::operator::{
    ANSWER_TOPIC, EXCHANGE_OVERHEAD_BYTES, Exchange, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES,
    REQUEST_TOPIC,
};
use bulkhead_protocol_mqtt::message::Message;

use crate::auth::Auth;
use crate::connections::{Connection, Connections};
use crate::egress::Egress;
use crate::message::{Publication, Source};
use crate::outbox::SendOptions;
use crate::shards::Shards;
use crate::turn::Turn;

pub struct Commands(Mailbox<Exchange, Exchange>);

impl Commands {
    pub fn new(link: Link) -> Self {
        Self(Mailbox::new(link, MAX_ANSWER_BYTES + EXCHANGE_OVERHEAD_BYTES))
    }

    /// Gives the reason for the acknowledgement, if the message is a command from an operator.
    pub fn take(
        &mut self,
        connection: &Connection,
        message: &Message<'_>,
        auth: &Auth,
        turn: &mut Turn,
    ) -> Option<Reason> {
        if message.topic != REQUEST_TOPIC || !auth.is_operator(&connection.principal) {
            return None;
        }
        let payload = message.payload;
        let exchange = || Exchange { connection: connection.handle, payload: payload.to_vec() };
        let is_sent = payload.len() <= MAX_REQUEST_BYTES
            && turn.memory.can_spare(4 * payload.len())
            && self.0.send(&exchange()).is_ok();
        turn.counters.refused_commands += u64::from(!is_sent);
        Some(if is_sent { Reason::Success } else { Reason::QuotaExceeded })
    }

    /// Delivers one answer, if there is any, to the connection that asked and to no other.
    pub fn receive(
        &mut self,
        inbox: &mut Inbox,
        egress: &mut Egress,
        connections: &mut Connections,
        auth: &Auth,
        shards: &mut Shards,
        turn: &mut Turn,
    ) {
        let Some(mail) = self.0.receive(inbox) else { return };
        turn.has_more = true;
        let Mail::Document(answer) = mail else { return };
        let Some(slot) = connections.find_handle(answer.connection) else { return };
        let message =
            Message { topic: ANSWER_TOPIC, payload: &answer.payload, ..Message::default() };
        let (connection, options) = (&connections[slot], SendOptions::default());
        if connection.is_accepted()
            && auth.is_operator(&connection.principal)
            && connection.takes(&message, &options, turn)
        {
            let mut publication = Publication::borrowed(message, Source::default());
            egress.offer(slot, &mut publication, options, connections, auth, shards, turn);
        }
    }
}

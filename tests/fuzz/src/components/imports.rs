//! The stream of an import, in a real store. The first byte gives the size of its pieces.

use std::time::Duration;

use bulkhead_ipc::admin::{
    AdminRequest, AdminResponse, ImportPiece, ImportStep, ImportedDelivery, ImportedExpiry,
    ImportedOwner,
};
use bulkhead_ipc::services::settings::{FromConfig, Reply};
use bulkhead_protocol_mqtt::message::Message;
use bulkhead_protocol_mqtt::store::ToStore;
use bulkhead_settings::Login;
use bulkhead_simulator::machine::{Happening, far};

use super::servers;
use super::setting::{REAL_DISK, Setting};
use super::stage::{Performance, perform};
use crate::script::{Script, Step};

const TARGET: &str = "dbworker";

pub fn seeds() -> Vec<Vec<u8>> {
    let message = &Message { topic: "t/1", payload: b"m", qos: 2, ..Message::default() }.to_vec();
    let owner = |identity| ImportedOwner { login: Login::Certificate as u8, identity, port: 8883 };
    let session = |client, owners, expiry| ImportStep::Session {
        client,
        client_id: "id",
        owners,
        expiry,
        replaces: true,
    };
    let delivery = |client, packet_id| ImportedDelivery {
        client,
        qos: 2,
        retain: false,
        subscription_id: client,
        packet_id,
        is_received: packet_id > 0,
    };
    let steps = [
        session(0, vec![owner("meter")], ImportedExpiry::Never),
        session(1, vec![owner("lamp"), owner("pump")], ImportedExpiry::AfterSeconds(30)),
        ImportStep::Queued { message, recipients: vec![delivery(0, 9), delivery(1, 0)] },
        ImportStep::Subscription { client: 0, filter: "t/#", options: 2 },
        ImportStep::Subscription { client: 1, filter: "$share/g/t/+", options: 1 },
        ImportStep::Retained { message, owner: owner("meter"), replaces: true },
        ImportStep::Unreleased { client: 1, packet_id: 5, message },
    ];
    let mut stream = Vec::new();
    for step in steps {
        let bytes = postcard::to_allocvec(&step).expect("it is plain data");
        stream.extend((bytes.len() as u32).to_le_bytes().into_iter().chain(bytes));
    }
    let seeds = [0, u8::MAX].map(|size| [&[size], &stream[..]].concat());
    let last = responses(&perform(TARGET, &script(&seeds[0]))).pop();
    assert!(
        matches!(last, Some(AdminResponse::Imported { next, totals })
            if next == stream.len() as u64 && totals.retained_messages == 1),
        "the seed is not imported: {last:?}"
    );
    seeds.into()
}

pub fn run(input: &[u8]) {
    let mut performance = perform(TARGET, &script(input));
    for response in responses(&performance) {
        match response {
            AdminResponse::Imported { next, .. } => assert!(next <= input.len() as u64),
            other => assert!(matches!(other, AdminResponse::Failed(_)), "{other:?}"),
        }
    }
    super::monitors::judge(TARGET, &mut performance);
}

fn script(input: &[u8]) -> Script {
    let (&size, stream) = input.split_first().unwrap_or((&0, &[]));
    let (piece_bytes, length) = (16 + 4 * usize::from(size), stream.len() as u64);
    let setting = Setting::new(TARGET, REAL_DISK);
    let (place, second) = (setting.place("settings"), Step::wait(Duration::from_secs(1)));
    // The store opens only once a shard has greeted it.
    let hello = ToStore::Hello { incarnation: 1, next_request: 0, key: [1; 16], key_in_use: true };
    let greeting = servers::send(setting.place("store"), &hello, &[]);
    let mut steps = vec![second.clone(), greeting, second];
    for (at, bytes) in (0..).step_by(piece_bytes).zip(stream.chunks(piece_bytes)) {
        let piece = ImportPiece { digest: [1; 32], length, at, bytes: bytes.into() };
        steps.push(Step::document(place, &FromConfig::AdminRequest(AdminRequest::Import(piece))));
        steps.push(Step::wait(Duration::from_millis(100)));
    }
    Script { variant: REAL_DISK, steps }
}

fn responses(Performance { setting, happenings, .. }: &Performance) -> Vec<AdminResponse> {
    let own_end = far(setting.places[setting.place("settings")]);
    let response = |happening: &Happening| match happening {
        Happening::Sent { end, body, .. } if *end == own_end => {
            let Reply::Found(bytes) = postcard::from_bytes(body).ok()? else { return None };
            Some(postcard::from_bytes(&bytes).expect("the store has encoded it"))
        }
        _ => None,
    };
    happenings.iter().filter_map(response).collect()
}

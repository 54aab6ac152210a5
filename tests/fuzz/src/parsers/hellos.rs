//! A ClientHello in its records: what is hidden from rustls, and what the client is answered.

use bulkhead_tls_handshake::hello::{self, Arrival, ClientHello};
use bulkhead_tls_handshake::offer::Offer;
use bulkhead_tls_handshake::record_limit::{Request, Version};

/// What `why` keeps of a detail.
const MAX_DETAIL_BYTES: usize = 128;

pub fn seeds() -> Vec<Vec<u8>> {
    let extensions: [&[u8]; _] = [
        b"\0\0\0\x09\0\x07\0\0\x04a..b\0\x01\0\x01\x02",
        b"\0\x10\0\x0a\0\x08\x02h2\x04mqtt\0\x1c\0\x02\x02\0",
        b"\0\x10\0\x05\0\x03\x02h2\0\x2b\0\x03\x02\x03\x04",
    ];
    let length = |bytes: &[u8]| (bytes.len() as u16).to_be_bytes();
    let in_records = |extensions: &[u8]| {
        let fields = [&[3, 3][..], &[7; 32], b"\0\0\x06\xc0\x2f\0\x2f\x13\x01\x01\0"].concat();
        let body = [&fields, &length(extensions)[..], extensions].concat();
        let message = [&[1, 0], &length(&body)[..], &body].concat();
        let record = |piece| [&[22, 3, 3], &length(piece)[..], piece].concat();
        message.chunks(50).flat_map(record).collect()
    };
    extensions.map(in_records).into()
}

pub fn run(input: &[u8]) {
    let Arrival::Whole(records) = hello::arrival(input) else { return };
    let message = hello::gather(input, records);
    let Some(hello) = ClientHello::parse(&message) else { return };
    for has_rsa_server in [false, true] {
        assert!(Offer::of(&hello, has_rsa_server).explain(false).len() <= MAX_DETAIL_BYTES);
    }
    if let Ok(Some(request)) = Request::of(&hello) {
        assert!((64..=16384).contains(&request.bytes()));
        let answered =
            request.answered_in(&[8, 0, 0, 2, 0, 0], Version::Tls13).expect("it is the one");
        assert_eq!([answered[3] + 4, answered[5] + 6], [answered.len() as u8; 2]);
    }

    let protocols = [b"mqtt".to_vec()];
    let Some(shown) = hello.hide_useless_names(&protocols) else { return };
    let mut scattered = input.to_vec();
    hello::scatter(&shown, &mut scattered);
    assert_eq!(hello::reveal(&hello::gather(&scattered, records)), message);
    let shown = ClientHello::parse(&shown).expect("only types have changed");
    assert!(!shown.has_useless_names(&protocols) && Request::of(&shown) == Request::of(&hello));
}

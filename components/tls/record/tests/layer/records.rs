//! What a client can send, and what it gets back.

use bulkhead_protocol_net::stream::{Down, Ending, MAX_DATA_BYTES};
use bulkhead_protocol_net::tls::{RecordLimit, Suite};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::rig::{ALERT, Cipher, Client, DATA, HANDSHAKE, Rig, SUITES};

const RECORDS_PER_KEY: u32 = 1 << 23;

fn hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

#[test]
fn the_records_of_rfc_8448_section_3_are_read_and_written() {
    let (mut rig, mut client) = (Rig::new(), Client::new(0, Suite::Aes128GcmSha256));
    client.sending.secret = hex("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5");
    client.receiving.secret =
        hex("a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643");
    client.receiving.sequence = 1;
    let (connection, payload) = (rig.adopt(client).connection, Vec::from_iter(0..50));

    let from_server = "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d\
                       90e6dffc602dcb501a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d";
    assert_eq!(rig.wire(Down::Data { connection, cost: 50 }, &payload), hex(from_server));
    let from_client = "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5\
                       b46b395bd54a9a20441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4\
                       1703030013c9872760655666b74d7ff1153efd6db6d0b0e3";
    rig.arrive(connection, &hex(from_client));
    assert_eq!(rig.delivered(), (payload, true));
    assert_eq!(rig.counter("ended_close_notify"), 1);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_stream_arrives_whole_however_it_is_cut(
        slot in 0..3u32,
        records in prop::collection::vec((0..3000usize, 0..40usize, any::<bool>()), 1..12),
        cuts in prop::collection::vec(prop_oneof![1..7usize, 1..6000usize], 1..8),
    ) {
        let mut rig = Rig::new();
        let mut client = rig.connect(slot);
        let (mut sent, mut stream) = (Vec::new(), Vec::new());
        for (length, padding, update) in records {
            let data: Vec<u8> = (sent.len()..).take(length).map(|at| at as u8).collect();
            stream.extend(client.sending.seal_padded(DATA, &data, padding));
            sent.extend(data);
            if update {
                stream.extend(client.sending.seal(HANDSHAKE, &[24, 0, 0, 1, 0]));
                client.sending.update();
            }
        }
        let (mut rest, mut cuts) = (&stream[..], cuts.iter().cycle());
        while !rest.is_empty() {
            let piece = rest.split_off(..rest.len().min(*cuts.next().unwrap())).unwrap();
            rig.arrive(client.connection, piece);
        }
        prop_assert_eq!(rig.delivered(), (sent, false));
        prop_assert_eq!(rig.counter("partial_record_bytes"), 0);
    }
}

#[test]
fn the_largest_record_passes_both_ways_in_every_suite() {
    let (mut rig, data) = (Rig::new(), vec![7; 1 << 14]);
    for slot in 0..3 {
        let mut client = rig.connect(slot);
        rig.arrive(client.connection, &client.sending.seal(DATA, &data));
        assert_eq!(rig.delivered(), (data.clone(), false));
        assert_eq!(rig.reply(&mut client, &data), [(DATA, data.clone())]);
    }
}

#[test]
fn bad_input_ends_its_connection_with_the_right_alert() {
    type Input = fn(&mut Cipher) -> Vec<u8>;
    let (unexpected, malformed) = ("ended_unexpected_record", "ended_malformed_message");
    let cases: [(Input, u8, &str); 17] = [
        (|_| [&[DATA, 3, 3, 0, 20][..], &[0; 20]].concat(), 20, "ended_bad_mac"),
        (|_| vec![DATA, 3, 3, 0, 0], 20, "ended_bad_mac"),
        (|it| (it.seal(DATA, b"lost"), it.seal(DATA, b"next")).1, 20, "ended_bad_mac"),
        (|_| vec![DATA, 3, 3, 0x41, 1], 22, "ended_record_overflow"),
        (|it| it.seal(DATA, &[1; (1 << 14) + 1]), 22, "ended_record_overflow"),
        (|it| it.seal_padded(DATA, b"x", 1 << 14), 22, "ended_record_overflow"),
        (|_| vec![ALERT, 3, 3, 0, 2, 1, 0], 10, unexpected),
        (|_| vec![20, 3, 3, 0, 1, 1], 10, unexpected),
        (|it| it.seal(0, &[0; 9]), 10, unexpected),
        (|it| it.seal(HANDSHAKE, &[]), 10, unexpected),
        (|it| it.seal(HANDSHAKE, &[1, 0, 0, 0]), 10, unexpected),
        (|it| it.seal(HANDSHAKE, &[24, 0, 0, 1, 0, 24]), 10, unexpected),
        (|it| [it.seal(HANDSHAKE, &[24]), it.seal(DATA, b"x")].concat(), 10, unexpected),
        (|it| it.seal(HANDSHAKE, &[24, 0, 0, 2, 0, 0]), 50, malformed),
        (|it| it.seal(ALERT, &[1, 0, 0]), 50, malformed),
        (|it| it.seal(HANDSHAKE, &[24, 0, 0, 1, 2]), 47, "ended_illegal_key_update"),
        (|it| (0..33).flat_map(|_| it.seal(DATA, &[])).collect(), 10, "ended_no_progress"),
    ];
    let mut rig = Rig::new();
    let mut bystander = rig.connect(0);
    for (number, (input, alert, counter)) in cases.into_iter().enumerate() {
        let (mut client, before) = (rig.connect(1), rig.counter(counter));
        let good = client.sending.seal(DATA, b"good");
        let bytes = [good, input(&mut client.sending), client.sending.seal(DATA, b"late")].concat();
        rig.arrive(client.connection, &bytes);
        assert_eq!(rig.delivered(), (b"good".to_vec(), true), "case {number}");
        assert_eq!(rig.close(&mut client, Ending::Abort), [(ALERT, vec![2, alert])], "{number}");
        assert_eq!(rig.counter(counter), before + 1, "case {number}");
    }
    rig.arrive(bystander.connection, &bystander.sending.seal(DATA, b"here"));
    assert_eq!(rig.delivered(), (b"here".to_vec(), false));
}

#[test]
fn a_graceful_close_says_so_but_an_abort_or_a_peers_alert_gets_no_words() {
    let mut rig = Rig::new();
    let [mut polite, mut aborted, mut failed] = [0, 1, 2].map(|slot| rig.connect(slot));
    assert_eq!(rig.close(&mut polite, Ending::Graceful), [(ALERT, vec![1, 0])]);
    assert_eq!(rig.close(&mut aborted, Ending::Abort), []);
    rig.arrive(failed.connection, &failed.sending.seal(ALERT, &[2, 80]));
    assert_eq!(rig.delivered(), (vec![], true));
    assert_eq!(rig.reply(&mut failed, b"x"), []);
    assert_eq!(rig.close(&mut failed, Ending::Graceful), []);
    assert_eq!(rig.counter("tls_connections"), 0);
}

#[test]
fn fragmented_requests_for_an_update_get_one_answer_before_the_next_data() {
    let mut rig = Rig::new();
    for slot in 0..3 {
        let mut client = rig.connect(slot);
        for _ in 0..2 {
            for byte in [24, 0, 0, 1, 1] {
                rig.arrive(client.connection, &client.sending.seal(HANDSHAKE, &[byte]));
            }
            client.sending.update();
        }
        rig.arrive(client.connection, &client.sending.seal(DATA, b"ping"));
        assert_eq!(rig.delivered(), (b"ping".to_vec(), false));
        let expected = [(HANDSHAKE, vec![24, 0, 0, 1, 0]), (DATA, b"pong".to_vec())];
        assert_eq!(rig.reply(&mut client, b"pong"), expected);
        assert_eq!(rig.reply(&mut client, b"pong"), expected[1..]);
    }
}

#[test]
fn an_endless_run_of_key_updates_is_cut_off() {
    let mut rig = Rig::new();
    let mut client = rig.connect(0);
    for _ in 0..33 {
        rig.arrive(client.connection, &client.sending.seal(HANDSHAKE, &[24, 0, 0, 1, 1]));
        client.sending.update();
    }
    assert_eq!(rig.counter("ended_no_progress"), 1);
}

#[test]
fn the_servers_key_is_replaced_at_its_usage_limit() {
    let (mut rig, mut client) = (Rig::new(), Client::new(0, SUITES[0]));
    client.receiving.sequence = RECORDS_PER_KEY - 1;
    let mut client = rig.adopt(client);
    assert_eq!(rig.reply(&mut client, b"a").len(), 1);
    assert_eq!(rig.reply(&mut client, b"b")[0], (HANDSHAKE, vec![24, 0, 0, 1, 0]));
    assert_eq!(client.receiving.sequence, 1);
}

#[test]
fn a_client_is_asked_once_to_replace_its_key_and_cut_off_before_a_nonce_repeats() {
    let (mut rig, mut client) = (Rig::new(), Client::new(0, SUITES[0]));
    client.sending.sequence = u32::MAX - 1;
    let mut client = rig.adopt(client);
    assert_eq!(rig.reply(&mut client, b"a")[0], (HANDSHAKE, vec![24, 0, 0, 1, 1]));
    assert_eq!(rig.reply(&mut client, b"b").len(), 1);
    for data in [b"c", b"d"] {
        rig.arrive(client.connection, &client.sending.seal(DATA, data));
    }
    assert_eq!(rig.delivered(), (b"c".to_vec(), true));
    assert_eq!(rig.counter("ended_key_worn_out"), 1);
}

#[test]
fn connections_that_share_a_cache_entry_keep_their_own_keys() {
    let mut rig = Rig::new();
    let mut clients = [0, 4096, 8192].map(|slot| rig.connect(slot));
    for index in [0, 1, 2, 0, 2, 1] {
        assert_eq!(rig.reply(&mut clients[index], b"x"), [(DATA, b"x".to_vec())]);
    }
    assert_eq!(rig.counter("key_cache_misses"), 6);
}

#[test]
fn a_record_has_a_minute_except_while_its_stream_is_paused() {
    let mut rig = Rig::new();
    let [slow, paused] = [0, 1].map(|slot| rig.connect(slot).connection);
    rig.arrive(slow, &[DATA, 3, 3, 1, 0]);
    rig.arrive(paused, &[DATA, 3]);
    rig.wire(Down::Pause { connection: paused }, &[]);
    rig.wait(59);
    rig.arrive(slow, &[0]);
    assert_eq!(rig.counter("ended_slow_record"), 0);
    rig.wait(1);
    assert_eq!(rig.counter("ended_slow_record"), 1);
    rig.wire(Down::Resume { connection: paused }, &[]);
    rig.wait(59);
    assert_eq!(rig.counter("ended_slow_record"), 1);
    rig.wait(1);
    assert_eq!((rig.counter("ended_slow_record"), rig.counter("partial_record_bytes")), (2, 0));
}

#[test]
fn stalled_records_give_way_to_one_that_is_arriving() {
    let mut rig = Rig::new();
    let mut clients: Vec<_> = (0..100).map(|slot| rig.connect(slot)).collect();
    let (honest, stalled) = clients.split_last_mut().unwrap();
    for client in stalled {
        rig.arrive(client.connection, &[&[DATA, 3, 3, 0x40, 0][..], &[0; 16_000]].concat());
        assert!(rig.counter("partial_record_bytes") <= 1 << 20);
    }
    assert!(rig.counter("ended_out_of_memory") > 30);
    assert_eq!(rig.downwards(), [], "admission stays open");
    rig.upwards();
    rig.wait(1);
    rig.arrive(honest.connection, &honest.sending.seal(DATA, &[1; 1 << 14]));
    assert_eq!(rig.delivered().0, [1; 1 << 14]);
}

#[test]
fn paused_records_give_way_too() {
    let mut rig = Rig::new();
    let mut clients: Vec<_> = (0..100).map(|slot| rig.connect(slot)).collect();
    let (honest, paused) = clients.split_last_mut().unwrap();
    for &mut Client { connection, .. } in paused {
        rig.wire(Down::Pause { connection }, &[]);
        rig.arrive(connection, &[&[DATA, 3, 3, 0x40, 0][..], &[0; 16_000]].concat());
        rig.upwards();
    }
    rig.wait(1);
    let record = honest.sending.seal(DATA, &[7; 16_000]);
    record.chunks(1000).for_each(|piece| rig.arrive(honest.connection, piece));
    assert_eq!(rig.delivered().0, [7; 16_000]);
}

#[test]
fn a_tls_1_2_connection_ends_before_its_key_wears_out_though_its_client_is_silent() {
    let (mut rig, mut client) = (Rig::new(), Client::new(0, Suite::Tls12Aes128Gcm));
    client.receiving.sequence = (1 << 24) - 2;
    let connection = rig.adopt(client).connection;
    for is_ended in [false, true] {
        rig.wire(Down::Data { connection, cost: 1 }, b"x");
        assert_eq!(rig.delivered().1, is_ended);
    }
    assert_eq!(rig.counter("ended_key_worn_out"), 1);
}

#[test]
fn no_record_exceeds_the_clients_limit_and_credit_is_spent_once() {
    let mut rig = Rig::new();
    let data = Vec::from_iter((0..MAX_DATA_BYTES).map(|at| at as u8));
    for (slot, (limit, longest)) in (0..).zip([(64, 63), (127, 63), (512, 511), (16384, 16319)]) {
        let record_limit = RecordLimit::new(limit);
        let mut client = rig.adopt(Client { record_limit, ..Client::new(slot, SUITES[0]) });
        let connection = client.connection;
        // As many as the broker's ring holds, which is more than the netstack's does once sealed.
        (0..7).for_each(|_| rig.broker.send(Down::Data { connection, cost: 5 }, &data).unwrap());
        let (costs, sealed): (Vec<_>, Vec<_>) = (0..3).flat_map(|_| rig.downwards()).unzip();
        let spent = costs.iter().filter(|&&it| it != Down::Data { connection, cost: 0 });
        assert!(spent.eq(&[Down::Data { connection, cost: 5 }; 7]));
        let bodies = client.receiving.open_all(&sealed.concat()).into_iter().map(|(_, body)| body);
        let bodies = Vec::from_iter(bodies);
        assert_eq!(bodies.iter().map(Vec::len).max(), Some(longest));
        assert!(bodies.concat() == data.repeat(7));
    }
}

//! tls-client in the heap that its manifest gives it, among servers that try to fill that.

use bulkhead_ipc::arena::{Arena, Arenas};

use crate::rig::{Rig, Server, Site, VERSIONS, root};

#[global_allocator]
static ALLOCATOR: Arenas = Arenas;

const LINKS: u8 = 24;

fn heap_bytes() -> usize {
    let mut lines = include_str!("../../manifest.toml").lines();
    let kib = lines.find_map(|line| line.strip_prefix("heap_min_kib = ")).unwrap();
    kib.parse::<usize>().unwrap() << 10
}

fn vector(length_bytes: usize, content: &[u8]) -> Vec<u8> {
    [&content.len().to_be_bytes()[size_of::<usize>() - length_bytes..], content].concat()
}

/// A flight of TLS 1.2 without its end. rustls keeps each of its tiny certificates and names.
fn costly_flight(certificate: &[u8], certificates: usize, names: usize) -> Vec<u8> {
    let hello = [&[3, 3][..], &[7; 32], &[0, 0xc0, 0x2b, 0]].concat();
    let chain = vector(3, &vector(3, certificate).repeat(certificates));
    let exchange = [&[3, 0, 29, 32][..], &[9; 32], &[4, 3, 0, 1, 0]].concat();
    let request = [&[1, 64, 0, 2, 4, 3][..], &vector(2, &[0, 1, 0].repeat(names))].concat();
    let messages = [(2, hello), (11, chain), (12, exchange), (13, request)];
    let messages = messages.map(|(kind, body)| [vec![kind], vector(3, &body)].concat()).concat();
    messages.chunks(1 << 14).flat_map(|it| [vec![22, 3, 3], vector(2, it)].concat()).collect()
}

#[test]
fn servers_that_fill_the_heap_give_way_to_one_that_needs_little() {
    let (authority, mut site) = (root(), Site::default());
    (0..LINKS).for_each(|_| site.add("localhost", &authority.chain[0]));
    let mut rig = Rig::in_arena(&site, Some(Arena::new(heap_bytes(), 1)));
    for round in 0..3 {
        for link in 1..LINKS {
            let count = 1000 + 400 * usize::from(link) + 67 * round;
            let flight = match round % 3 {
                0 => costly_flight(&[], count, 1),
                1 => costly_flight(&[0], count, 1),
                _ => costly_flight(&[0], 1, count),
            };
            rig.begin(link);
            rig.deliver(link, &flight);
        }
        let mut server = rig.connect(0, Server::of(&authority, VERSIONS[round % 2]).accept());
        rig.assert_carries_data(0, &mut server);
    }
    assert!(rig.client.counter("evicted") > 0);
    // Its blocks may be freed only within the arena.
    std::mem::forget(rig);
}

//! One flow over a link that loses frames each way.
//!
//! Frames are lost on a bridge, so that no sender hears of it, and one at a time: no interface
//! behind it takes more than a segment at once.

use bulkhead_tests::{configure_network, eventually};

use crate::Bench;
use crate::brokers::on_cpu;
use crate::figures::Table;
use crate::loads::figure;

const PER_THOUSAND: [u32; 4] = [0, 1, 5, 20];

const BRIDGE: &str = "
    ip link add bridge0 up type bridge
    ip link add host0 gso_max_segs 1 type veth peer name port0
    ip link add peer0 gso_max_segs 1 type veth peer name port1
    for port in tap0 port0 port1; do ip link set $port master bridge0 up; done
    ip address add 192.0.2.9/32 dev host0
    ip link set host0 up
    ip route add 192.0.2.2/31 dev host0
    nft add table bridge loss
    nft add chain bridge loss forward '{ type filter hook forward priority 0; }'
";

pub fn flows(bench: &Bench) -> Table {
    let mut table = Table::new("One flow, MB/s");
    configure_network(BRIDGE);
    let mut apart = on_cpu(0, "unshare");
    apart.arg("--net").arg(&bench.options.mosquitto);
    let mosquitto = bench.native("Mosquitto", "192.0.2.3:8884", bench.for_mosquitto(&mut apart));
    let (process, network) =
        (mosquitto.process(), |it: &str| std::fs::read_link(format!("/proc/{it}/ns/net")).ok());
    eventually("it has a network of its own", || network(&process.to_string()) != network("self"));
    configure_network(&format!(
        "ip link set peer0 netns {process}
         nsenter --net --target {process} sh -ec 'ip address add 192.0.2.3/24 dev peer0; ip link set peer0 up'"
    ));
    let brokers = [bench.rig(1, 1024), mosquitto.listening()];
    for lost in PER_THOUSAND {
        configure_network(&format!(
            "nft flush chain bridge loss forward
             nft add rule bridge loss forward meta protocol ip numgen random mod 1000 '<' {lost} drop"
        ));
        for broker in (0..bench.options.rounds).flat_map(|_| &brokers) {
            let report = broker.load(&format!("flow --seconds={}", bench.options.seconds));
            let name = format!("{}% lost", f64::from(lost) / 10.0);
            table.add(&name, broker.name, figure(&report, "/messages/bytes_per_second") / 1e6);
        }
    }
    configure_network("nft delete table bridge loss; ip link del bridge0; ip link del host0");
    table
}

//! A bridge from one Bulkhead to another.

use std::time::Duration;

use bulkhead_ipc::admin::LinkState;
use bulkhead_mqtt::Publish;
use bulkhead_outbound::Cause;
use bulkhead_settings::MqttVersion;

use crate::client::{message, payloads};
use crate::node::{Node, Settings, topics};

const EDGE: usize = 0;
const HUB: usize = 1;

/// Each one's bridge, if it has one, leads to the other.
struct Pair {
    nodes: [Node; 2],
    /// The slot that each bridge's connection has at the other.
    slots: [Option<usize>; 2],
    is_cut: bool,
}

impl Pair {
    fn new(edge: Settings, hub: Settings) -> Self {
        let mut pair = Self { nodes: [edge, hub].map(Node::new), slots: [None; 2], is_cut: false };
        pair.settle();
        pair
    }

    fn step(&mut self) -> bool {
        let [edge, hub] = &mut self.nodes;
        let is_busy = edge.step() | hub.step();
        let [up, down] = &mut self.slots;
        is_busy | (!self.is_cut && (carry(edge, hub, up) | carry(hub, edge, down)))
    }

    fn run(&mut self) {
        assert!((0..100_000).any(|_| !self.step()), "something spins");
    }

    fn pass(&mut self, time: Duration) {
        self.nodes.iter_mut().for_each(|node| node.now += time);
    }

    /// Runs until the edge's bridge is up, and has nothing to do.
    fn settle(&mut self) {
        for _ in 0..200 {
            self.run();
            if self.nodes[EDGE].report().state == LinkState::Up && self.slots[EDGE].is_some() {
                return;
            }
            self.pass(Duration::from_millis(500));
        }
        panic!("the bridge stays down: {}", self.nodes[EDGE].last_error());
    }

    fn break_connection(&mut self) {
        if let Some(slot) = self.slots[EDGE].take() {
            self.nodes[HUB].hang_up(slot);
            self.nodes[EDGE].connector.end(Cause::Reset);
        }
    }
}

fn carry(from: &mut Node, to: &mut Node, slot: &mut Option<usize>) -> bool {
    let mut is_busy = from.connector.poll();
    if !from.connector.is_open() {
        slot.take().into_iter().for_each(|slot| to.hang_up(slot));
    }
    if from.connector.request().is_some() {
        let new = *slot.insert(to.open("edge"));
        to.streams[new].is_raw = true;
        from.connector.accept();
        is_busy = true;
    }
    let Some(stream) = slot.map(|slot| &mut to.streams[slot]) else { return is_busy };
    let (up, down) = (from.connector.take(), std::mem::take(&mut stream.client.unread));
    stream.client.unsent.extend(&up);
    from.connector.send(&down);
    if stream.is_closed {
        from.connector.end(Cause::Closed);
        (*slot, is_busy) = (None, true);
    }
    is_busy || !up.is_empty() || !down.is_empty()
}

/// Queues messages at both ends, and lets `fault` strike after each number of steps in turn.
fn survives_at_each_step(fault: impl Fn(&mut Pair)) {
    for steps in 0.. {
        let mut pair = Pair::new(Settings::new(), Settings::without_bridge());
        pair.break_connection();
        pair.run();
        pair.is_cut = true;
        for (node, (from, to)) in pair.nodes.iter_mut().zip([("out", "in/#"), ("in", "out/#")]) {
            let sink = node.subscriber("sink", to);
            node.hang_up(sink);
            let topics = [format!("{from}/1"), format!("{from}/2")];
            let both = |it| [message(&topics[0], it, 1), message(&topics[1], it, 2)];
            node.publish(["a", "b"].map(both).as_flattened());
        }
        pair.run();
        pair.is_cut = false;
        pair.pass(Duration::from_secs(1));
        let was_busy = (0..steps).all(|_| pair.step());
        fault(&mut pair);
        pair.settle();

        assert_eq!(pair.nodes[EDGE].backlog(), 0, "after {steps} steps");
        for node in &mut pair.nodes {
            let sink = node.connect("sink");
            let (once, again): (Vec<Publish>, _) =
                node.messages(sink).into_iter().partition(|it| it.topic.ends_with('2'));
            assert_eq!(payloads(&once), ["a", "b"], "after {steps} steps");
            let again = payloads(&again).concat();
            assert!(["ab", "abb", "aab", "abab"].contains(&&*again), "{again} after {steps} steps");
        }
        if !was_busy {
            return assert!(steps > 15, "only {steps} steps");
        }
    }
}

#[test]
fn a_power_cut_at_the_edge_in_any_step_loses_nothing_and_repeats_no_qos_2() {
    survives_at_each_step(|pair| pair.nodes[EDGE].cut_power());
}

#[test]
fn a_power_cut_at_the_hub_in_any_step_loses_nothing_and_repeats_no_qos_2() {
    survives_at_each_step(|pair| {
        pair.break_connection();
        pair.nodes[HUB].cut_power();
    });
}

#[test]
fn an_outage_in_any_step_loses_nothing_and_repeats_no_qos_2() {
    survives_at_each_step(Pair::break_connection);
}

#[test]
fn a_restart_of_any_component_in_any_step_loses_nothing_and_repeats_no_qos_2() {
    for restart in [Node::restart_bridge, Node::restart_shard, Node::restart_store] {
        survives_at_each_step(|pair| restart(&mut pair.nodes[EDGE]));
    }
}

#[test]
fn large_messages_cross_in_both_directions_at_once_without_an_echo() {
    for version in [MqttVersion::V5, MqttVersion::V311] {
        let settings = Settings::with(|it| {
            (it.version, it.incoming, it.outgoing) = (version, topics(&["#"]), topics(&["#"]));
        });
        let mut pair = Pair::new(settings, Settings::without_bridge());
        let texts =
            ["e", "h"].map(|letter| [900_000, 1, 32_760, 70_000].map(|it| letter.repeat(it)));
        let sinks = [EDGE, HUB].map(|index| {
            let node = &mut pair.nodes[index];
            let sink = node.subscriber("sink", "#");
            node.publish(&texts[index].each_ref().map(|text| message("t", text, 2)));
            assert_eq!(node.messages(sink).len(), 4);
            sink
        });
        pair.run();
        assert!(payloads(&pair.nodes[EDGE].messages(sinks[EDGE])) == texts[HUB]);
        assert!(payloads(&pair.nodes[HUB].messages(sinks[HUB])) == texts[EDGE]);
    }
}

#[test]
fn a_backlog_drains_in_order_to_a_peer_with_a_small_window() {
    let settings = Settings::with(|it| it.version = MqttVersion::V311);
    let mut pair = Pair::new(settings, Settings::without_bridge());
    let sink = pair.nodes[HUB].subscriber("sink", "#");
    let texts = Vec::from_iter((0..2000).map(|number| number.to_string()));
    pair.nodes[EDGE].publish(&Vec::from_iter(texts.iter().map(|it| message("out/a", it, 1))));
    pair.run();
    assert_eq!(payloads(&pair.nodes[HUB].messages(sink)), texts);
    assert_eq!(pair.nodes[EDGE].backlog(), 0);
}

#[test]
fn a_loop_of_two_bridges_dies_down_and_is_reported() {
    let one_way = || Settings::with(|it| it.incoming.clear());
    let mut pair = Pair::new(one_way(), one_way());
    let sink = pair.nodes[HUB].subscriber("sink", "#");
    for most in [20, 2] {
        pair.nodes[EDGE].publish(&[message("out/a", &most.to_string(), 1)]);
        pair.run();
        assert!((1..=most).contains(&pair.nodes[HUB].messages(sink).len()));
    }
    assert!(
        pair.nodes.iter().any(|node| node.last_error().contains("come back by another bridge"))
    );
}

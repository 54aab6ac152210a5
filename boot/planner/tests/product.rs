//! The product's own manifests, planned for machines from the smallest to the largest.

use std::collections::BTreeSet;

use bulkhead_abi::Clock;
use bulkhead_bundle::{BootMode, Bundle, Program, names};
use bulkhead_components::manifests;
use bulkhead_plan::{Access, Space, TaskId};
use bulkhead_planner::{ChannelEnd, Error, Layout, Manifest, Replicas, check_manifests, plan};
use bulkhead_platform::{DeviceKind, MemoryMap, Platform, pc};

const MIB: u64 = 1 << 20;

/// A PC: up to 3 GiB of its memory lie low, and the rest above 4 GiB.
fn platform(cores: u32, memory_mib: u64) -> Platform {
    let mut memory = MemoryMap::default();
    let low = (memory_mib * MIB).min(3072 * MIB);
    memory.late.add(MIB..12 * MIB);
    memory.free.add(12 * MIB..low);
    memory.late.add(4096 * MIB..4096 * MIB + memory_mib * MIB - low);
    Platform {
        cores: (0..cores).collect(),
        memory,
        clock: Clock::new(0, 1_000_000_000),
        board: Default::default(),
        seed: [0; 16],
        interrupt_controller: Some(0xfee0_0000),
        arm: None,
        line_controller: None,
        trampoline: 0x8000,
        devices: pc::fixed_devices(|_| None).into(),
    }
}

fn plan_for(platform: &Platform) -> Result<Layout, Error> {
    plan_with(platform, &[])
}

fn plan_with(platform: &Platform, blobs: &[(&str, &[u8])]) -> Result<Layout, Error> {
    plan_of(&manifests::<Manifest>(), platform, blobs)
}

fn plan_of(
    manifests: &[Manifest],
    platform: &Platform,
    blobs: &[(&str, &[u8])],
) -> Result<Layout, Error> {
    let code = vec![0x90; 400 << 10];
    let program = Program { code: &code, data_bytes: 4096, ..Program::default() }.to_bytes();
    let programs = manifests.iter().map(|manifest| &*manifest.name).chain([names::KERNEL]);
    let mut entries: Vec<_> =
        programs.map(|name| (names::program(platform.architecture(), name), &*program)).collect();
    let encoded = postcard::to_allocvec(&manifests).unwrap();
    entries.push((names::MANIFESTS.into(), &encoded));
    entries.push((names::secret("server-key"), b"key"));
    entries.extend(blobs.iter().map(|&(name, content)| (names::blob(name), content)));
    plan(&Bundle { entries: entries.iter().map(|(name, e)| (&**name, *e)).collect() }, platform)
}

/// Who holds the region of that name, and how.
fn holders<'a>(layout: &'a Layout, region: &str) -> Vec<(&'a str, Access)> {
    let name = |space| match space {
        Space::Task(TaskId(index)) => &*layout.instances[usize::from(index)].name,
        Space::Kernel => "kernel",
    };
    let named = layout.regions.iter().filter(|found| found.name == region);
    named.flat_map(|found| &found.holders).map(|held| (name(held.space), held.access)).collect()
}

#[test]
fn one_image_fits_every_size_of_machine_and_uses_its_memory() {
    for (cores, memory_mib) in [(1, 128), (2, 128), (3, 777), (16, 4096), (64, 256 << 10)] {
        let platform = platform(cores, memory_mib);
        let layout = plan_for(&platform).unwrap();
        let brokers = layout.instances.iter().filter(|instance| instance.program == "broker");
        assert!(brokers.map(|broker| u32::from(broker.core)).eq(0..cores));
        let names: BTreeSet<_> = layout.regions.iter().map(|region| &region.name).collect();
        assert_eq!(names.len(), layout.regions.len());

        let mut unused = platform.memory.free.clone();
        unused.extend(platform.memory.late.iter());
        for region in layout.regions.iter().filter(|r| r.name != "kernel.interrupt-controller") {
            let taken = region.physical.iter().map(|piece| unused.remove(piece.clone()).bytes());
            assert_eq!(taken.sum::<u64>(), region.bytes(), "{} is not in free memory", region.name);
        }
        assert!(unused.bytes() < 6 * MIB, "{cores} cores leave {} bytes", unused.bytes());
    }
}

#[test]
fn too_little_memory_is_named_and_cores_past_the_limit_stay_unused() {
    let refusal = plan_for(&platform(16, 128)).unwrap_err();
    assert_eq!(refusal, Error::TooLittleMemory { cores: 16, available_mib: 127 });
    let layout = plan_for(&platform(96, 64 << 10)).unwrap();
    assert_eq!(layout.instances.iter().map(|instance| instance.core).max(), Some(63));
}

#[test]
fn rights_go_only_where_a_manifest_lists_them() {
    let layout = plan_for(&platform(2, 512)).unwrap();
    assert_eq!(holders(&layout, "secret/server-key"), [("signer", Access::Read)]);
    assert_eq!(holders(&layout, "broker.1.heap"), [("broker.1", Access::ReadWrite)]);
    let ring = holders(&layout, "broker.1.plaintext.to.tls-record.1");
    assert_eq!(ring.len(), 2);
    assert!(ring.contains(&("broker.1", Access::ReadWrite)));
    assert!(ring.contains(&("tls-record.1", Access::Read)));
    assert_eq!(holders(&layout, "broker.1.plaintext.to.tls-record.0"), []);

    let has_rtc = |instance: &&bulkhead_planner::Instance| {
        instance.devices.iter().any(|device| device.kind == DeviceKind::Rtc)
    };
    assert!(layout.instances.iter().filter(has_rtc).map(|instance| &instance.name).eq(["clock"]));
}

#[test]
fn another_seed_moves_everything_but_the_decoy_and_moves_code_stack_and_heap_apart() {
    let [one, other] =
        [1, 2].map(|seed| plan_for(&Platform { seed: [seed; 16], ..platform(2, 512) }).unwrap());
    let address = |layout: &Layout, name: &str| {
        layout.regions.iter().find(|region| region.name == name).unwrap().holders[0].address
    };
    let names = one.regions.iter().map(|region| &region.name);
    let fixed = names.filter(|name| address(&one, name) == address(&other, name));
    assert_eq!(Vec::from_iter(fixed), ["kernel.decoy"]);
    for [low, high] in [["broker.code", "broker.0.stack"], ["broker.0.stack", "broker.0.heap"]] {
        let distance = |layout| address(layout, high) - address(layout, low);
        assert_ne!(distance(&one), distance(&other));
    }
}

#[test]
fn a_manifest_cannot_take_what_is_anothers() {
    type Change = fn(&mut Manifest);
    let cases: [(Change, &str); 6] = [
        (
            |broker| {
                let end = ChannelEnd { peer: "connector".into(), ring_kib: 4 };
                broker.channels.insert("outbound".into(), end);
            },
            "connects outwards",
        ),
        (|broker| broker.secrets.push("server-key".into()), "claims a secret"),
        (|broker| broker.devices.push(DeviceKind::VirtioInput), "must have one replica"),
        (|broker| broker.memory.dma_kib = 4, "DMA memory without a device"),
        (|broker| broker.channels.get_mut("log").unwrap().peer = "signer".into(), "list it back"),
        (|broker| broker.blobs.push("../secret/server-key".into()), "has the name"),
    ];
    for (change, cause) in cases {
        let mut manifests = manifests::<Manifest>();
        let broker = manifests.iter_mut().find(|manifest| manifest.name == "broker").unwrap();
        assert_eq!(broker.replicas, Replicas::PerCore);
        change(broker);
        let error = check_manifests(&manifests).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_site_can_enlarge_only_the_heap_of_a_program_that_lets_it() {
    let heap_mib = |layout: &Layout, name: &str| {
        layout.regions.iter().find(|region| region.name == name).unwrap().bytes() / MIB
    };
    let (smallest, extra) = (platform(1, 128), 47_104_u32.to_le_bytes());
    let usual = plan_for(&smallest).unwrap();
    // As the manual asks, the machine gets that much more memory.
    let enlarged =
        plan_with(&platform(1, 128 + 46), &[("login-heap", &extra), ("signer-heap", &extra)])
            .unwrap();
    assert_eq!(heap_mib(&enlarged, "login.heap"), heap_mib(&usual, "login.heap") + 46);
    assert_eq!(heap_mib(&enlarged, "signer.heap"), heap_mib(&usual, "signer.heap"));
    for kib in [128 << 10, u32::MAX] {
        let refusal = plan_with(&smallest, &[("login-heap", &kib.to_le_bytes())]).unwrap_err();
        assert_eq!(refusal, Error::TooLittleMemory { cores: 1, available_mib: 127 });
    }
}

/// With a pooled program that has a channel to the shards.
fn with_relay() -> Vec<Manifest> {
    let mut all = manifests::<Manifest>();
    let end = |peer: &str| ChannelEnd { peer: peer.into(), ring_kib: 4 };
    let broker = all.iter_mut().find(|it| it.name == "broker").unwrap();
    broker.channels.insert("relays".into(), end("relay"));
    let relay = Manifest {
        name: "relay".into(),
        replicas: Replicas::PerLink,
        channels: [("relays".into(), end("broker"))].into(),
        ..all.iter().find(|it| it.name == "sntp").unwrap().clone()
    };
    all.push(relay);
    all
}

#[test]
fn a_pool_grows_with_the_memory_and_is_never_smaller_than_the_image_asks() {
    let pool = |memory_mib, blobs: &[(&str, &[u8])]| {
        let layout = plan_of(&with_relay(), &platform(1, memory_mib), blobs)?;
        Ok(layout.instances.iter().filter(|it| it.program == "relay").count())
    };
    let sizes = [128, 256, 512, 1024, 16 << 10, 256 << 10].map(|mib| pool(mib, &[]).unwrap());
    assert_eq!(sizes, [1, 2, 3, 4, 8, 8]);
    assert_eq!(pool(128, &[("relay-instances", &[5])]), Ok(5));
    assert_eq!(pool(1024, &[("relay-instances", &[2])]), Ok(4));
    let refusal = Error::BadEntry("blob/relay-instances".into());
    assert_eq!(pool(1024, &[("relay-instances", &[9])]), Err(refusal));
}

#[test]
fn the_connectors_heap_grows_with_the_pools() {
    let heap_kib = |blobs: &[(&str, &[u8])]| {
        let layout = plan_with(&platform(1, 128), blobs).unwrap();
        layout.regions.iter().find(|it| it.name == "connector.heap").unwrap().bytes() / 1024
    };
    assert_eq!(heap_kib(&[("export-http-instances", &[3])]), heap_kib(&[]) + 2 * 256);
}

#[test]
fn an_instance_of_a_pool_is_joined_to_the_shard_of_its_own_core_alone() {
    let layout = plan_of(&with_relay(), &platform(2, 512), &[]).unwrap();
    let relays = Vec::from_iter(layout.instances.iter().filter(|it| it.program == "relay"));
    assert_ne!(relays[0].core, relays[1].core);
    for relay in relays {
        let ring = |core| holders(&layout, &format!("{}.relays.to.broker.{core}", relay.name));
        assert_eq!((ring(relay.core).len(), ring(1 - relay.core).len()), (2, 0));
    }
}

#[test]
fn the_manifests_of_the_first_releases_images_are_still_read() {
    // Postcard writes a struct as it does a tuple of its fields.
    let none: &[&str] = &[];
    let head = ("sntp", "does", "gains", Replicas::One, &[BootMode::Serve][..], 3_u8, 1000_u32);
    let rights = (&["trial"][..], none, &[DeviceKind::Rtc][..], 1_u8, false, true);
    let memory = (64_u32, 4096_u32, 38_u16, 0_u32, 8_u32, 2_u16);
    let channels = &[("log", ("*", 16_u32))][..];
    let encoded = postcard::to_allocvec(&[(head, rights, memory, channels)][..]).unwrap();
    let bundle = Bundle { entries: [(names::MANIFESTS, &encoded[..])].into() };
    let read = Manifest::all_in(&bundle, BootMode::Serve).unwrap().remove(0);
    let (memory, ring_kib) = (read.memory, read.channels["log"].ring_kib);
    assert_eq!(
        (memory.heap_min_kib, memory.heap_share, memory.kept_share, ring_kib),
        (4096, 38, 2, 16)
    );
}

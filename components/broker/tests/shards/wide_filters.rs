//! Filters that match more than their role may read.

use bulkhead_settings::{BrokerSettings, QueueFull, WideFilters};

use crate::rig::{Rig, clean, lasting, settings};

fn narrowing() -> BrokerSettings {
    let mut settings = settings();
    let device = &mut settings.roles[0];
    device.wide_filters = WideFilters::Narrow;
    (device.max_queued_messages, device.when_queue_full) = (Some(3), QueueFull::Refuse);
    settings
}

#[test]
fn a_wide_filter_brings_only_what_the_role_may_read_live_and_retained() {
    for (connect, qos) in [(clean("oven"), 0), (clean("oven"), 1), (lasting("oven"), 1)] {
        let mut rig = Rig::with(2, narrowing(), 1);
        let (writer, oven) = (rig.backend(0), rig.connect(1, "oven", connect));
        for name in ["fan", "oven"] {
            rig.publish(writer, &format!("devices/{name}/state"), name, 1, true);
        }
        for apart in ["devices/fan/#", "other/#", "$SYS/#", "+"] {
            assert_eq!(rig.subscribe(oven, apart, qos), 0x80, "{apart}");
        }
        assert_eq!(rig.subscribe(oven, "#", qos), qos);
        for name in ["fan", "oven"] {
            rig.publish(writer, &format!("devices/{name}/command"), name, 1, false);
        }
        assert_eq!(rig[oven].texts(), ["oven", "oven"]);
    }
}

#[test]
fn what_an_absent_client_may_not_read_does_not_fill_its_queue_or_its_groups() {
    for filter in ["devices/+/command", "$share/g/devices/+/command"] {
        let mut rig = Rig::with(2, narrowing(), 1);
        let (writer, oven) = (rig.backend(0), rig.connect(1, "oven", lasting("oven")));
        assert_eq!(rig.subscribe(oven, filter, 1), 1);
        (0..5).for_each(|_| rig.publish(writer, "devices/fan/command", "fan", 1, false));
        rig.disconnect(oven);
        (0..5).for_each(|_| rig.publish(writer, "devices/fan/command", "fan", 1, false));
        rig.publish(writer, "devices/oven/command", "oven", 1, false);
        assert_eq!(rig.store_counter("queued_messages"), 1, "{filter}");
        let oven = rig.connect(0, "oven", lasting("oven"));
        rig.run();
        assert_eq!(rig[oven].texts(), ["oven"]);
    }
}

#[test]
fn a_wide_filter_stays_narrow_after_its_role_has_begun_to_refuse_such_filters() {
    let mut rig = Rig::with(1, narrowing(), 1);
    let (writer, oven) = (rig.backend(0), rig.connect(0, "oven", clean("oven")));
    rig.subscribe(oven, "#", 0);
    rig.apply(settings());
    rig.publish(writer, "devices/fan/command", "fan", 0, false);
    assert_eq!(rig[oven].messages, []);
}

#[test]
fn a_denial_may_hold_in_one_direction() {
    let mut settings = settings();
    settings.roles[0].deny_publish = vec!["devices/{id}/in".into()];
    settings.roles[0].deny_subscribe = vec!["devices/{id}/out".into()];
    let mut rig = Rig::with(1, settings, 1);
    let (backend, oven) = (rig.reader(0, "#", 0), rig.connect(0, "oven", clean("oven")));
    rig.subscribe(oven, "devices/oven/#", 0);
    rig.publish(oven, "devices/oven/in", "forged", 0, false);
    rig.publish(oven, "devices/oven/out", "out", 0, false);
    rig.publish(backend, "devices/oven/in", "in", 0, false);
    assert_eq!(rig[backend].texts(), ["out", "in"]);
    assert_eq!(rig[oven].texts(), ["in"]);
}

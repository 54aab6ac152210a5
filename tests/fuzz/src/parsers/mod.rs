//! Targets for single libraries and parsers, each with properties of its own.

mod admission;
mod aml;
mod answers;
mod backlogs;
mod bundle;
mod commands;
mod datagrams;
mod firmware;
mod heap;
mod hellos;
mod kernel;
mod log;
mod memory;
mod mosquitto_db;
mod mqtt;
mod pci;
mod peers;
mod plan;
mod preambles;
mod records;
mod rings;
mod runtime;
mod sections;
mod settings;
mod superblocks;
mod tls_streams;
mod topics;

use crate::Target;

pub fn target(name: &str) -> Option<Target> {
    Some(match name {
        "admission" => Target::of_scripts(admission::run, admission::seeds),
        "aml" => Target::of_scripts(aml::run, aml::seeds),
        "answers" => Target::of_bytes(answers::run, answers::seeds),
        "backlogs" => Target::of_scripts(backlogs::run, backlogs::seeds),
        "bundle" => Target::of_bytes(bundle::run, bundle::seeds),
        "commands" => Target::of_bytes(commands::run, commands::seeds),
        "datagrams" => Target::of_bytes(datagrams::run, datagrams::seeds),
        "firmware" => Target::of_scripts(firmware::run, firmware::seeds),
        "heap" => Target::of_scripts(heap::run, heap::seeds),
        "hellos" => Target::of_bytes(hellos::run, hellos::seeds),
        "kernel" => Target::of_scripts(kernel::run, kernel::seeds),
        "log" => Target::of_scripts(log::run, log::seeds),
        "memory" => Target::of_scripts(memory::run, memory::seeds),
        "mosquitto-db" => Target::of_bytes(mosquitto_db::run, mosquitto_db::seeds),
        "mqtt" => Target::of_bytes(mqtt::run, mqtt::seeds),
        "pci" => Target::of_scripts(pci::run, pci::seeds),
        "peers" => Target::of_scripts(peers::run, peers::seeds),
        "plan" => Target::of_bytes(plan::run, plan::seeds),
        "preambles" => Target::of_bytes(preambles::run, preambles::seeds),
        "records" => Target::of_scripts(records::run, records::seeds),
        "rings" => Target::of_scripts(rings::run, rings::seeds),
        "runtime" => Target::of_scripts(runtime::run, runtime::seeds),
        "sections" => Target::of_scripts(sections::run, sections::seeds),
        "settings" => Target::of_bytes(settings::run, settings::seeds),
        "superblocks" => Target::of_scripts(superblocks::run, superblocks::seeds),
        "tls-streams" => Target::of_scripts(tls_streams::run, tls_streams::seeds),
        "topics" => Target::of_bytes(topics::run, topics::seeds),
        _ => return None,
    })
}

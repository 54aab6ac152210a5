//! The `export-nats` program in the image.

#![no_std]
#![no_main]

bulkhead_ipc::component!(bulkhead_export_nats::ExportNats);

//! The config component, as the image runs it.

#![no_std]
#![no_main]

bulkhead_ipc::component!(bulkhead_config::Config);

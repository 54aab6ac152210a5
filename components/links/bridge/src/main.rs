//! The program in the image.

#![no_std]
#![no_main]
bulkhead_ipc::component!(bulkhead_bridge::Bridge);

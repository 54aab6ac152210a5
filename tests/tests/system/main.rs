//! Tests of booted images, of the built command and of the browser builder.

mod arm;
mod boot;
mod bridges;
mod builder;
mod clients;
mod exports;
mod fleet;
mod harness;
mod isolation;
mod kernel;
mod linux_tcp;
mod overload;
mod protocol;
mod providers;
mod storage;

//! tls-client, as a program in the image.

#![no_std]
#![no_main]

bulkhead_ipc::component!(bulkhead_tls_client::TlsClient);

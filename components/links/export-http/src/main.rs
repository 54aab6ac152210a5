//! The `export-http` program in the image.

#![no_std]
#![no_main]

bulkhead_ipc::component!(bulkhead_export_http::ExportHttp);

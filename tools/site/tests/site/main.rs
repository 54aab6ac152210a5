//! Sites as people make them. OpenSSL's command makes the keys and certificates of other PKIs.

mod certificates;
mod creating;
mod fixture;
mod keys;
mod logins;
mod settings;

//! Sites as people make them. OpenSSL's command makes the keys and certificates of other PKIs.

mod authorities;
mod certificates;
mod comparing;
mod creating;
mod fixture;
mod importing;
mod importing_bridges;
mod keys;
mod links;
mod logins;
mod names;
mod renewing;
mod revocation_lists;
mod settings;

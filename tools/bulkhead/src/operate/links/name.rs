//! The argument that names a link.

use bulkhead_settings::validate_link_name;
use clap::Args;

#[derive(Args)]
#[group(skip)]
pub struct Named {
    /// The link's name in the settings
    #[arg(value_name = "NAME", value_parser = parse_name)]
    pub name: String,
}

fn parse_name(text: &str) -> Result<String, String> {
    validate_link_name(text).map(|()| text.into()).map_err(|why| why.to_string())
}

//! `bulkhead completions` and `bulkhead manual`, both made from the commands' own help.

use std::io::{self, ErrorKind, Write};

use anyhow::Result;
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(mut root: Command, shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root, "bulkhead", &mut script);
    print(&script)
}

/// One page, with a section for each command.
pub fn manual(root: Command) -> Result<()> {
    let (mut root, mut page) = (root.disable_help_subcommand(true), Vec::new());
    root.build();
    let top = Man::new(root.clone());
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_options_section(&mut page)?;
    writeln!(page, ".SH EXIT STATUS\n0 when done, 1 after a failure, and 2 after wrong usage.")?;
    root.get_subcommands().try_for_each(|command| describe(command, &mut page))?;
    print(&page)
}

fn describe(command: &Command, page: &mut Vec<u8>) -> Result<()> {
    if !command.is_subcommand_required_set() {
        write_section(command, page)?;
    }
    command.get_subcommands().try_for_each(|inner| describe(inner, page))
}

fn write_section(command: &Command, page: &mut Vec<u8>) -> Result<()> {
    let (man, mut section) = (Man::new(command.clone()), Vec::new());
    man.render_description_section(&mut section)?;
    man.render_synopsis_section(&mut section)?;
    man.render_options_section(&mut section)?;
    writeln!(page, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
    for line in String::from_utf8(section)?.lines() {
        writeln!(page, "{}", if line.starts_with(".SH ") { ".PP" } else { line })?;
    }
    Ok(())
}

fn print(text: &[u8]) -> Result<()> {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

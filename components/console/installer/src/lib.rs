//! The installer. It writes nothing until somebody has typed a word that says what will happen.
//!
//! It holds the whole image, keys included, and reaches every disk. It is in no plan that has a network.

#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod target;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use bulkhead_bundle::{BootMode, Bundle, names};
use bulkhead_disk_client::drives::Driver;
use bulkhead_disk_format::{Content, Recipe, format, wipe};
use bulkhead_install::{System, install};
use bulkhead_ipc::{Component, Context, Random, Refusal, Wake, Wiring};
use bulkhead_protocol_control::terminal_client::Terminal;
use bulkhead_settings::Settings;
use target::Target;

enum Step {
    Look,
    Choose(Vec<Target>),
    Confirm(Target),
    /// Enter leads back to the start.
    Stuck,
    Done,
}

pub struct Installer {
    driver: Driver,
    terminal: Terminal,
    system: System<'static>,
    has_telemetry: bool,
    step: Step,
}

impl Component for Installer {
    type Settings = ();

    fn start(wiring: &mut Wiring, (): (), _: &mut Context) -> Result<Self, Refusal> {
        let image = wiring.blob(names::SYSTEM).unwrap_or_default();
        let blob = Bundle::parse(image).map_err(Refusal::new)?.get(&names::blob("settings"));
        let (settings, fingerprint) =
            Settings::from_blob(blob.unwrap_or_default()).map_err(Refusal::new)?;
        let mut terminal = Terminal::from_wiring(wiring)?;
        terminal.show(&format!("\nBulkhead's installer, for the settings\n{fingerprint}\n"));
        Ok(Self {
            driver: Driver::new(wiring.channel("installing")?, wiring.waiter.clone()),
            terminal,
            system: System::new(image, BootMode::Serve).map_err(Refusal::new)?,
            has_telemetry: settings.storage_part().has_telemetry,
            step: Step::Look,
        })
    }

    fn poll(&mut self, context: &mut Context) -> Wake {
        let line = match self.step {
            Step::Look => Some(String::new()),
            Step::Choose(_) | Step::Confirm(_) | Step::Stuck | Step::Done => {
                self.terminal.read_line(&mut context.inbox)
            }
        };
        let Some(line) = line else {
            return if self.driver.listen() { Wake::Now } else { Wake::OnEvent };
        };
        let next = match core::mem::replace(&mut self.step, Step::Look) {
            Step::Look | Step::Stuck => self.look(),
            Step::Choose(targets) => Ok(self.choose(targets, line.trim())),
            Step::Confirm(target) => self.obey(target, line.trim(), &mut context.random),
            Step::Done => Ok(Step::Done),
        };
        self.step = next.unwrap_or_else(|why| {
            self.terminal.show(&format!("Cannot install: {why}.\nPress Enter to start again.\n"));
            Step::Stuck
        });
        Wake::Now
    }
}

impl Installer {
    fn look(&mut self) -> Result<Step, String> {
        let mut targets = Vec::new();
        self.terminal.show("\n");
        for drive in self.driver.disks().map_err(text)? {
            let target = Target::examine(&mut self.driver, drive, &self.system).map_err(text)?;
            let line = match target.obstacle() {
                Some(why) => format!("  -  {target}. It cannot be used: {why}\n"),
                None => format!("  {}  {target}\n", targets.len() + 1),
            };
            self.terminal.show(&line);
            targets.extend(target.obstacle().is_none().then_some(target));
        }
        match targets.len() {
            0 => Err("the machine has no virtio disk that can be used".into()),
            1 => Ok(self.choose(targets, "1")),
            _ => {
                self.terminal.show("\nType the number of the disk to install on: ");
                Ok(Step::Choose(targets))
            }
        }
    }

    fn choose(&mut self, targets: Vec<Target>, answer: &str) -> Step {
        let index = answer.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let has_rival =
            |chosen| targets.iter().enumerate().any(|(index, it)| index != chosen && it.is_ours());
        let Some((index, target)) = index.and_then(|index| Some((index, targets.get(index)?)))
        else {
            self.terminal.show("That is no disk's number.\n");
            return Step::Look;
        };
        if has_rival(index) {
            self.terminal.show(
                "\nAnother disk is Bulkhead's too. Detach it afterwards, or neither is served.",
            );
        }
        if target.is_ours() {
            self.terminal
                .show("\nType UPGRADE to replace the system and its settings, and keep the data.");
        }
        self.terminal.show(&format!(
            "\nFormatting loses all that is on a disk, but old data can still be read from it.\n\
             Type WIPE to format {}, and install: ",
            target.drive.id
        ));
        Step::Confirm(target.clone())
    }

    fn obey(&mut self, target: Target, word: &str, random: &mut Random) -> Result<Step, String> {
        let medium = &mut self.driver.medium(target.drive);
        let disk = match (word, target.content) {
            ("WIPE", _) => {
                let recipe = Recipe::new(target.drive.geometry, random.bytes(), random.bytes());
                let recipe = recipe.map_err(text)?;
                self.terminal.show("Formatting...\n");
                wipe(medium).and_then(|()| format(medium, &recipe, self.has_telemetry))
            }
            ("UPGRADE", Some(Content::Ours(disk))) => disk.tend(medium, self.has_telemetry),
            _ => {
                self.terminal.show("That is not the word, in capitals. Nothing was changed.\n");
                return Ok(Step::Look);
            }
        };
        self.terminal.show("Writing the system, and reading it back...\n");
        install(medium, &disk.map_err(text)?.table, &self.system).map_err(text)?;
        if target.drive.geometry.sector_bytes != 512 {
            self.terminal.show("A BIOS cannot boot from this disk's large sectors. Use UEFI.\n");
        }
        self.terminal
            .show("Detach the CD if you can, and restart the machine.\nbulkhead installed\n");
        Ok(Step::Done)
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

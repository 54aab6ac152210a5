//! Gives each space its program, and each task its variables and its stack.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use bulkhead_abi::start::Span;
use bulkhead_bundle::{Architecture, Bundle, Section, StoredProgram, names};
use bulkhead_plan::{Access, Holder, Space, Stack, TaskId};

use crate::prng::Prng;
use crate::regions::{Regions, STACK_SPREAD, kib};
use crate::tasks::Tasks;
use crate::{Content, Error};

/// A program of the bundle, at the address that it is relocated to.
pub(crate) struct Program<'a> {
    name: &'a str,
    entry_name: String,
    stored: StoredProgram<'a>,
    base: u64,
}

impl<'a> Program<'a> {
    pub fn find(
        bundle: &'a Bundle<'_>,
        architecture: Architecture,
        name: &'a str,
        base: u64,
    ) -> Result<Self, Error> {
        let entry_name = names::program(architecture, name);
        match bundle.get(&entry_name).and_then(StoredProgram::parse) {
            Some(stored) => Ok(Self { name, entry_name, stored, base }),
            None => Err(Error::BadEntry(entry_name)),
        }
    }

    pub fn entry_point(&self) -> u64 {
        self.base + u64::from(self.stored.entry)
    }

    pub fn content(&self, section: Section) -> Content {
        Content::Section { entry: self.entry_name.clone(), section, base: self.base }
    }

    /// Gives every space in `spaces` the code and the constants, from one copy.
    pub fn map(&self, spaces: &[Space], regions: &mut Regions<'_>) -> Result<(), Error> {
        let parts = [
            ("code", Section::Code, Access::ReadExecute),
            ("constants", Section::Constants, Access::Read),
        ];
        for (part, section, access) in parts {
            let (name, bytes) = (format!("{}.{part}", self.name), self.stored.bytes(section));
            let region = regions.allocate(name, bytes as u64, self.content(section))?;
            let address = self.base + self.stored.offset(section);
            for &space in spaces {
                regions.map_at(region, Holder { space, address, access });
            }
        }
        Ok(())
    }

    /// Gives one space the variables, in a region of that name.
    pub fn map_data(
        &self,
        name: String,
        space: Space,
        content: Content,
        regions: &mut Regions<'_>,
    ) -> Result<Span, Error> {
        let region = regions.allocate(name, self.stored.data_bytes.into(), content)?;
        let address = self.base + self.stored.offset(Section::Data);
        Ok(regions.map_at(region, Holder { space, address, access: Access::ReadWrite }))
    }
}

/// What a task starts from.
pub(crate) struct Loaded {
    pub entry: u64,
    pub stack: Stack,
    pub data: Span,
    pub pristine_data: Span,
}

/// Gives one for each task.
pub(crate) fn load(
    bundle: &Bundle<'_>,
    architecture: Architecture,
    tasks: &Tasks<'_>,
    regions: &mut Regions<'_>,
    prng: &mut Prng,
) -> Result<Vec<Loaded>, Error> {
    let (ids, mut loaded): (Vec<TaskId>, _) = (tasks.ids().collect(), Vec::new());
    for instances in ids.chunk_by(|&a, &b| tasks[a].program() == tasks[b].program()) {
        let spaces: Vec<_> = instances.iter().copied().map(Space::Task).collect();
        let manifest = tasks[instances[0]].manifest();
        let program = Program::find(bundle, architecture, &manifest.name, regions.base(spaces[0]))?;
        program.map(&spaces, regions)?;
        let name = format!("{}.pristine-data", manifest.name);
        let bytes = program.stored.bytes(Section::Data) as u64;
        let pristine = regions.allocate(name, bytes, program.content(Section::Data))?;

        for &id in instances {
            let (space, name) = (Space::Task(id), |part| tasks[id].region_name(part));
            let data = program.map_data(name("data"), space, Content::WipedByHolder, regions)?;
            let pristine_data = Span { bytes, ..regions.map(pristine, space, Access::Read) };
            regions.skip(id, prng.offset_below(STACK_SPREAD));
            let stack_bytes = kib(manifest.memory.stack_kib);
            let stack = regions.private(id, name("stack"), stack_bytes, Content::WipedByHolder)?;
            let stack = Stack { bottom: stack.address, top: stack.address + stack.bytes };
            loaded.push(Loaded { entry: program.entry_point(), stack, data, pristine_data });
        }
    }
    Ok(loaded)
}

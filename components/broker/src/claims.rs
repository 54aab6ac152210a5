//! Session names: how they are made, where their home is, and who holds those at home here.

use alloc::rc::Rc;
use core::hash::Hasher;

use bulkhead_routing::Shared;
use bulkhead_tables::{HashIndex, OutOfMemory, Slab};
use bulkhead_topic::Names;
use siphasher::sip::SipHasher24;

use crate::connection::Remote;

/// The kind of login, which keeps the sessions of different kinds apart.
const CERTIFICATE_LOGIN: u8 = 1;

fn key_parts<'a>(names: Names<'a>, head: &'a mut [u8; 2]) -> [&'a [u8]; 3] {
    *head = [CERTIFICATE_LOGIN, names.identity.len() as u8];
    [head, names.identity.as_bytes(), names.client_id.as_bytes()]
}

/// What the store knows a session by.
pub fn session_key(names: Names<'_>) -> Shared {
    Rc::new(key_parts(names, &mut [0; 2]).concat())
}

/// A keyed hash of a session's key. Clients can neither make two agree nor choose a home.
#[derive(Clone, Copy)]
pub struct Name(pub u64);

impl Name {
    /// A session with an empty client id has no name, and is never taken over.
    pub fn of(names: Names<'_>, key: &[u8; 16]) -> Option<Self> {
        let mut hasher = SipHasher24::new_with_key(key);
        key_parts(names, &mut [0; 2]).iter().for_each(|part| hasher.write(part));
        (!names.client_id.is_empty()).then(|| Self(hasher.finish()))
    }

    pub fn home(self, cores: u8) -> u8 {
        (self.halves()[1] % u32::from(cores)) as u8
    }

    fn halves(self) -> [u32; 2] {
        [self.0 as u32, (self.0 >> u32::BITS) as u32]
    }
}

struct Claim {
    name: [u32; 2],
    holder: Remote,
}

#[derive(Default)]
pub struct Claims {
    claims: Slab<Claim>,
    index: HashIndex,
}

impl Claims {
    pub const SLOT_BYTES: usize = Slab::<Claim>::SLOT_BYTES + HashIndex::SLOT_BYTES;

    pub fn count(&self) -> u32 {
        self.claims.len()
    }

    pub fn holder(&self, name: Name) -> Option<Remote> {
        self.find(name).map(|slot| self.claims[slot].holder)
    }

    pub fn set(&mut self, name: Name, holder: Remote) -> Result<(), OutOfMemory> {
        if let Some(slot) = self.find(name) {
            self.claims[slot].holder = holder;
            return Ok(());
        }
        let slot = self.claims.insert(Claim { name: name.halves(), holder })?;
        self.index.insert(name.halves()[0], slot).inspect_err(|_| self.remove(slot))
    }

    pub fn release(&mut self, name: Name, holder: Remote) {
        if let Some(slot) = self.find(name).filter(|&slot| self.claims[slot].holder == holder) {
            self.remove(slot);
        }
    }

    pub fn forget(&mut self, core: u8) {
        for slot in 0..self.claims.end() {
            if self.claims.get(slot).is_some_and(|claim| claim.holder.0 == core) {
                self.remove(slot);
            }
        }
    }

    fn find(&self, name: Name) -> Option<u32> {
        let name = name.halves();
        self.index.candidates(name[0]).find(|&slot| self.claims[slot].name == name)
    }

    fn remove(&mut self, slot: u32) {
        self.index.remove(slot);
        self.claims.remove(slot);
    }
}

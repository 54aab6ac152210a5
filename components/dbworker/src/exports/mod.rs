//! The channels to all exports: whose turn it is, and which of their changes a commit takes.

mod export;

use alloc::vec::Vec;

use bulkhead_database::Error;
use bulkhead_ipc::{Inbox, Link, Peer, Wake};
use bulkhead_settings::LinkInstance;

use self::export::Export;
use crate::store::Store;

pub struct Exports(Vec<Export>);

/// How many of each export's changes the open transaction has.
pub struct Applied(Vec<usize>);

impl Exports {
    pub fn new(links: Vec<(Peer, Link)>) -> Self {
        let export =
            |(peer, link): (Peer, _)| Some(Export::new(LinkInstance::named(&peer.name)?, link));
        Self(links.into_iter().filter_map(export).collect())
    }

    pub fn violations(&self) -> u64 {
        self.0.iter().map(Export::violations).sum()
    }

    /// Gives each a turn of bounded length, between transactions.
    pub fn serve(&mut self, store: &Store, inbox: &mut Inbox) -> Result<Wake, Error> {
        self.0.iter_mut().try_fold(Wake::OnEvent, |wake, it| Ok(wake.min(it.serve(store, inbox)?)))
    }

    pub fn has_changes(&self) -> bool {
        self.0.iter().any(Export::has_changes)
    }

    /// Whether any can go on only after a commit.
    pub fn await_commit(&self) -> bool {
        self.0.iter().any(Export::awaits_commit)
    }

    /// Adds about so many rows of each one's changes to the transaction. After an error, call
    /// [`Store::roll_back`].
    pub fn apply(&self, store: &mut Store, max_rows: u32) -> Result<Applied, Error> {
        self.0.iter().map(|it| it.apply(store, max_rows)).collect::<Result<_, _>>().map(Applied)
    }

    pub fn note_committed(&mut self, Applied(counts): Applied) {
        self.0.iter_mut().zip(counts).for_each(|(export, count)| export.note_committed(count));
    }
}

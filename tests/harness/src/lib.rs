//! Runs one component in a test, among peers that the test plays.
//!
//! Like the kernel, a [`Host`] keeps its own hold on the component's channels. So it can restart
//! the component, and can poll it only when there is a reason, which makes a forgotten wake-up
//! show as a hang.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bulkhead_ipc::admin::AdminRequest;
use bulkhead_ipc::{
    AdminProgress, Channel, Component, Context, Delivery, Doorbell, HeapGauge, HeapUsage, Instant,
    Link, Peer, Protocol, Report, Socket, Waiter, Wake, Wiring,
};

/// Adds a channel to `wiring`, and gives the test's end of it.
pub fn connect(wiring: &mut Wiring, name: &str, ring_kib: usize) -> Link {
    let (near, far) = Link::pair(ring_kib << 10);
    wiring.add_link(name, "peer", 0, near);
    far
}

/// Makes the test's end of a channel that of a peer which has restarted.
pub fn restart_peer<Tx: Protocol, Rx: Protocol>(channel: &mut Channel<Tx, Rx>) {
    let old = std::mem::replace(channel, Channel::new(Link::pair(128).0));
    *channel = Channel::new(old.into_link().restarted());
}

/// A waiter that polls a peer which cannot be sent to another thread. It works only on this one.
pub fn local_waiter(wait: impl Fn(Instant) -> Instant + 'static) -> Waiter {
    type Wait = Rc<dyn Fn(Instant) -> Instant>;
    thread_local!(static WAITS: RefCell<Vec<Wait>> = RefCell::default());
    let index = WAITS.with_borrow_mut(|waits| {
        waits.push(Rc::new(wait));
        waits.len() - 1
    });
    Waiter::new(move |deadline| WAITS.with_borrow(|waits| waits[index].clone())(deadline))
}

pub struct Host<C> {
    /// `None` while it is stopped.
    component: Option<C>,
    pub context: Context,
    /// What its last poll asked for.
    pub wake: Wake,
    /// [`Self::step`] leaves it alone.
    pub is_frozen: bool,
    sockets: Vec<(String, Peer, Socket)>,
    doorbells: Vec<Doorbell>,
    core: usize,
    cores: usize,
    epoch: u16,
    waiter: Waiter,
    heap_bytes: usize,
    free_bytes: Arc<AtomicUsize>,
}

impl<C: Component> Host<C> {
    /// Its heap's gauge shows `heap_bytes` free, until [`Self::set_free_bytes`].
    pub fn start(
        wiring: Wiring,
        settings: C::Settings,
        mut context: Context,
        heap_bytes: usize,
    ) -> Self {
        let free_bytes = Arc::new(AtomicUsize::new(heap_bytes));
        let gauge = free_bytes.clone();
        context.heap = HeapGauge::new(move || {
            let free_bytes = gauge.load(Ordering::Relaxed);
            HeapUsage {
                capacity_bytes: heap_bytes,
                used_bytes: heap_bytes - free_bytes,
                free_bytes,
            }
        });
        Self { heap_bytes, free_bytes, ..Self::start_in(wiring, settings, context) }
    }

    /// Leaves the heap's gauge to `context`.
    pub fn start_in(mut wiring: Wiring, settings: C::Settings, mut context: Context) -> Self {
        let (mut sockets, mut doorbells) = (Vec::new(), Vec::new());
        for (name, peer, link) in wiring.all_links() {
            let (socket, link) = Socket::adopt(link);
            doorbells.push(Doorbell::new(&link));
            wiring.add_link_to(&name, peer.clone(), link);
            sockets.push((name, peer, socket));
        }
        Self {
            component: Some(C::start(&mut wiring, settings, &mut context).expect("it starts")),
            context,
            wake: Wake::Now,
            is_frozen: false,
            sockets,
            doorbells,
            core: wiring.core,
            cores: wiring.cores,
            epoch: wiring.epoch,
            waiter: wiring.waiter,
            heap_bytes: 0,
            free_bytes: Arc::default(),
        }
    }

    /// Ends its life, as a fault does.
    pub fn stop(&mut self) {
        self.component = None;
    }

    /// Starts its next life, on the same channels.
    pub fn restart(&mut self, settings: C::Settings) {
        self.restart_with(settings, |_| {});
    }

    /// `equip` adds what it needs beside its channels, such as blobs.
    pub fn restart_with(&mut self, settings: C::Settings, equip: impl FnOnce(&mut Wiring)) {
        self.stop();
        self.epoch += 1;
        let mut wiring = Wiring::new(self.core, self.cores);
        (wiring.epoch, wiring.waiter) = (self.epoch, self.waiter.clone());
        self.doorbells.clear();
        for (name, peer, socket) in &mut self.sockets {
            let link = socket.plug(self.epoch);
            self.doorbells.push(Doorbell::new(&link));
            wiring.add_link_to(name, peer.clone(), link);
        }
        equip(&mut wiring);
        self.free_bytes.store(self.heap_bytes, Ordering::Relaxed);
        self.component =
            Some(C::start(&mut wiring, settings, &mut self.context).expect("it starts"));
        (self.wake, self.is_frozen) = (Wake::Now, false);
    }

    /// Stops it, and gives its ends of the channels with that name, for a test that plays its next
    /// life.
    pub fn replace(mut self, channel: &str) -> Vec<Link> {
        self.stop();
        let sockets = self.sockets.iter_mut().filter(|(name, ..)| name == channel);
        sockets.map(|(.., socket)| socket.plug(self.epoch + 1)).collect()
    }

    pub fn component(&self) -> &C {
        self.component.as_ref().expect("it runs")
    }

    pub fn reconfigure(&mut self, settings: C::Settings, delivery: Delivery) {
        let component = self.component.as_mut().expect("it runs");
        component.reconfigure(settings, delivery, &mut self.context).expect("it takes them");
        self.wake = Wake::Now;
    }

    pub fn handle_admin(&mut self, request: &mut AdminRequest) -> AdminProgress {
        self.component.as_mut().expect("it runs").handle_admin(request, &mut self.context)
    }

    pub fn set_free_bytes(&mut self, bytes: usize) {
        self.free_bytes.store(bytes, Ordering::Relaxed);
        self.wake = Wake::Now;
    }

    pub fn set_free_percent(&mut self, percent: usize) {
        self.set_free_bytes(self.heap_bytes / 100 * percent);
    }

    /// Polls it, with or without a reason.
    pub fn poll(&mut self) -> Wake {
        self.doorbells.iter_mut().for_each(Doorbell::observe);
        self.wake = self.component.as_mut().expect("it runs").poll(&mut self.context);
        self.wake
    }

    /// Polls it at that time, and says whether work is left.
    pub fn poll_at(&mut self, now: Instant) -> bool {
        self.context.now = now;
        self.poll() == Wake::Now
    }

    /// Whether the image would poll it at that time.
    pub fn is_due(&self, now: Instant) -> bool {
        let has_reason =
            self.wake <= Wake::At(now) || self.doorbells.iter().any(Doorbell::has_news);
        has_reason && self.component.is_some() && !self.is_frozen
    }

    /// Polls it if it is due, and says whether it was.
    pub fn step(&mut self, now: Instant) -> bool {
        let is_due = self.is_due(now);
        if is_due {
            self.poll_at(now);
        }
        is_due
    }

    pub fn report(&self) -> Report {
        let mut report = Report::default();
        self.component().report(&mut report);
        report
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.report().counter(name).unwrap_or_else(|| panic!("no counter is called {name}"))
    }
}

//! The shared store of free blocks. After a burst it returns to the system each page that has no block in use.
//!
//! Only adding a slab needs memory, so blocks can be freed and pages returned when the system has no memory.

use super::magazine::{Magazine, MagazineStack};
use super::recycle::SIZES;
use super::slab::{Batch, Slab};
use super::{budget, ledger, vec};
use crate::raw::SpinLock;
use crate::sys::sync::{AtomicBool, Mutex, SeqCst, global};

/// Free memory of one size that is not worth a wake-up to return.
const SLACK_BYTES: usize = 512 * 1024;
/// How many blocks a trim lists in their slabs each time that it takes the lock.
const TRIM_CHUNK: usize = 64;

struct Entry {
    slab: Slab,
    /// Whether blocks have come back since its pages were last discarded.
    has_changed: bool,
}

/// The blocks of one size.
struct Stock {
    magazines: MagazineStack,
    magazine_bytes: usize,
    /// In use, or in some thread's cache.
    lent_bytes: usize,
    /// Highest address first. The system tends to map each slab below the last, which makes adding one a push.
    slabs: Vec<Entry>,
    /// No slab before this index has a vacancy.
    search_from: usize,
    /// The size of the slabs that the last trim left partly free.
    sparse_bytes: usize,
}

impl Stock {
    const NEW: Self = Self {
        magazines: MagazineStack::EMPTY,
        magazine_bytes: 0,
        lent_bytes: 0,
        slabs: Vec::new(),
        search_from: 0,
        sparse_bytes: 0,
    };

    /// A trim looks at every slab, so it waits for a fair share of the memory. But where many slabs are
    /// partly free, a few blocks can be all that keeps many pages.
    fn has_surplus(&self) -> bool {
        self.magazine_bytes > self.lent_bytes / 8 && self.magazine_bytes.max(self.sparse_bytes) > SLACK_BYTES
    }

    /// The index of the slab that has `address`, or where such a slab would go.
    fn index_of(&self, address: usize) -> usize {
        self.slabs.partition_point(|entry| entry.slab.start() > address)
    }

    /// `index_of`, for a slab that is about to gain vacancies or to move.
    fn reopen(&mut self, address: usize) -> usize {
        let index = self.index_of(address);
        self.search_from = self.search_from.min(index);
        index
    }

    fn take_batch(&mut self, bytes: usize) -> Option<Batch> {
        while !self.slabs.get(self.search_from)?.slab.has_vacancy() {
            self.search_from += 1;
        }
        let batch = self.slabs[self.search_from].slab.take_batch(bytes)?;
        self.lent_bytes += batch.bytes();
        Some(batch)
    }
}

global! {
    static STOCKS: [SpinLock<Stock>; SIZES] = [const { SpinLock::new(Stock::NEW) }; SIZES];
}
global! {
    static ON_SURPLUS: Mutex<Option<fn()>> = Mutex::new(None);
}
global! {
    static TRIM_REQUESTED: AtomicBool = AtomicBool::new(false);
}

/// Sets who arranges for a `trim` a little later. With nobody, the thread that frees does it at once.
pub fn on_surplus(request_trim: Option<fn()>) {
    *ON_SURPLUS.lock() = request_trim;
}

pub(super) fn awaits_trim() -> bool {
    TRIM_REQUESTED.load(SeqCst)
}

/// A magazine that is not empty, unless the system has no memory. One that has to be made has about `bytes`.
pub(super) fn withdraw(class: usize, bytes: usize) -> Option<Magazine> {
    loop {
        if let Some(magazine) = take_free(class, bytes) {
            ledger::charge(magazine.bytes(class));
            return Some(magazine);
        }
        make_room();
        add_slab(class).or_else(|| {
            trim();
            add_slab(class)
        })?;
    }
}

fn take_free(class: usize, bytes: usize) -> Option<Magazine> {
    let mut stock = STOCKS[class].lock();
    if let Some(magazine) = stock.magazines.pop() {
        stock.magazine_bytes -= magazine.bytes(class);
        stock.lent_bytes += magazine.bytes(class);
        return Some(magazine);
    }
    let batch = stock.take_batch(bytes);
    drop(stock);
    batch.map(Batch::link)
}

/// Free blocks do not count against the limit. So before growing past it, return those of the other sizes,
/// if there are enough of them to matter.
fn make_room() {
    let free: usize = STOCKS.iter().map(|stock| stock.lock().magazine_bytes).sum();
    let limit = budget::limit();
    if free > limit / 16 && ledger::held() + free > limit {
        trim();
    }
}

fn add_slab(class: usize) -> Option<()> {
    // Growing by an eighth leaves at most that share mapped and unused.
    let bytes = STOCKS[class].lock().lent_bytes / 8;
    let slab = Slab::map(class, bytes)?;
    let mut stock = STOCKS[class].lock();
    if !vec::try_reserve(&mut stock.slabs, 1) {
        drop(stock);
        slab.unmap();
        return None;
    }
    let index = stock.reopen(slab.start());
    stock.slabs.insert(index, Entry { slab, has_changed: false });
    stock.sparse_bytes = 0;
    Some(())
}

#[inline]
pub(super) fn deposit(class: usize, magazine: Magazine) {
    if magazine.bytes(class) > 0 {
        deposit_blocks(class, magazine);
    }
}

#[inline(never)]
fn deposit_blocks(class: usize, magazine: Magazine) {
    let bytes = magazine.bytes(class);
    ledger::refund(bytes);
    let mut stock = STOCKS[class].lock();
    stock.magazines.push(magazine);
    stock.magazine_bytes += bytes;
    stock.lent_bytes -= bytes;
    let has_surplus = stock.has_surplus();
    drop(stock);
    if has_surplus {
        request_trim();
    }
}

fn request_trim() {
    if !awaits_trim() && !TRIM_REQUESTED.swap(true, SeqCst) {
        let request = *ON_SURPLUS.lock();
        request.unwrap_or(trim)();
    }
}

pub fn trim() {
    TRIM_REQUESTED.store(false, SeqCst);
    for stock in STOCKS.iter() {
        unlink_magazines(stock);
        release_pages(stock);
    }
    // A deposit that came meanwhile may not have seen the new `sparse_bytes`.
    if ON_SURPLUS.lock().is_some() && STOCKS.iter().any(|stock| stock.lock().has_surplus()) {
        request_trim();
    }
}

/// Lists each free block in its slab. Following the links misses the cache, so that is done without the lock.
fn unlink_magazines(stock: &SpinLock<Stock>) {
    let mut magazines = {
        let mut stock = stock.lock();
        stock.magazine_bytes = 0;
        std::mem::take(&mut stock.magazines)
    };
    let mut addresses = std::iter::from_fn(|| magazines.pop())
        .flat_map(|mut magazine| std::iter::from_fn(move || magazine.pop()))
        .map(|block| block.addr().get())
        .peekable();
    while addresses.peek().is_some() {
        let chunk: [_; TRIM_CHUNK] = std::array::from_fn(|_| addresses.next());
        let mut stock = stock.lock();
        for address in chunk.into_iter().flatten() {
            let index = stock.reopen(address);
            let entry = &mut stock.slabs[index];
            // SAFETY: the block has left its magazine, and lies in that slab.
            unsafe { entry.slab.add(address) };
            entry.has_changed = true;
        }
    }
}

/// Unmaps each unused slab, and discards the free pages of the others. It goes up through the addresses, so
/// that most removals are from the end of the list.
fn release_pages(shared: &SpinLock<Stock>) {
    let (mut visited, mut sparse_bytes) = (0, 0);
    loop {
        let mut stock = shared.lock();
        let Some(mut index) = stock.index_of(visited).checked_sub(1) else {
            stock.sparse_bytes = sparse_bytes;
            return vec::shrink_if_sparse(&mut stock.slabs);
        };
        let Entry { slab, has_changed } = &mut stock.slabs[index];
        visited = slab.start();
        if std::mem::take(has_changed) && slab.has_vacancy() && !slab.is_unused() {
            // While these blocks are away, no other trim can find the slab unused and remove it.
            let vacant = slab.split_off();
            drop(stock);
            vacant.discard_pages();
            stock = shared.lock();
            index = stock.reopen(visited);
            stock.slabs[index].slab.merge(vacant);
        }
        let slab = &stock.slabs[index].slab;
        if slab.is_unused() {
            stock.reopen(visited);
            let entry = stock.slabs.remove(index);
            drop(stock);
            entry.slab.unmap();
        } else if slab.has_vacancy() {
            sparse_bytes += slab.bytes();
        }
    }
}

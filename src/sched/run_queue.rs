//! A scheduler's queued work. Jobs are the nodes of intrusive lists, one for each class and priority. Posts
//! lie in segments. Sequence numbers merge them all back into the order of their arrival.

use std::num::NonZeroU64;

use super::entry::{Class, EntryNode, Key, Placement};
use super::queue_age::{Millis, OldestPost, Sampler};
use crate::raw::mem::{self, recycle::LINE};
use crate::raw::{ErasedRef, Fifo, Lists, Part, Work};
use crate::runtime::{IntMap, shrink_if_sparse};
use crate::sync::{Aging, Priority};
use crate::task::Cause;
use crate::time::{Duration, Instant};

/// The lists' indices. Each of the first five is followed by one for each higher priority.
const UNSTARTED: usize = 0;
const TICKS: usize = 4;
const STEPS: usize = 8;
const UNSTOPPABLE: usize = 12;
const LANES: usize = 16;
const DONES: usize = 20;
const OWN_TRANSACTION: usize = 21;
const OUTER_TRANSACTION: usize = 22;
/// The rest are not queued to run.
pub const REGISTERED: usize = 23;
pub const PERIODIC: usize = 24;
pub const TRANSACTIONS: usize = 25;
const LISTS: usize = 26;

/// A job, without its copy of an argument.
const MAX_PREFETCHED_LINES: usize = 8;

/// A set of lists, and perhaps the posts.
pub type Mask = u32;

pub mod mask {
    use super::Mask;

    pub const TICKS: Mask = 0xF << super::TICKS;
    pub const UNSTARTED: Mask = 0xF << super::UNSTARTED | TICKS;
    pub const STEPS: Mask = 0xF << super::STEPS;
    pub const LANES: Mask = 0xF << super::LANES;
    pub const DONES: Mask = 1 << super::DONES;
    pub const OWN_TRANSACTION: Mask = 1 << super::OWN_TRANSACTION;
    pub const TRANSACTION: Mask = OWN_TRANSACTION | 1 << super::OUTER_TRANSACTION;
    pub const POSTS: Mask = 1 << 31;
    pub const RUNNABLE: Mask = ((1 << super::REGISTERED) - 1) | POSTS;

    /// The list of this priority's jobs that have not started, ticks aside.
    #[inline]
    pub const fn unstarted(priority: super::Priority) -> Mask {
        1 << (super::UNSTARTED + priority as usize)
    }

    /// All that has this priority, transactions aside.
    #[inline]
    pub const fn of(priority: super::Priority) -> Mask {
        0x11111 << priority as u32
            | if matches!(priority, super::Priority::Normal) { DONES | POSTS } else { 0 }
    }
}

#[inline]
fn list_of(placement: &Placement) -> usize {
    let rank = placement.priority as usize;
    match placement.class {
        Class::Unstarted => UNSTARTED + rank,
        Class::Tick => TICKS + rank,
        Class::Step => STEPS + rank,
        Class::Unstoppable => UNSTOPPABLE + rank,
        Class::Lane => LANES + rank,
        Class::Done => DONES,
        Class::OwnTransaction { .. } => OWN_TRANSACTION,
        Class::OuterTransaction { .. } => OUTER_TRANSACTION,
    }
}

/// What a queue of posts alone does without, so that such a lane stays small.
/// What queueing a job touches comes first, in two cache lines.
#[derive(Default)]
#[repr(C, align(64))]
struct Entries {
    pushed: u32,
    aging: Aging,
    /// For each priority: the entries that take room, and those of them that a newer one may drop.
    in_room: [u32; 4],
    droppable: [u32; 4],
    /// Of the entries that take room.
    lines: usize,
    /// All that are queued to run, lanes aside.
    queued: u32,
    registered: u32,
    periodic: u32,
    /// The least depth and the priorities of the transactions' entries, since there last were none.
    transaction_depth: u8,
    transaction_priorities: u8,
    lists: Lists<Key, LISTS>,
    /// The newest job with each key. It is superseded only while it is queued and unstarted.
    keys: IntMap<NonZeroU64, Part<EntryNode>>,
    /// Accepted jobs with a key that have not ended. The map has room for them all.
    keyed: usize,
}

/// What a post writes comes first, to share a cache line with the scheduler's lock.
#[derive(Default)]
#[repr(C)]
pub struct RunQueue {
    occupied: Mask,
    posts_pushed: u32,
    posts: Fifo,
    posts_taken: u32,
    oldest_post: OldestPost,
    sampler: Sampler,
    entries: Option<Box<Entries>>,
}

/// An entry or a post that has been taken out to run.
pub struct Popped {
    pub work: Work,
    pub is_in_transaction: bool,
    pub opens_transaction: bool,
    /// When it was queued, if its wait was timed.
    pub queued_at: Option<Instant>,
}

impl Entries {
    #[inline(always)]
    fn count(&mut self, list: usize, key: &Key, by: i32) {
        let add = |count: &mut u32, is_one: bool| *count = count.wrapping_add_signed(by * i32::from(is_one));
        if list >= REGISTERED {
            add(&mut self.periodic, list == PERIODIC);
            return add(&mut self.registered, list == REGISTERED);
        }
        add(&mut self.queued, key.size != 0);
        if list < STEPS || list == DONES {
            add(&mut self.in_room[key.priority as usize], true);
            add(&mut self.droppable[key.priority as usize], key.flags & Placement::DROPS_OLDEST != 0);
            self.lines = self.lines.wrapping_add_signed(by as isize * key.size as isize);
        }
    }
}

impl RunQueue {
    #[inline]
    pub fn occupied(&self) -> Mask {
        self.occupied
    }

    /// The set of priorities that these lists have.
    #[inline]
    pub fn priorities(&self, lists: Mask) -> u8 {
        let halves = lists | lists >> 8;
        let ranked = (halves | halves >> 4 | lists >> 16) as u8 & Priority::ALL;
        let normal = if lists & (mask::POSTS | mask::DONES) != 0 { Priority::Normal.bit() } else { 0 };
        let in_transactions = self.entries.as_ref().filter(|_| lists & mask::TRANSACTION != 0);
        ranked | normal | in_transactions.map_or(0, |entries| entries.transaction_priorities)
    }

    /// The depth of the outermost transaction that has work here.
    pub fn transaction_depth(&self) -> Option<u8> {
        self.entries
            .as_ref()
            .filter(|_| self.occupied & mask::TRANSACTION != 0)
            .map(|entries| entries.transaction_depth)
    }

    #[inline]
    pub fn has_entries(&self) -> bool {
        self.entries.is_some()
    }

    /// Admission calls this, so that later calls allocate nothing. Returns the lists' address.
    #[inline]
    pub fn prepare_for_entries(&mut self) -> usize {
        std::ptr::from_mut(self.entries()).addr()
    }

    #[inline]
    fn entries(&mut self) -> &mut Entries {
        #[cold]
        fn new() -> Box<Entries> {
            Box::default()
        }
        self.entries.get_or_insert_with(new)
    }

    #[inline]
    pub fn prefetch(&self) {
        self.entries.as_deref().into_iter().for_each(crate::sys::prefetch_value);
    }

    /// Posts and jobs.
    #[inline]
    pub fn len(&self) -> usize {
        self.posts.len() + self.jobs()
    }

    #[inline]
    pub fn jobs(&self) -> usize {
        self.entries.as_ref().map_or(0, |entries| entries.queued as usize)
    }

    /// `len`, and the lanes that wait, up to about `most`.
    pub fn len_with_lanes(&self, most: usize) -> usize {
        let lanes = |list| {
            self.entries
                .as_ref()
                .map_or(0, |entries| entries.lists.keys(list).filter(|key| key.size == 0).take(most).count())
        };
        self.len()
            + if self.occupied & (mask::LANES | mask::TRANSACTION) == 0 {
                0
            } else {
                (LANES..REGISTERED).filter(|&list| list != DONES).map(lanes).sum()
            }
    }

    /// How many take room in the queue of one priority.
    #[inline]
    pub fn in_room(&self, priority: Priority) -> usize {
        let posts = if priority == Priority::Normal { self.posts.len() } else { 0 };
        posts + self.entries.as_ref().map_or(0, |entries| entries.in_room[priority as usize] as usize)
    }

    /// The memory of all that takes room.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.posts.len() * size_of::<Work>() + self.entries.as_ref().map_or(0, |entries| entries.lines * LINE)
    }

    pub fn periodic(&self) -> usize {
        self.entries.as_ref().map_or(0, |entries| entries.periodic as usize)
    }

    /// About how many jobs, periodic ones aside, wait for something before they are queued.
    pub fn waiting(&self) -> usize {
        self.registered().saturating_sub(self.periodic())
    }

    pub fn registered(&self) -> usize {
        self.entries.as_ref().map_or(0, |entries| entries.registered as usize)
    }

    /// Gives the post back if there is no memory for new work.
    #[inline(always)]
    pub fn push_post(&mut self, post: Work, is_new: bool) -> Option<Work> {
        // The clock is read about once a segment.
        if self.posts.is_empty() || self.posts_pushed % 64 == 0 {
            self.note_time_of_post();
        }
        if let Some(post) = self.posts.try_push(post) {
            if is_new {
                return Some(post);
            }
            self.posts.push(post);
        }
        self.posts_pushed = self.posts_pushed.wrapping_add(1);
        self.occupied |= mask::POSTS;
        None
    }

    #[inline(never)]
    fn note_time_of_post(&mut self) {
        let now = Millis::now();
        if self.posts.is_empty() {
            self.oldest_post.restart(self.posts_pushed, now);
        }
        self.sampler.offer(now, Some(self.posts_pushed));
    }

    /// Returns posts that were taken and have not run.
    pub fn put_back_posts(&mut self, older: Fifo) {
        self.occupied |= if older.is_empty() { 0 } else { mask::POSTS };
        self.posts_taken = self.posts_taken.wrapping_sub(older.len() as u32);
        self.posts.prepend(older);
    }

    #[inline]
    fn note_posts_taken(&mut self, count: usize) -> Option<Instant> {
        self.posts_taken = self.posts_taken.wrapping_add(count as u32);
        if self.posts.is_empty() {
            self.occupied &= !mask::POSTS;
        } else {
            self.oldest_post.advance(self.posts_taken, self.posts_pushed);
        }
        self.sampler.finish_if_taken(self.posts_taken)
    }

    /// The oldest posts, in whole segments. The caller has seen that nothing else may run.
    #[inline]
    pub fn take_posts(&mut self, most: usize) -> (Fifo, Option<Instant>) {
        let batch = self.posts.take_segments(most);
        if let Some(entries) = &mut self.entries {
            entries.aging.pick(Priority::Normal.bit());
        }
        let queued_at = self.note_posts_taken(batch.len());
        (batch, queued_at)
    }

    /// Follows the unlinking of a node, or comes just before it moves. Returns what `Popped::queued_at` is.
    #[inline(always)]
    fn note_removed(&mut self, list: usize, key: &Key) -> Option<Instant> {
        let entries = self.entries();
        entries.count(list, key, -1);
        if entries.lists.is_empty(list) {
            self.occupied &= !(1 << list);
        }
        (key.flags & Placement::IS_TIMED != 0).then(|| self.sampler.finish())
    }

    /// Links a node, or moves it if it is in any list already.
    #[inline]
    fn link(&mut self, node: Part<EntryNode>, list: usize, key: Key) {
        let entries = self.entries();
        entries.count(list, &key, 1);
        match entries.lists.find(&node) {
            Some((from, old)) => {
                entries.lists.move_to_back(&node, list, key);
                self.note_removed(from, &old);
            }
            None => entries.lists.push(list, node, key),
        }
        self.occupied |= 1 << list;
    }

    /// Returns the job that this one has displaced, which is now registered. `is_full` lets it drop one.
    #[inline(always)]
    pub fn push(
        &mut self,
        node: Part<EntryNode>,
        placement: &Placement,
        is_full: bool,
    ) -> Option<(ErasedRef, Cause)> {
        self.push_since(node, placement, is_full, Millis::now())
    }

    /// `push`, for an entry that was accepted at the time `now`.
    #[inline(never)]
    pub fn push_since(
        &mut self,
        node: Part<EntryNode>,
        placement: &Placement,
        is_full: bool,
        now: Millis,
    ) -> Option<(ErasedRef, Cause)> {
        let (list, had_transactions) = (list_of(placement), self.occupied & mask::TRANSACTION != 0);
        let is_timed = placement.bytes != 0 && self.sampler.offer(now, None);
        let (posts_pushed, posts_taken) = (self.posts_pushed, self.posts_taken);
        let entries = self.entries();
        entries.pushed = entries.pushed.wrapping_add(1);
        let mut key = Key {
            posts_before: posts_pushed,
            order: entries.pushed,
            queued_at: now,
            size: u16::try_from(placement.bytes / LINE).unwrap_or(u16::MAX),
            priority: placement.priority,
            flags: placement.flags | if is_timed { Placement::IS_TIMED } else { 0 },
        };
        if let Class::OwnTransaction { depth } | Class::OuterTransaction { depth } = placement.class {
            entries.transaction_depth =
                if had_transactions { depth.min(entries.transaction_depth) } else { depth };
            entries.transaction_priorities =
                placement.priority.bit() | if had_transactions { entries.transaction_priorities } else { 0 };
        }
        if placement.flags & Placement::GOES_FIRST != 0 {
            key.posts_before = posts_taken;
            key.order = entries.lists.first_key(list).map_or(key.order, |first| first.order.wrapping_sub(1));
        }
        if placement.key.is_some() || (is_full && placement.flags & Placement::DROPS_OLDEST != 0) {
            return self.push_displacing(node, placement, list, key, is_full);
        }
        self.link(node, list, key);
        if placement.flags & Placement::GOES_FIRST != 0 {
            self.entries().lists.rotate_back(list);
        }
        None
    }

    #[inline(never)]
    fn push_displacing(
        &mut self,
        node: Part<EntryNode>,
        placement: &Placement,
        list: usize,
        key: Key,
        is_full: bool,
    ) -> Option<(ErasedRef, Cause)> {
        let entries = self.entries();
        let newest = placement.key.and_then(|name| entries.keys.get(&name));
        if placement.flags & Placement::GOES_FIRST != 0
            && newest.is_some_and(|newest| !std::ptr::eq(&**newest, &*node))
        {
            // A newer job with its key has come while it was out of the queue.
            let owner = node.owner().clone();
            self.link(node.clone(), list, key);
            self.link(node, REGISTERED, Key::default());
            return Some((owner, Cause::Superseded));
        }
        let same_key = placement.key.and_then(|name| entries.keys.insert(name, node.clone()));
        let superseded = same_key
            .and_then(|older| Some((entries.lists.find(&older).filter(|(list, _)| *list < STEPS)?, older)));
        self.link(node.clone(), list, key);
        let entries = self.entries();
        let (displaced, cause) = match superseded {
            Some(((its_list, its_key), older)) => {
                if its_list == list {
                    let key = Key { posts_before: its_key.posts_before, order: its_key.order, ..key };
                    entries.lists.move_before(&node, &older, key);
                }
                (older, Cause::Superseded)
            }
            None if is_full && placement.flags & Placement::DROPS_OLDEST != 0 => {
                let may_drop =
                    |other: Key| other.flags & Placement::DROPS_OLDEST != 0 && other.order != key.order;
                (entries.lists.first_where(list, may_drop)?.0, Cause::Dropped)
            }
            None => return None,
        };
        let owner = displaced.owner().clone();
        self.link(displaced, REGISTERED, Key::default());
        Some((owner, cause))
    }

    /// Whether an entry would take the room of another.
    pub fn would_displace(&self, placement: &Placement) -> bool {
        let Some(entries) = &self.entries else { return false };
        let is_queued_there = |older: &Part<EntryNode>| {
            entries.lists.find(older).is_some_and(|(list, _)| list == list_of(placement))
        };
        placement.key.and_then(|key| entries.keys.get(&key)).is_some_and(is_queued_there)
            || (placement.flags & Placement::DROPS_OLDEST != 0
                && entries.droppable[placement.priority as usize] > 0)
    }

    /// Makes room for one more job with a key. Returns false if there is no memory.
    pub fn reserve_key(&mut self) -> bool {
        let entries = self.entries();
        // With twice the room that it needs, the map clears out removed keys in place.
        let more = (2 * (entries.keyed + 1)).saturating_sub(entries.keys.len());
        let has_room = mem::fallibly(|| entries.keys.try_reserve(more));
        entries.keyed += usize::from(has_room);
        has_room
    }

    /// Undoes `reserve_key` for a job that has ended. The caller has a reference to that job.
    pub fn release_key(&mut self, key: NonZeroU64, node: &EntryNode) {
        let entries = self.entries();
        if entries.keys.get(&key).is_some_and(|newest| std::ptr::eq(&**newest, node)) {
            entries.keys.remove(&key);
        }
        entries.keyed -= 1;
        shrink_if_sparse(&mut entries.keys, entries.keyed);
    }

    /// Adds a node to one of the lists that are not run. Returns whether it was queued to run.
    #[inline]
    pub fn list(&mut self, node: Part<EntryNode>, list: usize) -> bool {
        let from = self.entries().lists.find(&node).map(|(from, _)| from);
        if from != Some(list) {
            self.link(node, list, Key::default());
        }
        from.is_some_and(|from| from < REGISTERED)
    }

    /// Whether a lane's node is queued as `placement` says.
    pub fn is_placed(&self, node: &EntryNode, placement: &Placement) -> bool {
        let found = self.entries.as_ref().and_then(|entries| entries.lists.find(node));
        found.is_some_and(|(list, key)| list == list_of(placement) && key.priority == placement.priority)
    }

    /// Returns whether the node was queued to run. The caller has a reference to its owner.
    #[inline]
    pub fn remove(&mut self, node: &EntryNode) -> bool {
        let Some(entries) = &mut self.entries else { return false };
        let Some((list, key)) = entries.lists.find(node) else { return false };
        drop(entries.lists.remove(node));
        self.note_removed(list, &key);
        list < REGISTERED
    }

    /// The list with the oldest first entry among `lists`, or `None` if a post is older.
    #[inline]
    fn oldest_list(&self, lists: Mask) -> Option<usize> {
        let (entries, mut rest) = (self.entries.as_ref()?, lists & !mask::POSTS);
        if rest.is_power_of_two() && lists & mask::POSTS == 0 {
            return Some(rest.trailing_zeros() as usize);
        }
        let mut oldest: Option<(usize, Key)> = None;
        while rest != 0 {
            let list = rest.trailing_zeros() as usize;
            rest &= rest - 1;
            let key = entries.lists.first_key(list)?;
            if oldest.is_none_or(|(_, other)| (key.order.wrapping_sub(other.order) as i32) < 0) {
                oldest = Some((list, key));
            }
        }
        let is_behind_post =
            |key: Key| lists & mask::POSTS != 0 && key.posts_before.wrapping_sub(self.posts_taken) as i32 > 0;
        oldest.filter(|(_, key)| !is_behind_post(*key)).map(|(list, _)| list)
    }

    /// Takes the next of `lists`, which are all occupied: a transaction's work first, and then by priority.
    #[inline]
    pub fn pop(&mut self, lists: Mask) -> Option<Popped> {
        let list = if lists & mask::TRANSACTION != 0 {
            Some((lists & mask::TRANSACTION).trailing_zeros() as usize)
        } else {
            let priorities = Some(self.priorities(lists)).filter(|&priorities| priorities != 0)?;
            let priority =
                self.entries.as_mut().map_or(Priority::Normal, |entries| entries.aging.pick(priorities));
            self.oldest_list(lists & mask::of(priority))
        };
        let Some(list) = list else {
            let work = self.posts.pop()?;
            return Some(Popped {
                work,
                is_in_transaction: false,
                opens_transaction: false,
                queued_at: self.note_posts_taken(1),
            });
        };
        let (node, key) = self.entries().lists.pop_node(list)?;
        self.entries().lists.prefetch_second(list, usize::from(key.size).min(MAX_PREFETCHED_LINES));
        Some(Popped {
            work: Work::object(node.into_owner()),
            is_in_transaction: list >= OWN_TRANSACTION,
            opens_transaction: key.flags & Placement::OPENS_TRANSACTION != 0,
            queued_at: self.note_removed(list, &key),
        })
    }

    /// Registers the first job of any of `lists`, and returns it. Its entry is then the caller's to reject.
    pub fn evict_one(&mut self, lists: Mask) -> Option<ErasedRef> {
        let list = 31_usize.checked_sub((self.occupied & lists).leading_zeros() as usize)?;
        let (node, _) = self.entries().lists.first_where(list, |_| true)?;
        let owner = node.owner().clone();
        self.link(node, REGISTERED, Key::default());
        Some(owner)
    }

    /// The oldest of one of the lists that are not run, which becomes its newest.
    pub fn rotate(&mut self, list: usize) -> Option<ErasedRef> {
        self.entries.as_mut()?.lists.rotate(list)
    }

    /// The members of one of the lists that are not run, oldest first.
    pub fn members(&self, list: usize) -> impl Iterator<Item = ErasedRef> {
        self.entries.iter().flat_map(move |entries| entries.lists.iter(list)).map(|(owner, _)| owner)
    }

    pub fn owners(&self, lists: Mask) -> Vec<ErasedRef> {
        (0..REGISTERED)
            .filter(|list| lists & self.occupied & 1 << list != 0)
            .flat_map(|list| self.members(list))
            .collect()
    }

    /// The first `most` that are queued to run, highest priority first. A post has no object.
    pub fn first(&self, most: usize) -> Vec<(Priority, Option<ErasedRef>)> {
        let posts =
            (0..self.posts.len().min(most) as i32).map(|ahead| ((Priority::Normal, 2 * ahead + 1, 0), None));
        let mut first: Vec<_> = posts.collect();
        if let Some(entries) = &self.entries {
            for (owner, key) in (0..REGISTERED).flat_map(|list| entries.lists.iter(list).take(most)) {
                let ahead = (key.posts_before.wrapping_sub(self.posts_taken) as i32).saturating_mul(2);
                first.push((
                    (key.priority, ahead, key.order.wrapping_sub(entries.pushed) as i32),
                    Some(owner),
                ));
            }
        }
        first.sort_unstable_by_key(|&((priority, ahead, order), _)| {
            (std::cmp::Reverse(priority), ahead, order)
        });
        first.into_iter().take(most).map(|((priority, ..), owner)| (priority, owner)).collect()
    }

    /// No entry or post has waited longer than this.
    pub fn oldest_wait(&self) -> Option<Duration> {
        let firsts = self
            .entries
            .iter()
            .flat_map(|entries| (0..REGISTERED).filter_map(|list| entries.lists.first_key(list)));
        let post = (!self.posts.is_empty()).then_some(self.oldest_post.since);
        firsts.map(|key| key.queued_at).chain(post).map(Millis::age).max()
    }
}

//! Threads and how they sleep: parking, timers, sockets, helpers for host code, and simulated time.

pub mod events;
pub mod helpers;
mod int_map;
pub mod name;
pub mod park;
pub mod reactor;
pub mod services;
pub mod simulation;
pub mod sockets;
pub mod spin;
pub mod threads;
pub mod timers;
pub mod trampoline;

pub use int_map::{IntMap, shrink_if_sparse};

use crate::raw::{ListNode, Lists};

/// The node by which an object waits for a task, a permit, a socket or a helper. Each gives the key a meaning.
pub type WaitNode = ListNode<u64>;
pub type WaitList = Lists<u64, 1>;

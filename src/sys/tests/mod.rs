//! What every port must do.

mod waiting;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::*;
use crate::error::{Result, Status};

pub const DEADLINE: Duration = Duration::from_secs(60);

/// Runs `body` on a thread of that kind, if the system grants one.
pub fn on_thread<T: Send + 'static>(
    spec: ThreadSpec,
    body: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let thread = spawn(&spec, Box::new(move |outcome| sender.send(outcome.map(|()| body())).unwrap()))?;
    let result = receiver.recv_timeout(DEADLINE).unwrap();
    join(thread);
    result
}

pub fn join(thread: Thread) {
    assert!(thread.join_within(DEADLINE).is_ok());
}

/// As if `socket` were closed, and its number then given to a copy of `other`.
#[cfg(target_os = "linux")]
pub fn reuse_number(socket: &mut std::os::unix::net::UnixStream, other: &impl std::os::fd::AsRawFd) {
    // SAFETY: nobody else uses the number, and it stays open for `socket` to close.
    assert!(unsafe { libc::dup2(other.as_raw_fd(), std::os::fd::AsRawFd::as_raw_fd(socket)) } >= 0);
}

pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE);
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Starts a thread that runs `body`, and returns its probe.
pub fn probed(body: impl FnOnce() + Send + 'static) -> (Thread, Probe) {
    let (sender, receiver) = mpsc::channel();
    let main = move |_| {
        sender.send(Probe::current()).unwrap();
        body();
    };
    (spawn(&ThreadSpec::default(), Box::new(main)).unwrap(), receiver.recv_timeout(DEADLINE).unwrap())
}

#[test]
fn the_clocks_share_an_epoch_and_count_nanoseconds() {
    let (outer, start) = (Instant::now(), now());
    std::thread::sleep(Duration::from_millis(50));
    let elapsed = Duration::from_nanos(now() - start);
    assert!(elapsed >= Duration::from_millis(30) && elapsed <= outer.elapsed() + Duration::from_millis(1));
    eventually(|| coarse_now() > start);
    assert!(coarse_now() <= now());
}

#[test]
fn bad_specs_name_the_option() {
    let cases = [
        ("thread_priority", ThreadSpec { priority: 21, ..Default::default() }),
        ("thread_priority", ThreadSpec { priority: -21, ..Default::default() }),
        ("thread_priority", ThreadSpec { priority: 100, ..Default::default() }),
        ("thread_priority", ThreadSpec { priority: 200, ..Default::default() }),
        ("stack_size", ThreadSpec { stack_size: 256, ..Default::default() }),
        ("stack_size", ThreadSpec { stack_size: usize::MAX, ..Default::default() }),
        ("cpus", ThreadSpec { cpus: vec![u32::MAX], ..Default::default() }),
        ("cpus", ThreadSpec { cpus: vec![8000], ..Default::default() }),
    ];
    for (option, spec) in cases {
        let error = on_thread(spec, || ()).unwrap_err();
        assert_eq!(error.status(), Status::InvalidArgument, "{error:?}");
        assert!(error.message().starts_with(option), "{error:?}");
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_thread_that_cannot_start_drops_its_closure() {
    let held = Arc::new(());
    let copy = held.clone();
    let error =
        on_thread(ThreadSpec { stack_size: 1 << 60, ..Default::default() }, || drop(copy)).unwrap_err();
    assert_eq!(error.status(), Status::NoResources);
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn threads_have_their_own_names_and_ids() {
    let spec = ThreadSpec { name: "a温度传感器".into(), ..Default::default() };
    let (name, id) = on_thread(spec, || (thread_name(), thread_id())).unwrap();
    assert_eq!(name, if cfg!(target_os = "linux") { "a温度传感" } else { "a温度传感器" });
    assert_ne!(id, thread_id());
}

#[test]
fn the_default_stack_is_large() {
    const BYTES: usize = if usize::BITS == 32 { 1 << 19 } else { 4 << 20 };
    let last = on_thread(ThreadSpec::default(), || std::hint::black_box(&mut [7u8; BYTES])[BYTES - 1]);
    assert_eq!(last.unwrap(), 7);
}

#[test]
fn a_probe_sees_a_sleeper_and_survives_its_exit() {
    let (release, released) = mpsc::channel::<()>();
    let (thread, probe) = probed(move || assert!(released.recv().is_err()));
    eventually(|| probe.is_blocked());
    drop(release);
    join(thread);
    eventually(|| !probe.is_blocked());
}

#[test]
#[cfg(not(target_os = "macos"))]
fn a_timed_join_gives_back_a_thread_that_is_still_running() {
    let (release, released) = mpsc::channel::<()>();
    let (mut thread, _) = probed(move || assert!(released.recv().is_err()));
    for timeout in [Duration::ZERO, Duration::from_millis(20)] {
        let start = Instant::now();
        thread = thread.join_within(timeout).unwrap_err();
        assert!(start.elapsed() >= timeout);
    }
    drop(release);
    assert!(thread.join_within(Duration::MAX).is_ok());
}

#[test]
fn spinners_that_wait_for_a_cpu_are_not_blocked() {
    if os::ThreadProbe::current().is_asleep().is_none() {
        // Under Wine only the CPU clock can tell, and on a loaded machine it stands still for spinners too.
        return;
    }
    let stop = Arc::new(AtomicBool::new(false));
    let spinner = |_| {
        let (stop, spinning) = (stop.clone(), Arc::new(AtomicBool::new(false)));
        let started = spinning.clone();
        let spinner = probed(move || {
            while !stop.load(SeqCst) {
                spinning.store(true, SeqCst);
            }
        });
        eventually(|| started.load(SeqCst));
        spinner
    };
    let spinners: Vec<_> = (0..parallel_cpus().min(8) * 2).map(spinner).collect();
    let mut blocked = 0;
    for _ in 0..50 {
        blocked += spinners.iter().filter(|(_, probe)| probe.is_blocked()).count();
        std::thread::sleep(Duration::from_millis(2));
    }
    stop.store(true, SeqCst);
    // An emulator's own locks put a spinner to sleep now and then.
    assert!(blocked < spinners.len() * 5, "{blocked}");
    spinners.into_iter().for_each(|(thread, _)| join(thread));
}

#[test]
fn pages_are_aligned_and_an_impossible_size_is_refused() {
    let pages = map_pages(1 << 17).unwrap();
    assert_eq!(pages.addr().get() % 4096, 0);
    // SAFETY: the mapping has that length, and is not used after it is unmapped.
    unsafe {
        pages.write_bytes(1, 1 << 17);
        unmap_pages(pages, 1 << 17);
    }
    assert!(map_pages(usize::MAX - 0xfffff).is_none());
}

#[test]
fn exit_functions_run_once_each_newest_first_and_may_register_more() {
    static RAN: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());
    fn first() {
        RAN.lock().unwrap().push('1');
        assert!(at_thread_exit(|| RAN.lock().unwrap().push('3')));
    }
    fn second() {
        RAN.lock().unwrap().push('2');
    }
    let register = || ([first, second, first].map(at_thread_exit), RAN.lock().unwrap().len());
    assert_eq!(on_thread(ThreadSpec::default(), register).unwrap(), ([true; 3], 0));
    assert_eq!(*RAN.lock().unwrap(), "213");
}

#[test]
fn utc_counts_nanoseconds_since_1970() {
    let system = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let (before, ours, after) = (system(), utc_now(), system());
    assert!((before..=after).contains(&ours));
}

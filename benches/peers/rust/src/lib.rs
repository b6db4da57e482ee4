//! Shared harness for the Rust benchmarks: the counterpart of `bench.h`.

pub mod loads;

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs, process};

pub const WORKERS: usize = 2;
pub const POST_JOBS: u64 = 1_000_000;
pub const TASK_JOBS: u64 = 100_000;
pub const TREE_DEPTH: u32 = 20;
pub const TREE_LEAVES: u64 = 1 << TREE_DEPTH;
pub const TREE_JOBS: u64 = 2 * TREE_LEAVES - 1;
pub const STRANDS: u64 = 64;
pub const STRAND_JOBS: u64 = 1_000_000;
pub const SYNC_ITEMS: u64 = 2_000_000;
pub const RANGE_ITEMS: usize = 10_000_000;
pub const ASYNC_ITEMS: u64 = 200_000;
pub const ASYNC_WINDOW: usize = 64;
pub const TIMERS: u64 = 200_000;
pub const PENDING_DELAYS: u64 = 1_000_000;
pub const LATE_TIMERS: u64 = 10_000;
pub const CANCEL_PAIRS: u64 = 1_000_000;
pub const CHAIN_LINKS: u64 = 200_000;
const DEDICATED_JOBS: u64 = 1_000_000;
const CALLS: u64 = 100_000;
const IDLE_CALLS: u64 = 300;
const BLOCKING_JOBS: u64 = 200;
const BLOCKING_CAP: Duration = Duration::from_secs(15);
const BURST_JOBS: u64 = 10_000;
const TRICKLE_JOBS: u64 = 1000;

/// A job that carries one word, like a C callback and its context.
pub type Job = (fn(u64), u64);
pub type Workload = (&'static str, fn() -> f64);

pub fn check(ok: bool, what: &str) {
    if !ok {
        eprintln!("check failed: {what}");
        process::exit(1);
    }
}

pub fn ns_per(start: Instant, n: u64) -> f64 {
    start.elapsed().as_nanos() as f64 / n as f64
}

pub fn sum_below(n: u64) -> u64 {
    n * (n - 1) / 2
}

pub fn percentile(values: &mut [Duration], p: f64) -> Duration {
    values.sort();
    values[(values.len() as f64 * p / 100.0) as usize]
}

pub fn rss_kib() -> f64 {
    let text = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let mut words = text.split_whitespace().skip_while(|word| *word != "Rss:");
    words.nth(1).unwrap().parse().unwrap()
}

#[repr(align(128))]
struct Slot {
    count: AtomicU64,
    sum: AtomicU64,
}

impl Slot {
    const fn new() -> Self {
        Self { count: AtomicU64::new(0), sum: AtomicU64::new(0) }
    }
}

static SLOTS: [Slot; 256] = [const { Slot::new() }; 256];
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);
static LANES: [Slot; STRANDS as usize] = [const { Slot::new() }; STRANDS as usize];
static FINISHED: AtomicU64 = AtomicU64::new(0);

thread_local!(static MY_SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) });

fn used_slots() -> impl Iterator<Item = &'static Slot> {
    SLOTS.iter().take(SLOTS_USED.load(Relaxed))
}

/// Counts one job in the calling thread's own cache line.
#[inline]
pub fn hit(value: u64) {
    let slot = MY_SLOT.get().unwrap_or_else(|| {
        let slot = &SLOTS[SLOTS_USED.fetch_add(1, Relaxed)];
        MY_SLOT.set(Some(slot));
        slot
    });
    slot.sum.store(slot.sum.load(Relaxed) + value, Relaxed);
    slot.count.store(slot.count.load(Relaxed) + 1, Release);
}

/// Job `id` is number `id / STRANDS` of lane `id % STRANDS`; each lane must run in order.
#[inline]
pub fn ordered_hit(id: u64) {
    let next = &LANES[(id % STRANDS) as usize].count;
    check(next.load(Relaxed) == id / STRANDS, "FIFO order");
    next.store(id / STRANDS + 1, Relaxed);
    hit(1);
}

static MARKS: [AtomicU8; RANGE_ITEMS] = [const { AtomicU8::new(0) }; RANGE_ITEMS];

#[inline(never)]
pub fn mark(i: usize) {
    MARKS[i].store(MARKS[i].load(Relaxed) + 1, Relaxed);
}

/// A serial source whose length and items the optimiser cannot see.
pub fn lazy_source(len: u64) -> impl Iterator<Item = u64> + Send {
    let mut items = 0..len;
    std::iter::from_fn(move || std::hint::black_box(items.next()))
}

pub fn hits() -> u64 {
    used_slots().map(|slot| slot.count.load(Acquire)).sum()
}

/// Polls until `count` jobs ran, then checks their count and sum.
pub fn await_hits(count: u64, sum: u64) {
    let start = Instant::now();
    while hits() < count && start.elapsed().as_secs() < 30 {
        sleep(Duration::from_micros(200));
    }
    let total: u64 = used_slots().map(|slot| slot.sum.load(Relaxed)).sum();
    check(hits() == count && total == sum, "job count and sum");
}

pub fn run_post(post: impl Fn(u64)) -> f64 {
    let start = Instant::now();
    (0..POST_JOBS).for_each(post);
    await_hits(POST_JOBS, sum_below(POST_JOBS));
    ns_per(start, POST_JOBS)
}

/// `submit(id)` posts `ordered_hit(id)` to the dedicated thread.
pub fn run_dedicated_post(producers: u64, submit: impl Fn(u64) + Sync) -> f64 {
    let produce = &|lane| (0..DEDICATED_JOBS / producers).for_each(|i| submit(i * STRANDS + lane));
    let start = Instant::now();
    thread::scope(|scope| {
        for lane in 1..producers {
            scope.spawn(move || produce(lane));
        }
        produce(0);
    });
    await_hits(DEDICATED_JOBS, DEDICATED_JOBS);
    let result = ns_per(start, DEDICATED_JOBS);
    let ran_on = used_slots().filter(|slot| slot.count.load(Relaxed) != 0).count();
    check(ran_on == 1, "one thread ran every job");
    result
}

/// `call(x)` computes `x + 1` on the dedicated thread and blocks for the result.
pub fn run_call(call: impl Fn(u64) -> u64) -> f64 {
    let start = Instant::now();
    let mut done = 0;
    while done < CALLS && start.elapsed() < Duration::from_millis(500) {
        (done..done + 1000).for_each(|i| check(call(i) == i + 1, "call result"));
        done += 1000;
    }
    ns_per(start, done)
}

pub fn run_call_idle(call: impl Fn(u64) -> u64) -> f64 {
    let latency = (0..IDLE_CALLS).map(|i| {
        sleep(Duration::from_millis(2));
        let start = Instant::now();
        check(call(i) == i + 1, "call result");
        start.elapsed()
    });
    percentile(&mut latency.collect::<Vec<_>>(), 50.0).as_nanos() as f64
}

/// `body` calls `mark(i)` for every `i` below `RANGE_ITEMS`.
pub fn run_range(body: impl FnOnce()) -> f64 {
    MARKS.iter().for_each(|mark| mark.store(0, Relaxed));
    let start = Instant::now();
    body();
    let result = ns_per(start, RANGE_ITEMS as u64);
    check(MARKS.iter().all(|mark| mark.load(Relaxed) == 1), "each index once");
    result
}

pub fn run_blocking(post: impl Fn(fn())) -> f64 {
    let start = Instant::now();
    for _ in 0..BLOCKING_JOBS {
        post(|| {
            sleep(Duration::from_millis(100));
            FINISHED.fetch_add(1, Relaxed);
        });
    }
    while FINISHED.load(Relaxed) < BLOCKING_JOBS && start.elapsed() < BLOCKING_CAP {
        sleep(Duration::from_millis(1));
    }
    start.elapsed().min(BLOCKING_CAP).as_secs_f64() * 1e3
}

pub fn run_footprint(post: impl Fn(fn())) -> f64 {
    post(|| hit(1));
    await_hits(1, 1);
    rss_kib()
}

static THREAD_CLOCKS: Mutex<Vec<libc::clockid_t>> = Mutex::new(Vec::new());

pub fn list_thread_clocks() {
    let clocks = fs::read_dir("/proc/self/task").unwrap().map(|entry| {
        let tid: i32 = entry.unwrap().file_name().to_str().unwrap().parse().unwrap();
        !tid * 8 + 6 // Linux's encoding of a thread's CPU clock
    });
    *THREAD_CLOCKS.lock().unwrap() = clocks.collect();
}

/// Process CPU time. Reading each thread's clock first brings it up to date.
pub fn cpu_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    for &clock in THREAD_CLOCKS.lock().unwrap().iter().chain(&[libc::CLOCK_PROCESS_CPUTIME_ID]) {
        // SAFETY: `time` is valid for writes; the clock of a finished thread just fails.
        unsafe { libc::clock_gettime(clock, &mut time) };
    }
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn run_idle_cpu(post: impl Fn(fn())) -> f64 {
    static BURST_END_CPU: AtomicU64 = AtomicU64::new(0);
    list_thread_clocks();
    for _ in 0..BURST_JOBS {
        post(|| {
            if FINISHED.fetch_add(1, Relaxed) + 1 == BURST_JOBS {
                BURST_END_CPU.store(cpu_ns(), Release);
            }
        });
    }
    sleep(Duration::from_secs(1));
    let from = BURST_END_CPU.swap(0, Acquire);
    check(from != 0, "burst finished");
    (cpu_ns() - from) as f64 / 1e3
}

pub fn run_trickle_cpu(post: impl Fn(fn())) -> f64 {
    list_thread_clocks();
    let from = cpu_ns();
    for _ in 0..TRICKLE_JOBS {
        post(|| hit(1));
        sleep(Duration::from_millis(1));
    }
    await_hits(TRICKLE_JOBS, TRICKLE_JOBS);
    (cpu_ns() - from) as f64 / 1e3 / TRICKLE_JOBS as f64
}

/// The N of `WORKLOAD:N`.
pub fn parameter() -> Option<usize> {
    env::args().nth(1)?.split_once(':')?.1.parse().ok()
}

pub fn bench_main(table: &[Workload]) {
    let args: Vec<String> = env::args().collect();
    let (argument, repeat) = match &args[1..] {
        [argument] => (argument, false),
        [argument, option] if option == "--repeat" => (argument, true),
        _ => {
            eprintln!("usage: {} WORKLOAD[:N] [--repeat]", args[0]);
            process::exit(2);
        }
    };
    let name = argument.split_once(':').map_or(argument.as_str(), |(name, _)| name);
    let Some((_, pass)) = table.iter().find(|workload| workload.0 == name) else {
        process::exit(3);
    };
    let (unit, warm) = match name {
        "delay_bytes" => ("bytes", false),
        "footprint" => ("KiB", false),
        "blocking" | "blocking_hint" => ("ms", false),
        "timer_late" | "idle_cpu" | "trickle_cpu" => ("us", true),
        "unbalanced" => ("ms", true),
        "mixed" | "latency" | "poll_cpu" | "poll_devices" | "poll_period" | "tick_cpu" => ("us", false),
        _ => ("ns", true),
    };
    let run_pass = || {
        for slot in used_slots().chain(&LANES) {
            slot.count.store(0, Relaxed);
            slot.sum.store(0, Relaxed);
        }
        FINISHED.store(0, Relaxed);
        pass()
    };
    let warm = warm && std::env::var_os("BENCH_NO_WARM_UP").is_none();
    let start = Instant::now();
    while warm && start.elapsed() < Duration::from_millis(200) {
        run_pass();
    }
    let report = || println!("{argument} {:.2} {unit}", run_pass());
    report();
    if repeat {
        std::io::stdin().lines().map_while(Result::ok).for_each(|_| report());
    }
}

//! Starts every library thread, and sees that each is joined or needs no joiner.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;

use super::park::wait_until;
use super::simulation;
use crate::error::{Error, Result, Status};
use crate::sys::fork::Tracked;
use crate::sys::sync::{AtomicU64, Condvar, Mutex, SeqCst, global, local};
use crate::sys::{self, SignalMask, ThreadSpec, hooks};
use crate::time::{Duration, RealInstant};

/// The longest that one joiner keeps another from looking at its own deadline.
const JOIN_SLICE: Duration = Duration::from_millis(5);
/// How many finished threads each finishing one tries to join. More than one, so that a backlog shrinks, and a
/// constant, so that N threads leave in time linear in N.
const JOINS_PER_EXIT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Host,
    /// Runs host code, and may block in it.
    Runner,
    /// Serves everyone, and so hands all host code to a helper. It blocks every signal.
    Dispatcher,
}

type Main = Box<dyn FnOnce(Result) + Send>;

/// A thread that any number of others may join.
#[derive(Clone)]
pub struct Joinable(Arc<Life>);

struct Life {
    id: u64,
    handle: Mutex<Handle>,
    finished: Condvar,
}

struct Handle {
    /// `None` once the thread has been joined.
    thread: Option<sys::Thread>,
    /// Whether the thread's `main` has returned.
    is_finished: bool,
}

/// What a new thread is to be and do.
struct Launch {
    spec: ThreadSpec,
    role: Role,
    joinable: Joinable,
    main: Mutex<Option<Main>>,
}

/// A new thread's request to be replaced by one that a dispatcher starts.
///
/// Without privilege, a thread cannot rise above the priority of whichever thread happened to start it.
struct Restart {
    launch: Arc<Launch>,
    /// The handle of the thread that asked, if it has been replaced.
    answer: Mutex<Option<Result<Option<sys::Thread>>>>,
    answered: Condvar,
}

struct Census {
    running: usize,
    /// Threads that are past their last use of the library, and not known to be joined. Oldest first.
    finished: VecDeque<Joinable>,
    /// How many running threads call `serve_restarts`, and how to make one do so.
    dispatchers: usize,
    wake_dispatcher: fn(),
    restarts: Vec<Arc<Restart>>,
}

global! {
    static CENSUS: Mutex<Census> = Mutex::new(Census {
        running: 0,
        finished: VecDeque::new(),
        dispatchers: 0,
        wake_dispatcher: || (),
        restarts: Vec::new(),
    });
}
global! {
    static NONE_RUNNING: Condvar = Condvar::new();
}
global! {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
}
local! {
    static ROLE: Cell<Role> = Cell::new(Role::Host);
}
local! {
    static ID: Cell<u64> = Cell::new(0);
}
local! {
    static IS_REAL_TIME: Cell<bool> = Cell::new(false);
}

/// Whether the library started this thread with a real-time priority.
pub fn is_real_time() -> bool {
    IS_REAL_TIME.with(Cell::get)
}

#[inline]
pub fn role() -> Role {
    ROLE.with(Cell::get)
}

/// Runs host code with the library's frames below it. A `pthread_cancel` of the host's thread waits until
/// the library has returned, since it would unwind through them.
#[inline]
pub fn as_host_code<R>(run: impl FnOnce() -> R) -> R {
    if role() == Role::Host { sys::uncancellable(run) } else { run() }
}

fn new_id() -> u64 {
    LAST_ID.fetch_add(1, SeqCst) + 1
}

/// Not 0, and never that of another thread, even one that has exited.
#[inline]
pub fn id() -> u64 {
    ID.with(|id| {
        if id.get() == 0 {
            id.set(new_id());
        }
        id.get()
    })
}

/// `main` learns whether the thread's priority and CPU set could be applied.
pub fn spawn(spec: &ThreadSpec, role: Role, main: impl FnOnce(Result) + Send + 'static) -> Result<Joinable> {
    spawn_boxed(spec, role, Box::new(main))
}

fn spawn_boxed(spec: &ThreadSpec, role: Role, main: Main) -> Result<Joinable> {
    let signals = if role == Role::Dispatcher { SignalMask::All } else { spec.signals };
    let spec = ThreadSpec { signals, ..spec.clone() };
    let joinable = Joinable::new(new_id(), None);
    start(Arc::new(Launch { spec, role, joinable: joinable.clone(), main: Mutex::new(Some(main)) }))?;
    Ok(joinable)
}

/// Starts a thread that has a name and no other settings.
pub fn spawn_service(name: &str, role: Role, main: impl FnOnce() + Send + 'static) -> Result {
    spawn(&sys::settings::own_thread(name, role == Role::Runner), role, move |_| main()).map(drop)
}

/// Starts a service that also starts threads for others. `main` calls `serve_restarts` before each sleep, and
/// `wake` ends its current or next sleep.
pub fn spawn_dispatcher(name: &str, wake: fn(), main: impl FnOnce() + Send + 'static) -> Result {
    fn resign() {
        CENSUS.lock().dispatchers -= 1;
        serve_restarts();
    }
    let mut census = CENSUS.lock();
    census.dispatchers += 1;
    census.wake_dispatcher = wake;
    drop(census);
    let serve = move || {
        main();
        resign();
    };
    spawn_service(name, Role::Dispatcher, serve).inspect_err(|_| resign())
}

/// Starts the threads that are to replace those which inherited too low a priority.
pub fn serve_restarts() {
    let restarts = std::mem::take(&mut CENSUS.lock().restarts);
    for restart in restarts {
        *restart.answer.lock() = Some(start(restart.launch.clone()));
        restart.answered.notify_one();
    }
}

/// Returns the handle of the thread that the new one replaces, if it does.
fn start(launch: Arc<Launch>) -> Result<Option<sys::Thread>> {
    if hooks::THREAD_START.strikes() {
        return Err(Error::new(Status::NoResources, "cannot start a thread: injected fault"));
    }
    // Held until the handle is stored, so that the thread cannot finish or be replaced before that.
    let mut handle = launch.joinable.0.handle.lock();
    let may_restart = handle.thread.is_none() && role() != Role::Dispatcher && launch.role == Role::Runner;
    let (tracked, own) = (Tracked::new(), launch.clone());
    let running = simulation::Running::new(launch.role);
    let body = move |configured| {
        let own = run(own, configured, may_restart);
        drop(running);
        finish(own);
        drop(tracked);
    };
    CENSUS.lock().running += 1;
    let thread = sys::spawn(&launch.spec, Box::new(body)).inspect_err(|_| CENSUS.lock().count_out())?;
    Ok(handle.thread.replace(thread))
}

/// Runs the launch's `main`, unless another thread takes this one's place. Returns the calling thread's `Joinable`.
fn run(launch: Arc<Launch>, configured: Result, may_restart: bool) -> Joinable {
    if may_restart && sys::is_below(&launch.spec) {
        if let Some(own) = ask_for_restart(&launch) {
            return Joinable::new(id(), Some(own));
        }
    }
    let (joinable, main) = (launch.joinable.clone(), launch.main.lock().take());
    ROLE.with(|role| role.set(launch.role));
    IS_REAL_TIME.with(|is_real_time| is_real_time.set(launch.spec.is_real_time()));
    ID.with(|id| id.set(joinable.id()));
    drop(launch);
    main.expect("a thread that was replaced leaves `main` to its replacement")(configured);
    joinable
}

/// Returns the calling thread's handle if another thread has taken its place.
fn ask_for_restart(launch: &Arc<Launch>) -> Option<sys::Thread> {
    let restart =
        Arc::new(Restart { launch: launch.clone(), answer: Mutex::new(None), answered: Condvar::new() });
    let mut census = CENSUS.lock();
    let wake_dispatcher = (census.dispatchers > 0).then_some(census.wake_dispatcher)?;
    census.restarts.push(restart.clone());
    drop(census);
    wake_dispatcher();
    let mut answer = restart.answer.lock();
    while answer.is_none() {
        restart.answered.wait(&mut answer);
    }
    answer.take()?.ok()?
}

/// The calling thread's last use of the library.
fn finish(own: Joinable) {
    sys::run_exit_functions();
    own.0.handle.lock().is_finished = true;
    own.0.finished.notify_all();
    join_oldest(JOINS_PER_EXIT, Duration::ZERO);

    let mut census = CENSUS.lock();
    while census.running == 1 && !census.finished.is_empty() {
        // No later thread will join the others. One that is stuck in a destructor of the host's is left.
        let backlog = census.finished.len();
        drop(census);
        let are_joined = join_oldest(backlog, JOIN_SLICE);
        census = CENSUS.lock();
        if !are_joined {
            break;
        }
    }
    // The last thread would be left unjoined, unless someone has kept its handle for that.
    if census.running == 1 && Arc::strong_count(&own.0) == 1 {
        if let Some(thread) = &mut own.0.handle.lock().thread {
            thread.detach_self();
        }
    }
    census.finished.push_back(own);
    census.count_out();
}

/// Gives each of the oldest finished threads `patience` to end. Returns whether they all did.
fn join_oldest(count: usize, patience: Duration) -> bool {
    let mut are_joined = true;
    for _ in 0..count {
        let Some(oldest) = CENSUS.lock().finished.pop_front() else { break };
        // A thread whose handle is locked has another joiner, which may be waiting for as long as a slice.
        let handle = if patience == Duration::ZERO {
            oldest.0.handle.try_lock()
        } else {
            Some(oldest.0.handle.lock())
        };
        if !handle.is_some_and(|mut handle| handle.join_within(patience)) {
            are_joined = false;
            CENSUS.lock().finished.push_back(oldest);
        }
    }
    are_joined
}

impl Census {
    fn count_out(&mut self) {
        self.running -= 1;
        if self.running == 0 {
            NONE_RUNNING.notify_all();
        }
    }
}

impl Handle {
    fn join_within(&mut self, timeout: Duration) -> bool {
        self.thread = self.thread.take().and_then(|thread| thread.join_within(timeout.to_std()).err());
        self.thread.is_none()
    }
}

impl Default for Joinable {
    /// Stands for no thread, and so is joined already.
    fn default() -> Self {
        let none = Self::new(0, None);
        none.0.handle.lock().is_finished = true;
        none
    }
}

impl Joinable {
    fn new(id: u64, thread: Option<sys::Thread>) -> Self {
        let handle = Mutex::new(Handle { thread, is_finished: false });
        Self(Arc::new(Life { id, handle, finished: Condvar::new() }))
    }

    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Returns false if the deadline passes first: a thread-local destructor of the host's can hang.
    ///
    /// Does nothing on the thread itself, which a continuation of its scheduler's closing can be on.
    pub fn join(&self, deadline: RealInstant) -> bool {
        while self.id() != id() {
            let mut handle = self.0.handle.lock();
            while !handle.is_finished {
                if !wait_until(&self.0.finished, &mut handle, deadline) {
                    return false;
                }
            }
            let slice = (deadline - RealInstant::now()).min(JOIN_SLICE);
            if handle.join_within(slice) {
                break;
            }
            drop(handle);
            if deadline.has_passed() {
                return false;
            }
            // The lock is not fair, and another joiner may be waiting for it.
            sys::sync::sleep(Duration::from_micros(100).to_std());
        }
        true
    }

    pub fn is_joined(&self) -> bool {
        self.0.handle.try_lock().is_some_and(|handle| handle.thread.is_none())
    }
}

/// Waits until no library thread is left. Returns false if the deadline passes first.
pub fn join_all(deadline: RealInstant) -> bool {
    let mut census = CENSUS.lock();
    while census.running > 0 {
        if !wait_until(&NONE_RUNNING, &mut census, deadline) {
            return false;
        }
    }
    let finished = census.finished.clone();
    drop(census);
    let unjoined = finished.iter().filter(|thread| !thread.join(deadline)).count();
    let mut census = CENSUS.lock();
    census.finished.retain(|thread| !thread.is_joined());
    census.finished.shrink_to_fit();
    unjoined == 0
}

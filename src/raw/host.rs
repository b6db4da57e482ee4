//! The host's functions, each bound to the pointer that it was given with. All host code is called from
//! here, except the event handler and the `write` of a dump or a trace, which `ffi` wraps in closures.
//!
//! Only `ffi` can vouch for a function, so each constructor is unsafe and each call is safe. No call can hand
//! the host a dead or forged pointer to a job. When a function is called, and with which item, is the header's
//! promise to the host: tests and models check that, and types do not.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::ptr;

use crate::error::Status;

/// A pointer of the host's, which the library only carries.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct HostPointer(pub *mut c_void);

// SAFETY: the library never follows it, and the host gives it to us to get it back on another thread.
unsafe impl Send for HostPointer {}
// SAFETY: as above.
unsafe impl Sync for HostPointer {}

impl HostPointer {
    pub const NULL: Self = Self(ptr::null_mut());

    pub const fn to_text(text: *const c_char) -> Self {
        Self(text.cast_mut().cast())
    }
}

/// A `tl_job *`, for one call of host code.
pub struct JobHandle<'a>(*mut c_void, PhantomData<&'a mut ()>);

impl<'a> JobHandle<'a> {
    /// # Safety
    /// `T` is the type that `ffi` takes a `tl_job *` to point to.
    #[inline(always)]
    pub unsafe fn new<T>(step: &'a mut T) -> Self {
        Self(ptr::from_mut(step).cast(), PhantomData)
    }
}

/// Laid out as `tl_result`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Report {
    pub status: Status,
    pub code: i32,
    pub started: i32,
    pub message: HostPointer,
    pub index: u64,
}

type Arg = *mut c_void;
pub type PlainFn = unsafe extern "C" fn(Arg);
pub type JobFn = unsafe extern "C" fn(Arg, Arg) -> i32;
pub type DoneFn = unsafe extern "C" fn(Arg, *const Report);
pub type ItemFn = unsafe extern "C" fn(Arg, Arg, Arg) -> i32;
pub type RangeFn = unsafe extern "C" fn(Arg, u64, u64, Arg) -> i32;
pub type ItemDoneFn = unsafe extern "C" fn(Arg, Arg, *const Report);
pub type StartFn = unsafe extern "C" fn(Arg, *mut Arg) -> i32;
pub type StopFn = unsafe extern "C" fn(Arg, Arg);
pub type EnqueueFn = unsafe extern "C" fn(Arg, Option<PlainFn>, Arg);

/// A function of the host's, and its first argument.
#[derive(Clone, Copy)]
pub struct Bound<F> {
    function: F,
    argument: HostPointer,
}

pub type Callback = Bound<PlainFn>;

impl<F: Copy> Bound<F> {
    /// # Safety
    /// `function` may be called with `argument` first, on any thread, whenever and with whatever else the
    /// header says for it.
    #[inline]
    pub unsafe fn new(function: F, argument: *mut c_void) -> Self {
        Self { function, argument: HostPointer(argument) }
    }

    #[inline]
    pub fn into_parts(self) -> (F, HostPointer) {
        (self.function, self.argument)
    }
}

/// Defines `call` for one type of function.
macro_rules! calls {
    ($($type:ty: ($($name:ident: $parameter:ty),*) -> $result:ty = ($($passed:expr),*);)*) => {$(
        impl Bound<$type> {
            #[inline(always)]
            pub fn call(self $(, $name: $parameter)*) -> $result {
                // SAFETY: the promise made to `new`.
                unsafe { (self.function)(self.argument.0 $(, $passed)*) }
            }
        }
    )*};
}

calls! {
    PlainFn: () -> () = ();
    JobFn: (job: JobHandle) -> i32 = (job.0);
    DoneFn: (report: &Report) -> () = (report);
    ItemFn: (item: HostPointer, job: JobHandle) -> i32 = (item.0, job.0);
    RangeFn: (begin: u64, end: u64, job: JobHandle) -> i32 = (begin, end, job.0);
    ItemDoneFn: (item: HostPointer, report: &Report) -> () = (item.0, report);
    StartFn: (state: &mut HostPointer) -> i32 = (&raw mut state.0);
    StopFn: (state: HostPointer) -> () = (state.0);
    EnqueueFn: (work: super::ErasedRef) -> () = (Some(run_enqueued), work.into_raw().cast());
}

/// The `run` that a custom scheduler's `enqueue` is given.
unsafe extern "C" fn run_enqueued(work: *mut c_void) {
    if !crate::sys::fork::in_broken_child() {
        // SAFETY: the host passes back, once, the reference that `call` gave it.
        unsafe { super::ErasedRef::from_raw(work.cast()) }.run();
    }
}

/// What a job calls: its function and its `done`, which share one argument.
#[derive(Clone, Copy)]
pub struct JobFunctions {
    function: Option<JobFn>,
    done: Option<DoneFn>,
    argument: HostPointer,
}

impl JobFunctions {
    pub const NONE: Self = Self { function: None, done: None, argument: HostPointer::NULL };

    /// # Safety
    /// As for `Bound::new`, for each function.
    #[inline]
    pub unsafe fn new(function: Option<JobFn>, done: Option<DoneFn>, argument: *mut c_void) -> Self {
        Self { function, done, argument: HostPointer(argument) }
    }

    /// # Safety
    /// `copy` is a copy of the argument, which lasts as long as the result is used.
    #[inline]
    pub unsafe fn with_copy(self, copy: *mut u8) -> Self {
        Self { argument: HostPointer(copy.cast()), ..self }
    }

    #[inline]
    pub fn function(&self) -> Option<Bound<JobFn>> {
        self.function.map(|function| Bound { function, argument: self.argument })
    }

    #[inline]
    pub fn done(&self) -> Option<Bound<DoneFn>> {
        self.done.map(|function| Bound { function, argument: self.argument })
    }

    #[inline]
    pub fn argument(&self) -> HostPointer {
        self.argument
    }
}

impl From<Bound<JobFn>> for JobFunctions {
    fn from(bound: Bound<JobFn>) -> Self {
        Self { function: Some(bound.function), done: None, argument: bound.argument }
    }
}

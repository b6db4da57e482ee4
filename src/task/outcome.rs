//! How accepted work ended.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::error::Status;
use crate::raw::host::{HostPointer, Report};
use crate::raw::{StaticOrArc, mem};
use crate::runtime::name::Name;

impl Report {
    #[inline]
    pub fn at(self, index: u64) -> Self {
        Self { index, ..self }
    }

    /// For a call that has no outcome to give. The caller keeps `message` alive.
    pub fn of_error(status: Status, message: *const c_char) -> Self {
        Self {
            status,
            code: 0,
            started: (status == Status::Unfinished).into(),
            message: HostPointer::to_text(message),
            index: 0,
        }
    }
}

/// A report and what it points to. The common ones are static; the rest live in an `Arc`.
pub struct Outcome {
    pub report: Report,
    /// The message, unless the detail has it.
    text: &'static CStr,
    detail: Option<Box<Detail>>,
}

struct Detail {
    message: CString,
    errors: Errors,
    origin: Origin,
    /// Shared by every outcome that passes this failure on.
    observed: Arc<AtomicBool>,
}

/// Where a failure happened, for the event that reports it if nobody else does.
#[derive(Clone, Default)]
pub struct Origin {
    pub scheduler: Option<Arc<str>>,
    pub job: Name,
}

/// The failures of a task that has many parts.
#[derive(Clone, Default)]
pub struct Errors {
    pub count: u64,
    pub kept: Vec<OutcomeRef>,
}

impl Errors {
    /// For a foreach or a combination. The header states this.
    pub const MAX_KEPT: usize = 1024;

    pub fn add(&mut self, failure: &OutcomeRef, index: u64, max_kept: usize) {
        self.count += 1;
        if self.kept.len() < max_kept {
            self.kept.push(failure.at(index));
        }
    }
}

const fn fixed(status: Status, started: bool, message: &'static CStr) -> Outcome {
    let report = Report {
        status,
        code: 0,
        started: started as i32,
        message: HostPointer::to_text(message.as_ptr()),
        index: 0,
    };
    Outcome { report, text: message, detail: None }
}

static SUCCESS: Outcome = fixed(Status::Ok, true, c"");
/// Failures grow with the number of jobs, so they must not use up the reserve of accepted work.
static FAILED_WITHOUT_MEMORY: Outcome = {
    let mut outcome =
        fixed(Status::Failed, true, c"failed, and there was no memory to keep its code and message");
    outcome.report.code = Status::NoResources as i32;
    outcome
};

macro_rules! causes {
    ($($(#[$doc:meta])* $variant:ident $status:ident $message:literal,)*) => {
        /// Why work is asked to stop, or ends without success or failure.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Cause { $($(#[$doc])* $variant,)* }

        const CAUSES: &[Cause] = &[$(Cause::$variant,)*];
        static STOPPED: [[Outcome; 2]; CAUSES.len()] =
            [$([fixed(Status::$status, false, $message), fixed(Status::$status, true, $message)],)*];
    };
}

causes! {
    Token Cancelled c"cancelled by its token",
    Request Cancelled c"cancelled by tl_task_cancel",
    Shutdown Cancelled c"cancelled by a shutdown",
    /// A draining shutdown, which stops only periodic jobs and those not yet due.
    Drain Cancelled c"cancelled by a shutdown before it was due",
    /// The last handle is gone. Of a scheduler's jobs, it stops only the periodic ones.
    Released Cancelled c"cancelled by the release of the last handle",
    Stall Cancelled c"cancelled by a stall of its scheduler",
    Offline Cancelled c"cancelled because its scheduler is offline",
    Disconnected Cancelled c"cancelled because its connection is broken",
    /// Only a tick ends this way.
    Paused Cancelled c"skipped because its scheduler is paused",
    /// Only the task of `tl_scheduler_pause` ends this way.
    Resumed Cancelled c"the scheduler was resumed first",
    /// What an exclusive job finds that it has awaited, when a stop has ended a sleep or the like.
    Cut Cancelled c"the wait was cut short by a stop",
    Dropped Superseded c"dropped from a full queue for a newer job",
    Abandoned Abandoned c"the job was still going at its timeout",
    Timeout TimedOut c"timed out",
    Superseded Superseded c"superseded by a newer job with the same key",
    GaveUp Cancelled c"the job gave up",
    Promise Cancelled c"its promise was cancelled",
    Unmatched Cancelled c"the task that it followed succeeded",
    /// The call that submitted the job is refused after all.
    Retracted Cancelled c"withdrawn, because it could never have run",
}

impl Cause {
    /// Packs an optional cause for an atomic byte.
    #[inline]
    pub fn encode(cause: Option<Self>) -> u8 {
        cause.map_or(0, |cause| cause as u8 + 1)
    }

    #[inline(always)]
    pub fn decode(byte: u8) -> Option<Self> {
        byte.checked_sub(1).map(|index| CAUSES[usize::from(index) % CAUSES.len()])
    }

    /// Whether it stops a periodic job for good, and not only one tick.
    pub fn ends_whole_job(self) -> bool {
        use Cause::*;
        !matches!(self, Timeout | Superseded | Dropped | Stall | Offline | Disconnected | Paused)
    }

    pub fn outcome(self, started: bool) -> OutcomeRef {
        OutcomeRef::of_static(&STOPPED[self as usize][usize::from(started)])
    }
}

/// A shared reference to an outcome, in one word.
pub type OutcomeRef = StaticOrArc<Outcome>;

impl OutcomeRef {
    #[inline]
    pub fn success() -> Self {
        Self::of_static(&SUCCESS)
    }

    #[cold]
    pub fn failure(code: i32, message: Option<&str>, origin: Origin) -> Self {
        let report = Report { status: Status::Failed, code, ..SUCCESS.report };
        Self::with_text(
            report,
            &message.map_or_else(|| format!("failed with code {code}").into(), Cow::Borrowed),
            origin,
        )
    }

    /// The report's own message is ignored.
    pub fn with_text(report: Report, message: &str, origin: Origin) -> Self {
        /// How much of a message is kept if it has to go in the reserve.
        const BYTES_IN_RESERVE: usize = 256;
        if !mem::can_spare() {
            return Self::of_static(&FAILED_WITHOUT_MEMORY);
        }
        let (mut bytes, mut message) = (Vec::new(), message);
        if !mem::try_reserve(&mut bytes, message.len() + 1) {
            message = (0..=BYTES_IN_RESERVE).rev().find_map(|end| message.get(..end)).unwrap_or_default();
            bytes.reserve_exact(message.len() + 1);
        }
        bytes.extend(message.bytes());
        let message = CString::new(bytes).unwrap_or_default();
        Self::share(report, Detail { message, errors: Errors::default(), origin, observed: Arc::default() })
    }

    fn share(mut report: Report, detail: Detail) -> Self {
        let detail = Box::new(detail);
        report.message = HostPointer::to_text(detail.message.as_ptr());
        Self::counted(Outcome { report, text: c"", detail: Some(detail) })
    }

    fn derive(&self, report: Report, errors: Errors) -> Self {
        if !mem::can_spare() {
            let facts = |report: &Report| (report.status, report.index, report.started);
            let is_same = facts(&report) == facts(&self.report);
            return if is_same { self.clone() } else { Self::of_static(&FAILED_WITHOUT_MEMORY) };
        }
        let (origin, observed) = match &self.detail {
            Some(detail) => (detail.origin.clone(), detail.observed.clone()),
            None => Default::default(),
        };
        Self::share(report, Detail { message: self.message().to_owned(), errors, origin, observed })
    }

    /// The same, as the outcome of one item or input.
    pub fn at(&self, index: u64) -> Self {
        if self.report.index == index && self.listed().is_none() {
            return self.clone();
        }
        self.derive(Report { index, ..self.report }, Errors::default())
    }

    /// The same, as the failure of a whole of which it was a part. Another status becomes the code.
    pub fn as_failure(&self) -> Self {
        match self.status() {
            Status::Failed => self.clone(),
            other => self.derive(
                Report { status: Status::Failed, code: other as i32, ..self.report },
                Errors::default(),
            ),
        }
    }

    pub fn with_errors(&self, errors: Errors) -> Self {
        if errors.count == 0 { self.clone() } else { self.derive(self.report, errors) }
    }

    /// The same, for a job that takes it over and has or has not run.
    pub fn with_started(&self, started: bool) -> Self {
        if (self.report.started != 0) == started {
            return self.clone();
        }
        let Some(detail) = &self.detail else {
            let pair = STOPPED.iter().find(|pair| pair.as_ptr_range().contains(&std::ptr::from_ref(&**self)));
            return pair.map_or_else(|| self.clone(), |pair| Self::of_static(&pair[usize::from(started)]));
        };
        self.derive(Report { started: started.into(), ..self.report }, detail.errors.clone())
    }

    /// Whether no other outcome carries this failure, and nobody has looked at it.
    pub fn is_last_of_unobserved_failure(&self) -> bool {
        let Some(detail) = self.detail.as_ref().filter(|_| self.status() == Status::Failed) else {
            return false;
        };
        let own = 1 + usize::from(!detail.errors.kept.is_empty());
        self.is_last_reference()
            && Arc::strong_count(&detail.observed) <= own
            && !detail.observed.load(SeqCst)
    }
}

impl Outcome {
    #[inline]
    pub fn status(&self) -> Status {
        self.report.status
    }

    #[inline]
    pub fn is_ok(&self) -> bool {
        self.status() == Status::Ok
    }

    /// Whether it is the common outcome of that cause.
    pub fn is_caused_by(&self, cause: Cause) -> bool {
        STOPPED[cause as usize].as_ptr_range().contains(&std::ptr::from_ref(self))
    }

    #[inline]
    pub fn has_started(&self) -> bool {
        self.report.started != 0
    }

    pub fn message(&self) -> &CStr {
        self.detail.as_ref().map_or(self.text, |detail| &detail.message)
    }

    pub fn origin(&self) -> Origin {
        self.detail.as_ref().map(|detail| detail.origin.clone()).unwrap_or_default()
    }

    /// The report, on its way to the host, which has thereby seen any failure in it.
    #[inline]
    pub fn observe(&self) -> &Report {
        if let Some(detail) = &self.detail {
            detail.observed.store(true, SeqCst);
        }
        &self.report
    }

    fn listed(&self) -> Option<&Errors> {
        self.detail.as_ref().map(|detail| &detail.errors).filter(|errors| errors.count > 0)
    }

    /// A failure without parts is its own only error.
    pub fn error_count(&self) -> u64 {
        self.listed().map_or(u64::from(self.status() == Status::Failed), |errors| errors.count)
    }

    pub fn error(&self, index: u64) -> Option<&Outcome> {
        match self.listed() {
            Some(errors) => errors.kept.get(usize::try_from(index).ok()?).map(|error| &**error),
            None => (index < self.error_count()).then_some(self),
        }
    }
}

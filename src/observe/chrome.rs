//! A recording in Chrome's trace event format.
//!
//! Viewers sort by time themselves, so events are written in the order in which they are paired. An arrow
//! is written only if both of its ends were kept.

use super::output::{Decimal, Escaped, Output, Quoted, Sink};
use super::snapshot::{self, Figures};
use crate::error::{Error, Result, Status};
use crate::raw::mem;
use crate::sched;
use crate::sched::ring::{Kind, Label, Mark, Ring};
use crate::sched::trace::{STATES, States};
use crate::time::{Instant, clock};

struct Trace<'a, 'b> {
    out: Output<'b>,
    started: u64,
    stopped: u64,
    lost_until: Option<u64>,
    process: u32,
    arrows: u64,
    /// Each thread, in the order of their numbers, and when its last run ended.
    threads: Vec<(Label<'a>, u64)>,
}

/// A key that is equal for the marks of one counter, of one job, or of equal posts.
fn subject(mark: &Mark) -> (u64, bool, u64) {
    let is_counter = is_counter(mark);
    (mark.scheduler.number, is_counter, if is_counter { mark.kind as u64 } else { mark.number })
}

fn is_counter(mark: &Mark) -> bool {
    !matches!(mark.kind, Kind::PostSubmitted | Kind::JobSubmitted | Kind::PostRefused | Kind::Ran)
}

/// Each subject's submissions come in order, and then its runs.
fn sorted_marks(recording: &Ring) -> Result<Vec<Mark<'_>>> {
    let (mut marks, mut count) = (Vec::<Mark>::new(), 0);
    recording.read(&mut |_| count += 1);
    if !mem::try_reserve(&mut marks, count) {
        return Err(Error::new(Status::NoResources, "cannot allocate the memory to sort the trace in"));
    }
    recording.read(&mut |mark| match mark.kind {
        Kind::PostRefused => {
            let is_own = |other: &Mark| other.thread.number == mark.thread.number && !is_counter(other);
            let last = marks.iter().rposition(is_own).map(|index| (index, marks[index]));
            if let Some((index, _)) =
                last.filter(|(_, last)| (last.kind, last.number) == (Kind::PostSubmitted, mark.number))
            {
                marks.remove(index);
            }
        }
        // Its run may be lost, and then it would take that of the next equal post.
        Kind::PostSubmitted if Some(mark.time) <= recording.lost_until => {}
        // The change that followed may be lost.
        Kind::States if Some(mark.time) < recording.lost_until => {}
        _ => marks.push(mark),
    });
    marks.sort_unstable_by_key(|mark| (subject(mark), mark.kind == Kind::Ran, mark.time, mark.number));
    Ok(marks)
}

/// Takes from `waiting` the submission that led to `run`.
fn submission_of<'a>(run: &Mark, waiting: &mut &'a [Mark<'a>]) -> Option<&'a Mark<'a>> {
    // One address serves job after job, and some of them end without running.
    let is_overtaken = |pair: &[Mark]| pair[0].kind == Kind::JobSubmitted && pair[1].time <= run.time;
    *waiting = &waiting[waiting.windows(2).take_while(|pair| is_overtaken(pair)).count()..];
    let (first, rest) = waiting.split_first().filter(|(first, _)| first.time <= run.time)?;
    *waiting = rest;
    Some(first)
}

impl<'a> Trace<'a, '_> {
    /// Opens an event that follows another. The caller closes it.
    fn open(&mut self, phase: char, thread: u64, time: u64) {
        let (process, time) = (self.process, Decimal(time.saturating_sub(self.started), 3));
        write!(self.out, ",\n{{\"ph\":\"{phase}\",\"pid\":{process},\"tid\":{thread},\"ts\":{time}");
    }

    fn busy_until(&mut self, thread: Label<'a>) -> &mut u64 {
        let place = self.threads.partition_point(|(known, _)| known.number < thread.number);
        if self.threads.get(place).is_none_or(|(known, _)| known.number != thread.number) {
            self.threads.insert(place, (thread, 0));
        }
        &mut self.threads[place].1
    }

    /// Leaves its `args` open.
    fn slice(&mut self, mark: &Mark<'a>, category: &str, name: &str) {
        let busy_until = self.busy_until(mark.thread);
        *busy_until = mark.end.max(*busy_until);
        self.open('X', mark.thread.number, mark.time);
        let duration = Decimal(mark.end.saturating_sub(mark.time.max(self.started)), 3);
        write!(self.out, r#","dur":{duration},"cat":"{category}","name":{}"#, Quoted(name));
        let Label { number, text } = mark.scheduler;
        write!(self.out, r#","args":{{"scheduler":{},"scheduler_id":{number}"#, Quoted(text));
    }

    fn job_slice(&mut self, run: &Mark<'a>) {
        self.slice(run, "job", if run.job.is_empty() { run.scheduler.text } else { run.job });
    }

    fn run(&mut self, run: &Mark<'a>, submission: Option<&Mark<'a>>) {
        self.job_slice(run);
        let Some(submission) = submission else { return write!(self.out, "}}}}") };
        write!(self.out, r#","queued_us":{}}}}}"#, Decimal(run.time - submission.time, 3));
        // An arrow starts from a slice, and a host's thread has no other.
        self.slice(submission, "submit", "submit");
        write!(self.out, "}}}}");
        self.arrows += 1;
        self.open('s', submission.thread.number, submission.time);
        write!(self.out, r#","cat":"flow","name":"queued","id":{}}}"#, self.arrows);
        self.open('f', run.thread.number, run.time);
        write!(self.out, r#","cat":"flow","name":"queued","id":{},"bp":"e"}}"#, self.arrows);
    }

    /// A viewer names the track after the event and then the argument.
    fn counter(&mut self, scheduler: Label, what: &str, time: u64, value: u64) {
        self.open('C', self.process.into(), time);
        let (name, serial) = (Escaped(scheduler.text), scheduler.number);
        write!(self.out, r#","name":"{name} #{serial}","args":{{"{what}":{value}}}}}"#);
    }

    fn last_counts(&mut self, figures: &Figures, now: u64) {
        let scheduler = Label { number: figures.serial.into(), text: &figures.name };
        self.counter(scheduler, "queued", now, figures.stats.queued);
        if figures.kind == sched::Kind::Pool {
            self.counter(scheduler, "threads", now, figures.stats.threads.into());
        }
    }

    fn counts(&mut self, marks: &[Mark], what: &str) {
        let changes = marks.chunk_by(|a, b| a.number == b.number).map(|same| &same[0]);
        changes.for_each(|mark| self.counter(mark.scheduler, what, mark.time, mark.number));
    }

    /// A track for each state that the scheduler has been in.
    fn states(&mut self, marks: &[Mark]) {
        let first = &marks[0];
        let known_from =
            self.lost_until.filter(|_| States(first.number).is_unchanged()).unwrap_or(first.time);
        for (index, (what, _)) in STATES.iter().enumerate() {
            let mut was_in = false;
            for mark in marks {
                let is_in = States(mark.number).has(index);
                if std::mem::replace(&mut was_in, is_in) != is_in {
                    let time = if mark.number == first.number { known_from } else { mark.time };
                    self.counter(mark.scheduler, what, time, is_in.into());
                }
            }
        }
    }

    /// One step can make several calls, each of which has marked a gap.
    fn gaps(&mut self, marks: &[Mark]) {
        let end_of = |mark: &Mark| mark.time.saturating_add(mark.number);
        for one in marks.chunk_by(|a, b| b.time < end_of(a)) {
            let last = &one[one.len() - 1];
            self.counter(last.scheduler, "in gap", last.time, 1);
            if end_of(last) <= self.stopped {
                self.counter(last.scheduler, "in gap", end_of(last), 0);
            }
        }
    }

    fn group(&mut self, marks: &'a [Mark<'a>]) {
        match marks[0].kind {
            Kind::Queued => self.counts(marks, "queued"),
            Kind::Threads => self.counts(marks, "threads"),
            Kind::Cancelled => self.counts(marks, "cancelled"),
            Kind::MissedTicks => self.counts(marks, "missed ticks"),
            Kind::States => self.states(marks),
            Kind::GapBegan => self.gaps(marks),
            Kind::PostSubmitted | Kind::JobSubmitted | Kind::PostRefused | Kind::Ran => self.runs(marks),
        }
    }

    fn runs(&mut self, marks: &'a [Mark<'a>]) {
        let (mut waiting, runs) = marks.split_at(marks.partition_point(|mark| mark.kind != Kind::Ran));
        for run in runs {
            self.run(run, submission_of(run, &mut waiting));
        }
    }

    /// A job that has not returned has left no mark, and may be the one that matters.
    fn unfinished(&mut self, thread: &'a snapshot::Thread, now: u64) {
        let Some(running) = &thread.running else { return };
        let label = Label { number: thread.stats.os_id, text: &thread.stats.name };
        let busy_until = *self.busy_until(label);
        self.job_slice(&Mark {
            kind: Kind::Ran,
            number: 0,
            time: now.saturating_sub(running.age).max(busy_until),
            end: now,
            thread: label,
            scheduler: Label { number: running.serial.into(), text: &running.scheduler },
            job: running.job.as_str(),
        });
        write!(self.out, r#","unfinished":true}}}}"#);
    }
}

/// The threads, and the schedulers that have a pool or a queue to count.
fn at_the_end() -> (Vec<snapshot::Thread>, Vec<Figures>) {
    let all = snapshot::all_schedulers();
    let counted = all.iter().filter(|one| one.kind == sched::Kind::Pool || one.queued() > 0);
    (snapshot::threads(&all), counted.map(|one| Figures::of(one, &[])).collect())
}

pub fn export_trace(recording: &Ring, started: u64, sink: Sink) -> Result {
    mem::check_system()?;
    let (threads, figures) = at_the_end();
    let (now, date) = (Instant::now().as_nanos(), clock::utc());
    let marks = sorted_marks(recording)?;

    let (out, process) = (Output::new(sink), std::process::id());
    let mut trace = Trace {
        out,
        started,
        stopped: now,
        lost_until: recording.lost_until,
        process,
        arrows: 0,
        threads: Vec::new(),
    };
    let start_date = Decimal(date.as_nanos().saturating_sub(now - started) / 1_000, 6);
    write!(trace.out, r#"{{"displayTimeUnit":"ns","otherData":{{"started_unix_seconds":{start_date}}},"#);
    write!(trace.out, r#""traceEvents":[{{"ph":"M","pid":{process},"name":"process_name","#);
    write!(trace.out, r#""args":{{"name":"tasklane"}}}}"#);
    if let Some(time) = recording.lost_until {
        trace.open('i', process.into(), time);
        write!(trace.out, r#","s":"g","name":"complete from here"}}"#);
    }
    marks.chunk_by(|a, b| subject(a) == subject(b)).for_each(|group| trace.group(group));
    threads.iter().for_each(|thread| trace.unfinished(thread, now));
    figures.iter().for_each(|figures| trace.last_counts(figures, now));
    for (Label { number: id, text: name }, _) in std::mem::take(&mut trace.threads) {
        trace.open('M', id, started);
        write!(trace.out, r#","name":"thread_name","args":{{"name":{}}}}}"#, Quoted(name));
    }
    writeln!(trace.out, "]}}");
    trace.out.finish();
    Ok(())
}

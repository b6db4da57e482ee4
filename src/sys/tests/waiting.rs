//! The alarm and the poller.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::scope;

use super::*;

const MS: u64 = 1_000_000;
const HOUR: u64 = 3_600_000 * MS;

fn connection() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn number(socket: &TcpStream) -> isize {
    #[cfg(unix)]
    return std::os::fd::AsRawFd::as_raw_fd(socket) as isize;
    #[cfg(windows)]
    return std::os::windows::io::AsRawSocket::as_raw_socket(socket) as isize;
}

fn wait(poller: &Poller, deadline: u64) -> Vec<(u64, u8)> {
    let mut events = Events::new();
    poller.wait(&mut events, Some(deadline));
    events.iter().collect()
}

fn far_off() -> u64 {
    now() + DEADLINE.as_nanos() as u64
}

#[test]
fn an_alarm_obeys_its_latest_deadline() {
    let alarm = Arc::new(Alarm::new().unwrap());
    let (sleeper, (woke, woken)) = (alarm.clone(), mpsc::channel());
    alarm.set(Some(0));
    alarm.set(Some(now() + HOUR));
    let due = now() + 40 * MS;
    let (thread, _) = probed(move || {
        let mut waits = 0;
        while now() < due || waits == 0 {
            sleeper.wait();
            waits += 1;
        }
        woke.send(waits).unwrap();
        sleeper.wait();
        woke.send(0).unwrap();
    });
    alarm.set(Some(due));
    assert!(woken.recv_timeout(DEADLINE).unwrap() < 10);
    for never in [None, Some(u64::MAX)] {
        alarm.set(never);
        assert!(woken.recv_timeout(Duration::from_millis(20)).is_err());
    }
    alarm.set(Some(0));
    woken.recv_timeout(DEADLINE).unwrap();
    join(thread);
}

#[test]
fn a_request_gives_one_event_and_replaces_the_last_whatever_the_guess() {
    let (poller, (mut near, mut far)) = (Poller::new().unwrap(), connection());
    for seen_before in [true, false] {
        assert!(!is_ready(number(&near), READABLE).unwrap());
        assert!(poller.arm(number(&near), READABLE, 1, seen_before).unwrap());
        assert_eq!(wait(&poller, 0), []);
        far.write_all(b"x").unwrap();
        eventually(|| is_ready(number(&near), READABLE).unwrap());
        assert!(poller.arm(number(&near), READABLE, 2, seen_before).unwrap());
        assert_eq!(wait(&poller, far_off()), [(2, READABLE)]);
        assert_eq!(wait(&poller, now() + MS), []);
        near.read_exact(&mut [0]).unwrap();
    }
    poller.arm(number(&near), READABLE | WRITABLE, 3, true).unwrap();
    assert_eq!(wait(&poller, far_off()), [(3, WRITABLE)]);
    poller.arm(number(&near), WRITABLE, 4, true).unwrap();
    poller.disarm(number(&near));
    assert_eq!(wait(&poller, now() + MS), []);
}

#[test]
fn a_closed_sockets_number_can_be_armed_again() {
    let poller = Poller::new().unwrap();
    for key in (0..20).map(|round| round << 40) {
        let (near, far) = connection();
        poller.arm(number(&near), READABLE, key, true).unwrap();
        drop(far);
        assert_eq!(wait(&poller, far_off()).iter().map(|event| event.0).collect::<Vec<_>>(), [key]);
        assert_eq!(wait(&poller, 0), []);
        drop(near);
        assert_eq!(wait(&poller, now() + MS), []);
    }
}

#[test]
fn what_is_no_socket_is_named() {
    let poller = Poller::new().unwrap();
    for socket in [-1, 1 << 30] {
        for error in
            [poller.arm(socket, READABLE, 1, false), is_ready(socket, READABLE)].map(Result::unwrap_err)
        {
            assert_eq!(error.status(), Status::InvalidArgument);
            assert!(error.message().starts_with("`socket`"), "{error:?}");
        }
    }
}

#[test]
#[cfg(unix)]
fn a_regular_file_is_always_ready() {
    let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
    let file = std::os::fd::AsRawFd::as_raw_fd(&file) as isize;
    assert!(!Poller::new().unwrap().arm(file, READABLE, 1, true).unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn urgent_data_is_reported_only_to_those_who_ask() {
    let (poller, (near, far)) = (Poller::new().unwrap(), connection());
    // SAFETY: the buffer has the stated size.
    assert_eq!(unsafe { libc::send(number(&far) as _, b"!".as_ptr().cast(), 1, libc::MSG_OOB) }, 1);
    poller.arm(number(&near), READABLE | URGENT, 1, false).unwrap();
    assert_eq!(wait(&poller, far_off()), [(1, URGENT)]);
    poller.arm(number(&near), READABLE, 2, true).unwrap();
    assert_eq!(wait(&poller, 0), []);
}

#[test]
fn a_wait_lasts_until_its_deadline_however_near() {
    let poller = Poller::new().unwrap();
    for duration in [MS / 10, MS + MS / 2, 20 * MS] {
        let (deadline, mut waits) = (now() + duration, 0);
        while now() < deadline {
            wait(&poller, deadline);
            waits += 1;
        }
        assert!(waits < 4, "{waits}");
    }
}

#[test]
fn a_look_neither_blocks_nor_takes_a_notification() {
    let (poller, deadline) = (Poller::new().unwrap(), far_off());
    poller.notify();
    wait(&poller, 0);
    wait(&poller, deadline);
    for _ in 0..200 {
        scope(|threads| {
            let blocked = threads.spawn(|| wait(&poller, deadline));
            wait(&poller, 0);
            poller.notify();
            while !blocked.is_finished() {
                wait(&poller, 0);
                std::thread::yield_now();
            }
        });
    }
    assert!(now() < deadline);
}

/// Closed handles' numbers are used again, so a leak shows in the highest of several new ones.
#[test]
#[cfg(windows)]
fn a_poller_leaves_no_handle_behind_for_a_withdrawn_request() {
    const POLLERS: isize = 1000;
    const HANDLE_STEP: isize = 4;
    let highest_new_handle = || [(); 100].map(|()| EventFd::new().unwrap()).iter().map(EventFd::raw).max();
    let ((near, _far), first) = (connection(), highest_new_handle().unwrap());
    for _ in 0..POLLERS {
        let poller = Poller::new().unwrap();
        poller.arm(number(&near), READABLE, 1, false).unwrap();
        assert_eq!(wait(&poller, 0), []);
        poller.disarm(number(&near));
    }
    let grown = (highest_new_handle().unwrap() - first) / HANDLE_STEP;
    assert!(grown < POLLERS / 2, "{grown}");
}

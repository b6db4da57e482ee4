//! Taking a thread off a completion port's count.
//!
//! A port hands out nothing while as many threads as there are CPUs have waited on it and still run. Workers that
//! have polled and now compute would so keep events and notifications from the next listener. A thread counts only
//! for the last port that it has waited on.

use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::{io, ptr};

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::IO::{CreateIoCompletionPort, GetQueuedCompletionStatus};

/// A completion port that stays empty.
pub struct IdlePort(OwnedHandle);

impl IdlePort {
    pub fn new() -> io::Result<Self> {
        // SAFETY: these arguments make a port with no file, and nothing else owns the new handle.
        let port = unsafe {
            HandleOrNull::from_raw_handle(CreateIoCompletionPort(INVALID_HANDLE_VALUE, ptr::null_mut(), 0, 0))
        };
        port.try_into().map(Self).map_err(|_| io::Error::last_os_error())
    }

    pub fn take_this_thread(&self) {
        let (mut bytes, mut key, mut request) = (0, 0, ptr::null_mut());
        // SAFETY: we own the handle, and the call writes to the locals only.
        unsafe { GetQueuedCompletionStatus(self.0.as_raw_handle(), &mut bytes, &mut key, &mut request, 0) };
    }
}

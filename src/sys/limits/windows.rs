//! Job objects. They limit committed memory, of which a stack takes only the pages that it has touched.

use std::ptr;
use std::sync::OnceLock;

use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_PROCESS_MEMORY, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

pub const STACK_CACHE_BYTES: usize = 0;

/// Read once, by one thread: Wine gives zeros to a call that overlaps the process's first, even the host's.
fn physical_memory() -> u64 {
    static BYTES: OnceLock<u64> = OnceLock::new();
    *BYTES.get_or_init(|| {
        let mut status =
            MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
        // SAFETY: the call writes to a local of the stated size. If it fails, the total stays zero.
        unsafe { GlobalMemoryStatusEx(&mut status) };
        if status.ullTotalPhys == 0 { u64::MAX } else { status.ullTotalPhys }
    })
}

/// The machine's memory, or the limit of the process's own job if that is less.
pub fn machine_memory() -> u64 {
    let mut job = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    let (buffer, size) = ((&raw mut job).cast(), size_of_val(&job) as u32);
    let (own_job, class) = (ptr::null_mut(), JobObjectExtendedLimitInformation);
    // SAFETY: the call writes to a local of the stated size. If it fails, the local means "no limit".
    unsafe { QueryInformationJobObject(own_job, class, buffer, size, ptr::null_mut()) };
    [
        (JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit),
        (JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit),
    ]
    .into_iter()
    .filter(|(flag, _)| job.BasicLimitInformation.LimitFlags & flag != 0)
    .fold(physical_memory(), |least, (_, bytes)| least.min(bytes as u64))
}

pub fn mapping_limit() -> u64 {
    u64::MAX
}

pub fn limit_in_the_way(_demand: &super::Demand) -> Option<&'static str> {
    None
}

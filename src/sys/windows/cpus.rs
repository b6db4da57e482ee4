//! Processor groups, affinity and a job object's CPU limit.
//!
//! CPUs are numbered through the groups in order, so CPU 64 is the first of group 1 if group 0 is full.

use std::ptr;

use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_CPU_RATE_CONTROL_ENABLE, JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP,
    JOB_OBJECT_CPU_RATE_CONTROL_MIN_MAX_RATE, JOBOBJECT_CPU_RATE_CONTROL_INFORMATION,
    JobObjectCpuRateControlInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::SystemInformation::GROUP_AFFINITY;
use windows_sys::Win32::System::Threading::{
    GetActiveProcessorCount, GetActiveProcessorGroupCount, GetCurrentProcess, GetCurrentThread,
    GetProcessAffinityMask, GetProcessGroupAffinity, SetThreadGroupAffinity,
};

use super::check;
use crate::error::Result;
use crate::sys::spec::{no_such_cpu, refused};

/// How many of the process's threads can run at one instant, whatever its quota.
pub fn parallel_cpus() -> u32 {
    /// `GetProcessGroupAffinity` fails with `ERROR_NOACCESS` for an argument that is only aligned to 2.
    #[repr(align(4))]
    struct Aligned<T>(T);

    let (Aligned(groups), Aligned(count)) = (&mut Aligned([0u16; 64]), &mut Aligned(64u16));
    let (mut process, mut system) = (0, 0);
    // SAFETY: the calls write to locals only, and `count` is the length of `groups`.
    let cpus = unsafe {
        if GetProcessGroupAffinity(GetCurrentProcess(), count, groups.as_mut_ptr()) != 0 && *count > 1 {
            // One mask cannot describe a process that spans groups.
            groups[..usize::from(*count)].iter().map(|&group| GetActiveProcessorCount(group)).sum()
        } else {
            GetProcessAffinityMask(GetCurrentProcess(), &mut process, &mut system);
            process.count_ones()
        }
    };
    cpus.max(1)
}

/// The hard limit of the process's own job, in CPUs rounded up. Windows does not show a job's parents.
pub fn cpu_quota() -> Option<u32> {
    let mut control = JOBOBJECT_CPU_RATE_CONTROL_INFORMATION::default();
    let (buffer, size) = ((&raw mut control).cast(), size_of_val(&control) as u32);
    let (own_job, class) = (ptr::null_mut(), JobObjectCpuRateControlInformation);
    // SAFETY: the buffer has the stated size.
    check(unsafe { QueryInformationJobObject(own_job, class, buffer, size, ptr::null_mut()) }).ok()?;
    whole_cpus(&control, group_sizes().iter().sum())
}

/// A rate is in ten-thousandths of the whole machine, unless a parent job has a rate too.
pub(super) fn whole_cpus(control: &JOBOBJECT_CPU_RATE_CONTROL_INFORMATION, machine: u32) -> Option<u32> {
    let has =
        |flag| [flag, JOB_OBJECT_CPU_RATE_CONTROL_ENABLE].iter().all(|&set| control.ControlFlags & set != 0);
    // SAFETY: every member of the union is plain integers.
    let (cap, maximum) = unsafe { (control.Anonymous.CpuRate, control.Anonymous.Anonymous.MaxRate) };
    let rate = if has(JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP) {
        cap
    } else if has(JOB_OBJECT_CPU_RATE_CONTROL_MIN_MAX_RATE) {
        maximum.into()
    } else {
        return None;
    };
    (rate > 0).then(|| rate.saturating_mul(machine).div_ceil(10_000))
}

/// Keeps the calling thread on `cpus`. A new thread has the process's affinity already, within its group.
pub fn confine(cpus: &[u32]) -> Result {
    if cpus.is_empty() {
        return Ok(());
    }
    let affinity = affinity_of(cpus, &group_sizes())?;
    // SAFETY: reads the local only.
    check(unsafe { SetThreadGroupAffinity(GetCurrentThread(), &affinity, ptr::null_mut()) })
        .map_err(|reason| refused("cpus", "the set", reason))
}

pub(super) fn affinity_of(cpus: &[u32], group_sizes: &[u32]) -> Result<GROUP_AFFINITY> {
    let mut affinity = GROUP_AFFINITY::default();
    for &cpu in cpus {
        let (mut group, mut bit) = (0, cpu);
        while bit >= *group_sizes.get(usize::from(group)).ok_or_else(|| no_such_cpu(cpu))? {
            bit -= group_sizes[usize::from(group)];
            group += 1;
        }
        if affinity.Mask != 0 && affinity.Group != group {
            return Err(refused("cpus", cpu, "a thread's CPUs must be in one processor group"));
        }
        affinity.Group = group;
        affinity.Mask |= 1 << (bit % usize::BITS);
    }
    Ok(affinity)
}

fn group_sizes() -> Vec<u32> {
    // SAFETY: neither call takes a pointer.
    unsafe { (0..GetActiveProcessorGroupCount()).map(|group| GetActiveProcessorCount(group)).collect() }
}

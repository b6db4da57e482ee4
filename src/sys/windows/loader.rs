//! All that needs the loader: what is done once at load time, and hearing of threads' exits.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
    GetModuleHandleW, GetProcAddress,
};
use windows_sys::Win32::System::Threading::{TLS_OUT_OF_INDEXES, TlsAlloc, TlsGetValue, TlsSetValue};
use windows_sys::core::{HRESULT, PWSTR, s, w};

const DLL_PROCESS_ATTACH: u32 = 1;
const DLL_THREAD_DETACH: u32 = 3;

/// The values of a thread's `EXIT_SLOT`, which starts at 0.
const WATCHED: usize = 1;
const EXITED: usize = 2;

pub type GetThreadDescription = unsafe extern "system" fn(HANDLE, *mut PWSTR) -> HRESULT;

/// Server 2016 and LTSB 2016 have this function only in KernelBase, so it cannot be imported.
pub static GET_THREAD_DESCRIPTION: OnceLock<Option<GetThreadDescription>> = OnceLock::new();

/// A raw slot, because with MinGW the standard library frees its thread-locals as a thread exits.
static EXIT_SLOT: AtomicU32 = AtomicU32::new(TLS_OUT_OF_INDEXES);

/// The section sorts before the standard library's `.CRT$XLB`, so thread-locals are intact when this runs.
/// With MinGW, that needs a standard library that frees them there, and not earlier from a fiber-local slot.
#[used]
#[unsafe(link_section = ".CRT$XLAB")]
static CALLBACK: extern "system" fn(*mut c_void, u32, *mut c_void) = on_loader_event;

/// Does nothing when the process exits: other threads have by then been killed with their locks held.
extern "system" fn on_loader_event(_module: *mut c_void, reason: u32, _: *mut c_void) {
    match reason {
        DLL_PROCESS_ATTACH => at_load(),
        DLL_THREAD_DETACH => {
            if exit_state() == WATCHED {
                crate::sys::run_exit_functions();
            }
            set_exit_state(EXITED);
        }
        _ => {}
    }
}

fn at_load() {
    let pin = GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    // SAFETY: with these flags the second argument is any address in the module, and is not read. The function
    // that is looked up has that signature, and null becomes `None`.
    unsafe {
        // Makes `FreeLibrary` leave this code mapped, since our threads outlive it.
        GetModuleHandleExW(pin, (&raw const EXIT_SLOT).cast(), &mut ptr::null_mut());
        EXIT_SLOT.store(TlsAlloc(), SeqCst);
        let address = GetProcAddress(GetModuleHandleW(w!("kernelbase.dll")), s!("GetThreadDescription"));
        GET_THREAD_DESCRIPTION.get_or_init(|| mem::transmute::<_, Option<GetThreadDescription>>(address));
    }
}

fn exit_state() -> usize {
    // SAFETY: an invalid index only gives null.
    unsafe { TlsGetValue(EXIT_SLOT.load(SeqCst)) }.addr()
}

fn set_exit_state(state: usize) -> bool {
    // SAFETY: the value is never followed, and an invalid index is only an error.
    unsafe { TlsSetValue(EXIT_SLOT.load(SeqCst), ptr::without_provenance(state)) != 0 }
}

/// Has `run_exit_functions` called when the calling thread exits, unless it is past that point.
pub fn watch_thread_exit() -> bool {
    // SAFETY: reads a static. The read keeps the callback from being left out of a static link.
    unsafe { ptr::read_volatile(&raw const CALLBACK) };
    exit_state() != EXITED && set_exit_state(WATCHED)
}

/// Whether `ExitProcess` has killed every other thread, and is now running the destructors of DLLs.
#[inline]
pub fn has_lost_other_threads() -> bool {
    #[link(name = "ntdll")]
    unsafe extern "system" {
        safe fn RtlDllShutdownInProgress() -> u8;
    }
    RtlDllShutdownInProgress() != 0
}

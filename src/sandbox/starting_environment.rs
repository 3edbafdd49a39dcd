//! The variables that a process starts with lie at the top of its stack, where the kernel shows them
//! to others: in `/proc/PID/environ` on Linux, and on macOS to any process of the same user.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

/// Moves each variable to the heap and wipes the original. Every reader and every child still gets
/// them all. Call this before any thread is started.
pub fn wipe_starting_environment() {
    // SAFETY: the table is null or ends in a null entry, each entry before that is a writable C
    // string, and no other thread is reading them. The copies are never freed.
    unsafe {
        let mut entry = table();
        while !entry.is_null() && !(*entry).is_null() {
            let copy = CStr::from_ptr(*entry).to_owned();
            let length = copy.count_bytes();
            entry.replace(copy.into_raw()).write_bytes(0, length);
            entry = entry.add(1);
        }
    }
}

#[cfg(target_os = "macos")]
fn table() -> *mut *mut c_char {
    // SAFETY: the call gives the address of the C library's `environ`, which always exists.
    unsafe { *libc::_NSGetEnviron() }
}

#[cfg(not(target_os = "macos"))]
fn table() -> *mut *mut c_char {
    unsafe extern "C" {
        static environ: *mut *mut c_char;
    }
    // SAFETY: POSIX declares it with this type, and standin never changes its own variables.
    unsafe { environ }
}

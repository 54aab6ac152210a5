//! Counts the instructions of SQLite's virtual machine, as a measure of work that is the same in each run.

use core::sync::atomic::{AtomicU64, Ordering};

use sqlite3_sys as ffi;

static STEPS: AtomicU64 = AtomicU64::new(0);

/// Those of all statements that have ended since the last call, on any connection.
pub fn take_steps() -> u64 {
    STEPS.swap(0, Ordering::Relaxed)
}

/// # Safety
/// The statement must be valid.
pub(crate) unsafe fn count(statement: *mut ffi::sqlite3_stmt) {
    // SAFETY: the caller's promise. The last argument resets the statement's own count.
    let steps = unsafe { ffi::sqlite3_stmt_status(statement, ffi::SQLITE_STMTSTATUS_VM_STEP, 1) };
    STEPS.fetch_add(steps.cast_unsigned().into(), Ordering::Relaxed);
}

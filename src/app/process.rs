//! Prepares the process to hold secrets and to serve.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Keeps secrets out of core dumps, and out of reach of other processes of the same user.
pub fn forbid_dumps() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    #[cfg(not(target_os = "linux"))]
    setrlimit(Resource::Core, Rlimit { current: Some(0), ..getrlimit(Resource::Core) })?;
    Ok(())
}

/// The usual soft limit of 1,024 descriptors would allow only some 500 open streams.
pub fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    // macOS refuses a soft limit of infinity.
    let _ =
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum.or(Some(10_240)), ..limit });
}

/// Runs `work` on this one thread. A proxy serves one sandbox, and threads would only add cost.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(crate::http::memory::give_back());
    let outcome = runtime.block_on(work);
    // Drops every task, without waiting for a name look-up that hangs.
    runtime.shutdown_background();
    Ok(outcome)
}

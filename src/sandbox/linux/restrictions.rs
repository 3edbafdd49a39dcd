//! What init gives up, for itself and for every process after it. None of it can be taken back.

use std::io;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use rustix::{
    io::Errno,
    process::{DumpableBehavior, set_dumpable_behavior},
    thread::{self, CapabilitiesSecureBits, CapabilitySet, CapabilitySets},
};
use seccompiler::SeccompCmpOp;

use super::seccomp;
use crate::sandbox::error::{Attempt, Error};

/// Gives up the powers that came with the user namespace, with which the mounts could be undone.
pub fn drop_capabilities() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            // Past the last capability that this kernel has.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    // Otherwise root would get them back at the next exec.
    thread::set_capabilities_secure_bits(
        CapabilitiesSecureBits::NO_ROOT | CapabilitiesSecureBits::NO_ROOT_LOCKED,
    )?;
    // Init listens on port 22 for a client that dials it. No program that it starts inherits these.
    let (none, mut kept) = (CapabilitySet::empty(), CapabilitySet::NET_BIND_SERVICE);
    if !can_seal_sockets() {
        // Its deputy connects for undumpable programs too, and asks which file a socket is bound to.
        kept |= CapabilitySet::SYS_PTRACE | CapabilitySet::NET_ADMIN;
    }
    Ok(thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: none },
    )?)
}

/// Closes the ways out that namespaces leave open. Call it before starting any thread.
pub fn apply() -> Result<(), Error> {
    // The command runs as the same user, and must not take over init's end of the channel.
    set_dumpable_behavior(DumpableBehavior::NotDumpable).to("make init undumpable")?;
    thread::set_no_new_privs(true).to("give up gaining privileges")?;
    if can_seal_sockets() {
        seal_sockets().map_err(io::Error::other).to("apply Landlock")?;
    }
    filter_system_calls().to("filter system calls")
}

/// Whether Landlock can refuse a Unix socket that was made outside, as it can from Linux 7.1.
pub fn can_seal_sockets() -> bool {
    socket_rules().is_ok()
}

fn socket_rules() -> Result<Ruleset, landlock::RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?
        .scope(Scope::AbstractUnixSocket | Scope::Signal)
}

fn seal_sockets() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    // Any ruleset refuses renames between folders unless a rule allows them.
    let renames = PathBeneath::new(PathFd::new("/")?, AccessFs::Refer);
    // The share folder is read-only, so any socket in it is standin's own.
    let offered = PathBeneath::new(PathFd::new(super::SHARE)?, AccessFs::ResolveUnix);
    socket_rules()?.create()?.add_rule(renames)?.add_rule(offered)?.restrict_self()?;
    Ok(())
}

fn filter_system_calls() -> io::Result<()> {
    let new_user = (0, SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER);
    seccomp::refuse(
        Errno::PERM,
        [
            // From a nested user namespace, a read-only mount can be got around.
            (libc::SYS_clone, vec![new_user.clone()]),
            (libc::SYS_unshare, vec![new_user]),
            // The hypervisor's sockets belong to no network namespace.
            (libc::SYS_socket, vec![(0, SeccompCmpOp::Eq, libc::AF_VSOCK)]),
        ],
    )?;
    // The first two would do the above out of a filter's sight, and the rest reach the user's
    // kernel keyrings. Told that a call does not exist, programs fall back to an older one.
    let absent = [
        libc::SYS_clone3,
        libc::SYS_io_uring_setup,
        libc::SYS_add_key,
        libc::SYS_keyctl,
        libc::SYS_request_key,
    ];
    seccomp::refuse(Errno::NOSYS, absent.map(|call| (call, Vec::new())))
}

//! The identity that file permissions are checked against, and lending it to a worker thread.

use std::cell::RefCell;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Gid, getegid, geteuid, getgroups};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_thread_groups};

use super::SysResult;
use super::call::{SystemCall, address, with_signals_blocked};

const FEW_GROUPS: usize = 64;

/// This thread's capabilities. valgrind misses that `capget` writes their upper halves, so the
/// memory starts zeroed, which rustix's does not.
pub(super) fn capabilities() -> SysResult<CapabilitySets> {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, mut halves) = ([VERSION_3, 0], [[0_u32; 3]; 2]);
    let arguments = [address(&raw mut header), address(&raw mut halves)];
    // SAFETY: in this version the call writes two sets of three words.
    unsafe { SystemCall::new(libc::SYS_capget, arguments).make() }?;
    let [effective, permitted, inheritable] = [0, 1, 2].map(|set| {
        CapabilitySet::from_bits_retain(u64::from(halves[1][set]) << 32 | u64::from(halves[0][set]))
    });
    Ok(CapabilitySets { effective, permitted, inheritable })
}

/// False if this thread has one user, one group and no capability, and so always will.
pub(crate) fn can_change() -> bool {
    let (mut users, mut groups) = ([0; 3], [0; 3]);
    let ([real, effective, saved], [real_group, effective_group, saved_group]) =
        (&mut users, &mut groups);
    // SAFETY: each call writes three ids.
    unsafe {
        libc::getresuid(real, effective, saved);
        libc::getresgid(real_group, effective_group, saved_group);
    }
    users != [users[0]; 3]
        || groups != [groups[0]; 3]
        || capabilities().is_ok_and(|sets| !sets.permitted.is_empty())
}

#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    user: u32,
    group: u32,
    groups: Vec<Gid>,
    capabilities: CapabilitySet,
}

thread_local! {
    /// What [`Identity::run_and_stay`] last left this thread with.
    static KEPT: RefCell<Option<Arc<Identity>>> = const { RefCell::new(None) };
}

/// An identity as the ring names it, or 0, and as a worker thread needs it.
pub(crate) struct Captured {
    pub(crate) personality: u16,
    pub(crate) identity: SysResult<Arc<Identity>>,
}

/// Sets this thread's file-system user or group, and returns what it was.
fn swap_id(call: libc::c_long, id: u32) -> SysResult<u32> {
    // SAFETY: these calls take one number.
    unsafe { SystemCall::new(call, [id as usize]).make() }.map(|earlier| earlier as u32)
}

impl Identity {
    pub(crate) fn current() -> SysResult<Self> {
        Ok(Self { groups: getgroups()?, ..Self::without_groups()? })
    }

    /// Whether this thread has this identity. It allocates nothing, unless there are many groups.
    pub(crate) fn is_current(&self) -> bool {
        let mut groups = [0; FEW_GROUPS];
        // SAFETY: the call writes no more ids than it is told there is room for.
        let count = unsafe { libc::getgroups(FEW_GROUPS as i32, groups.as_mut_ptr()) };
        let Ok(count) = usize::try_from(count) else {
            return Self::current().is_ok_and(|own| own == *self);
        };
        self.groups.iter().map(|group| group.as_raw()).eq(groups[..count].iter().copied())
            && Self::without_groups().is_ok_and(|own| {
                (own.user, own.group, own.capabilities)
                    == (self.user, self.group, self.capabilities)
            })
    }

    fn without_groups() -> SysResult<Self> {
        let sets = capabilities()?;
        // Only setfsuid can tell, but a sandbox that withholds the capability may kill for the call.
        let (user, group) = match sets.permitted.contains(CapabilitySet::SETUID) {
            true => {
                (swap_id(libc::SYS_setfsuid, u32::MAX)?, swap_id(libc::SYS_setfsgid, u32::MAX)?)
            }
            false => (geteuid().as_raw(), getegid().as_raw()),
        };
        Ok(Self { user, group, groups: Vec::new(), capabilities: sets.effective })
    }

    /// Runs `work` on this thread with this identity, or not at all.
    ///
    /// libc changes a process's user by signalling each thread, so signals wait until we are done.
    pub(crate) fn run(&self, work: impl FnOnce() -> SysResult<usize>) -> SysResult<usize> {
        with_signals_blocked(|| {
            if self.is_current() {
                return work();
            }
            let own = Self::current()?;
            let result = self.assume(&own).and_then(|()| work());
            let _ = own.assume(self);
            result
        })
    }

    /// Like [`Identity::run`] for a worker thread, in a process whose threads change only their own.
    pub(crate) fn run_and_stay(
        self: &Arc<Self>,
        work: impl FnOnce() -> SysResult<usize>,
    ) -> SysResult<usize> {
        let kept = KEPT.take().filter(|kept| kept == self);
        if kept.is_none() && !self.is_current() {
            self.assume(&Self::current()?)?;
        }
        KEPT.set(kept.or_else(|| Some(self.clone())));
        work()
    }

    fn assume(&self, present: &Self) -> SysResult<()> {
        let sets = capabilities()?;
        set_capabilities(None, CapabilitySets { effective: sets.permitted, ..sets })?;
        if self.groups != present.groups {
            set_thread_groups(&self.groups)?;
        }
        for (call, id) in [(libc::SYS_setfsgid, self.group), (libc::SYS_setfsuid, self.user)] {
            // These calls do not report failure, so we ask again.
            swap_id(call, id)?;
            if swap_id(call, u32::MAX)? != id {
                return Err(Errno::PERM);
            }
        }
        set_capabilities(
            None,
            CapabilitySets { effective: self.capabilities & sets.permitted, ..sets },
        )
    }
}

//! The details that come with a signal.

/// The bytes of a `siginfo_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RawInfo(pub(super) [u64; 16]);

impl RawInfo {
    fn native(&self) -> &libc::siginfo_t {
        const { assert!(size_of::<libc::siginfo_t>() == size_of::<RawInfo>()) };
        // SAFETY: the same size, at least its alignment, and any bits make a valid siginfo_t.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    pub(crate) fn code(&self) -> i32 {
        self.native().si_code
    }

    /// The sender, its user, the value and the status. Which of them mean anything depends on the code.
    pub(crate) fn fields(&self) -> (i32, u32, usize, i32) {
        let info = self.native();
        // SAFETY: these read plain integers from a union whose bytes are all initialised.
        unsafe {
            (info.si_pid(), info.si_uid(), info.si_value().sival_ptr.addr(), info.si_status())
        }
    }
}

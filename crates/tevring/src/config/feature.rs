//! Optional kernel features, each described once.

macro_rules! features {
    ($($variant:ident, $name:literal, $kernel:literal, $summary:literal;)*) => {
        /// A kernel feature that is detected at run time, and can be switched off.
        ///
        /// Without one, a context takes an older path to the same results.
        ///
        /// ```
        /// use tevring::{Context, Feature};
        ///
        /// let ctx = Context::builder().disable(Feature::DeferTaskrun).build()?;
        /// assert!(!ctx.uses(Feature::DeferTaskrun));
        /// # Ok::<(), tevring::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        #[non_exhaustive]
        pub enum Feature {
            $(#[doc = concat!("`", $name, "` (Linux ", $kernel, "): ", $summary, ".")] $variant,)*
        }

        impl Feature {
            /// Every feature.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that `TEVRING_DISABLE` takes.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// The first mainline Linux that has it.
            pub const fn first_kernel(self) -> &'static str {
                match self { $(Self::$variant => $kernel),* }
            }

            /// What it is for, in a few words.
            pub const fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary),* }
            }
        }
    };
}

features! {
    IoUring, "io_uring", "5.11", "the ring itself, with timed waits";
    SubmitAll, "submit_all", "5.18", "one bad request does not hold up a batch";
    CoopTaskrun, "coop_taskrun", "5.19", "completions do not interrupt the thread";
    TaskrunFlag, "taskrun_flag", "5.19", "the ring shows when completions are waiting";
    SingleIssuer, "single_issuer", "6.0", "one thread submits, with less locking";
    DeferTaskrun, "defer_taskrun", "6.1", "completions are made only when asked for";
    NoSqarray, "no_sqarray", "6.6", "submissions need no index array";
    SqRewind, "sq_rewind", "7.0", "submissions reuse warm cache lines";
    RegisteredRing, "registered_ring", "5.18", "entering the ring skips the descriptor table";
    EpollWait, "epoll_wait", "6.15", "the ring reads an epoll set by itself";
    NoIowait, "no_iowait", "6.15", "idle time is not counted as iowait";
    MinTimeout, "min_timeout", "6.12", "a wait can hold out briefly for several completions";
    SocketOp, "socket_op", "5.19", "the ring makes sockets";
    XattrOps, "xattr_ops", "5.19", "the ring gets and sets extended attributes";
    SendZc, "send_zc", "6.0", "sends without a copy";
    MultishotAccept, "multishot_accept", "5.19", "one request accepts many connections";
    BufferRing, "buffer_ring", "5.19", "the kernel picks a buffer when data comes";
    MultishotRecv, "multishot_recv", "6.0", "one request receives many times";
    RegisteredFiles, "registered_files", "6.15", "a file table that lets go of a file at once";
    RegisteredBuffers, "registered_buffers", "5.19", "buffers are pinned once";
    Personality, "personality", "5.11", "a request runs as the user who asked for it";
    DirectDescriptors, "direct_descriptors", "6.15", "files that exist only in the file table";
    RwfNosignal, "rwf_nosignal", "6.18", "the ring writes to pipes without SIGPIPE";
    EpollPwait2, "epoll_pwait2", "5.11", "epoll takes sub-millisecond timeouts";
    RecvLimit, "recv_limit", "6.19", "a multishot receive stops after so many bytes";
    UdpSegment, "udp_segment", "4.18", "a run of datagrams is sent as one (GSO)";
}

super::choice::named_choice!(Feature, "feature");

/// Some features.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct FeatureSet(u64);

impl FeatureSet {
    #[inline]
    pub(crate) fn contains(self, feature: Feature) -> bool {
        self.0 & 1 << feature as u32 != 0
    }

    pub(crate) fn insert(&mut self, feature: Feature) {
        self.0 |= 1 << feature as u32;
    }

    pub(crate) fn remove(&mut self, feature: Feature) {
        self.0 &= !(1 << feature as u32);
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
